//! Readers for the kinds of value that several tables have.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

const MOST_SECONDS: u64 = 3600;

/// A hook's working directory may be a user's choice, so no path may depend on it.
pub fn absolute_path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    Some(PathBuf::deserialize(deserializer)?)
        .filter(|path| path.is_absolute())
        .ok_or_else(|| de::Error::custom("the path must start with /"))
}

pub fn library_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    let name = String::deserialize(deserializer)?;
    let is_relative_path = name.contains('/') && !name.starts_with('/');
    // The loader would expand $ORIGIN and its like, to a path that was never checked.
    if name.is_empty() || name.contains('$') || is_relative_path {
        return Err(de::Error::custom("give a file name, or a path that starts with /, without $"));
    }
    Ok(name.into())
}

pub fn timeout<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    match u64::deserialize(deserializer) {
        Ok(seconds @ 1..=MOST_SECONDS) => Ok(Duration::from_secs(seconds)),
        _ => Err(de::Error::custom(format!("give a whole number from 1 to {MOST_SECONDS}"))),
    }
}

pub fn any_case<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let word = String::deserialize(deserializer)?.trim().to_lowercase();
    T::deserialize(de::value::StringDeserializer::new(word))
}

pub fn some_absolute_path<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<PathBuf>, D::Error> {
    absolute_path(deserializer).map(Some)
}
