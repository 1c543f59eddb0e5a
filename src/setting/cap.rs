//! A power cap, as people write one.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

use crate::os::text;

/// This limit is far above any card's, and its milliwatts still fit NVML's numbers.
const MOST_WATTS: u32 = 100_000;
const MOST_PERCENT: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cap {
    Watts(u32),
    /// A percentage of the card's default limit.
    Percent(u32),
}

#[derive(Debug, thiserror::Error)]
#[error("{} is not a power cap such as 300, 300W or 80%", text::quoted(.0))]
pub struct BadCap(String);

/// The caps that users may ask for, both ends included.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(from = "[u32; 2]")]
pub struct Watts {
    pub least: u32,
    pub most: u32,
}

impl From<[u32; 2]> for Watts {
    fn from([a, b]: [u32; 2]) -> Self {
        Self { least: a.min(b), most: a.max(b) }
    }
}

impl Cap {
    pub fn milliwatts(self, default_milliwatts: u32) -> u32 {
        match self {
            Self::Watts(watts) => watts.saturating_mul(1000),
            // The cap is in whole watts, since a driver may round it and then read back another.
            Self::Percent(percent) => {
                ((default_milliwatts / 1000).saturating_mul(percent) / 100).saturating_mul(1000)
            }
        }
    }
}

impl FromStr for Cap {
    type Err = BadCap;

    fn from_str(word: &str) -> Result<Self, BadCap> {
        let trimmed = word.trim();
        let digits = trimmed.find(|c: char| !c.is_ascii_digit()).unwrap_or(trimmed.len());
        let (number, unit) = trimmed.split_at(digits);
        match (number.parse(), unit.trim_start()) {
            (Ok(watts @ 1..=MOST_WATTS), "" | "w" | "W") => Ok(Self::Watts(watts)),
            (Ok(percent @ 1..=MOST_PERCENT), "%") => Ok(Self::Percent(percent)),
            _ => Err(BadCap(word.to_owned())),
        }
    }
}

impl fmt::Display for Cap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Watts(watts) => write!(formatter, "{watts}W"),
            Self::Percent(percent) => write!(formatter, "{percent}%"),
        }
    }
}

impl<'de> Deserialize<'de> for Cap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        text::word_or_number(deserializer, r#"a power cap, such as 300 or "80%""#)
    }
}
