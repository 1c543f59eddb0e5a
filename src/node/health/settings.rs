//! The `[health]` table of the configuration.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use super::name::XidNumber;
use super::signal::{Signal, Symptom};
use super::{ALL, Finding, Level, SignalName};
use crate::config::values::any_case;
use crate::os::{output, text};

const MOST_NVLINKS: u32 = 256;
const MOST_MINUTES: f64 = 24.0 * 60.0;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "any_case")]
    pub gate: Gate,
    #[serde(deserialize_with = "path_or_nothing")]
    pub kernel_log: Option<PathBuf>,
    /// The number of active links that each GPU should have.
    #[serde(deserialize_with = "link_count")]
    pub nvlinks: Option<u32>,
    pub pcie_width: Option<u32>,
    /// A program and its arguments, which must succeed before a drained node is resumed.
    #[serde(deserialize_with = "command")]
    pub test: Vec<String>,
    #[serde(rename = "test_minutes", deserialize_with = "minutes")]
    pub time_for_test: Duration,
    levels: BTreeMap<WrittenName, WrittenLevel>,
}

/// What the hooks do with findings.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Gate {
    Off,
    Warn,
    Fail,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct WrittenName(SignalName);

#[derive(Deserialize)]
struct WrittenLevel(#[serde(deserialize_with = "any_case")] Level);

impl Default for Settings {
    fn default() -> Self {
        Self {
            gate: Gate::Fail,
            kernel_log: Some("/dev/kmsg".into()),
            nvlinks: None,
            pcie_width: None,
            test: Vec::new(),
            time_for_test: Duration::from_secs(30 * 60),
            levels: BTreeMap::new(),
        }
    }
}

impl Settings {
    pub fn level_of(&self, signal: &Signal) -> Level {
        self.level_named(signal.name).unwrap_or(signal.default_level)
    }

    /// Returns `None` if the site ignores the signal.
    pub fn finding(&self, signal: &Signal, symptom: Symptom) -> Option<Finding> {
        signal.finding(symptom, self.level_named(signal.name))
    }

    /// The level that the site has given a signal, if any.
    pub fn level_named(&self, name: SignalName) -> Option<Level> {
        self.levels.get(&WrittenName(name)).map(|level| level.0)
    }
}

impl TryFrom<String> for WrittenName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if let Ok(number) = XidNumber::try_from(name.clone()) {
            return Ok(Self(SignalName::OneXid(number)));
        }
        let distance = |known: &SignalName| strsim::levenshtein(&known.to_string(), &name);
        match ALL.map(|signal| signal.name).into_iter().min_by_key(distance) {
            Some(nearest) if distance(&nearest) == 0 => Ok(Self(nearest)),
            nearest => Err(format!(
                "{} is no health signal; the nearest is {}",
                text::quoted(&name),
                output::or_dash(nearest)
            )),
        }
    }
}

fn path_or_nothing<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<PathBuf>, D::Error> {
    match PathBuf::deserialize(deserializer)? {
        path if path.as_os_str().is_empty() => Ok(None),
        path if path.is_absolute() => Ok(Some(path)),
        _ => Err(de::Error::custom(r#"the path must start with /, or be "" for none"#)),
    }
}

fn link_count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u32>, D::Error> {
    match u32::deserialize(deserializer)? {
        count @ ..=MOST_NVLINKS => Ok(Some(count)),
        _ => Err(de::Error::custom(format!("give a number up to {MOST_NVLINKS}"))),
    }
}

fn command<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let words = Vec::<String>::deserialize(deserializer).ok();
    words.filter(|words| words.first().is_none_or(|program| program.starts_with('/'))).ok_or_else(|| {
        de::Error::custom(r#"give a program's whole path and its arguments, such as ["/usr/bin/dcgmi", "diag", "-r", "2"]"#)
    })
}

fn minutes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    match f64::deserialize(deserializer) {
        Ok(minutes) if minutes > 0.0 && minutes <= MOST_MINUTES => {
            Ok(Duration::from_secs_f64(minutes * 60.0))
        }
        _ => Err(de::Error::custom(format!(
            "give a number above 0 and up to {MOST_MINUTES}, without quotes"
        ))),
    }
}
