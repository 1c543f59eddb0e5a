//! A power cap, as people write one.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

use crate::os::text;

/// This limit is far above any card's, and its milliwatts still fit NVML's numbers.
const MOST_WATTS: u32 = 100_000;
const MOST_PERCENT: u32 = 1000;
const EXPECTED: &str = r#"a power cap, such as 300 or "80%""#;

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
#[serde(from = "[End; 2]")]
pub struct CapRange {
    pub least: Cap,
    pub most: Cap,
}

/// One end of a range. Unlike a cap, it may be any number, such as 0.
struct End(Cap);

impl From<[End; 2]> for CapRange {
    fn from([End(a), End(b)]: [End; 2]) -> Self {
        if a.exceeds(b) { Self { least: b, most: a } } else { Self { least: a, most: b } }
    }
}

impl CapRange {
    /// `false` only if `cap` is outside the range on every card.
    pub fn may_contain(self, cap: Cap) -> bool {
        !self.least.exceeds(cap) && !cap.exceeds(self.most)
    }
}

impl fmt::Display for CapRange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.least, self.most) {
            (Cap::Watts(least), Cap::Watts(most)) => write!(formatter, "{least} to {most} W"),
            (least, most) => write!(formatter, "{} to {}", least.in_words(), most.in_words()),
        }
    }
}

impl FromStr for End {
    type Err = BadCap;

    fn from_str(word: &str) -> Result<Self, BadCap> {
        match (word.parse(), word) {
            (Ok(watts), _) => Ok(Self(Cap::Watts(watts))),
            (_, "0%") => Ok(Self(Cap::Percent(0))),
            _ => word.parse().map(Self),
        }
    }
}

impl<'de> Deserialize<'de> for End {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        text::word_or_number(deserializer, EXPECTED)
    }
}

impl Cap {
    /// Whether this cap is the higher one on every card. Only a card can compare watts with percent.
    pub fn exceeds(self, other: Self) -> bool {
        match (self, other) {
            (Self::Watts(own), Self::Watts(other)) | (Self::Percent(own), Self::Percent(other)) => {
                own > other
            }
            _ => false,
        }
    }

    /// The cap in a sentence: `300 W` or `80%`.
    pub fn in_words(self) -> String {
        match self {
            Self::Watts(watts) => format!("{watts} W"),
            Self::Percent(_) => self.to_string(),
        }
    }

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
        text::word_or_number(deserializer, EXPECTED)
    }
}
