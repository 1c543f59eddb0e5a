//! Compute modes, and the words for them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};

use crate::os::text::{self, fold};

/// The modes are ordered from the strictest to the most permissive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Prohibited,
    Exclusive,
    Shared,
}

#[derive(Debug, thiserror::Error)]
#[error("{} is not a GPU mode; use {}", text::quoted(.0), text::choices(&Mode::ALL))]
pub struct UnknownMode(String);

impl Mode {
    pub const ALL: [Self; 3] = [Self::Shared, Self::Exclusive, Self::Prohibited];
    pub const WITHDRAWN: &str =
        "exclusive_thread no longer exists in the driver, so it means exclusive";

    /// Whether the word names exclusive-thread, which drivers no longer have.
    pub fn is_withdrawn(word: &str) -> bool {
        matches!(fold(word).as_str(), "exclusive_thread" | "1")
    }
}

impl FromStr for Mode {
    type Err = UnknownMode;

    fn from_str(word: &str) -> Result<Self, UnknownMode> {
        match fold(word.trim()).as_str() {
            "shared" | "default" | "normal" | "0" => Ok(Self::Shared),
            "exclusive" | "exclusive_process" | "3" => Ok(Self::Exclusive),
            "prohibited" | "2" => Ok(Self::Prohibited),
            other if Self::is_withdrawn(other) => Ok(Self::Exclusive),
            _ => Err(UnknownMode(word.to_owned())),
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Shared => "shared",
            Self::Exclusive => "exclusive",
            Self::Prohibited => "prohibited",
        })
    }
}

impl<'de> Deserialize<'de> for Mode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        text::word_or_number(deserializer, r#"a GPU mode, such as "shared""#)
    }
}
