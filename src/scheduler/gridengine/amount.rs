//! A quantity, as Grid Engine's users write one: a number, a memory size or a time.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

use crate::os::text;

const LONGEST: usize = 64;
/// Lower case counts in thousands, and upper case in 1,024s.
const PREFIXES: &str = "kmgt";
/// qstat prints six decimals, and a third can only be written roughly.
const TOLERANCE: f64 = 1e-3;

#[derive(Clone, Debug)]
pub struct Amount {
    /// The value is never negative, and never NaN.
    pub value: f64,
    written: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{} is not an amount such as 2, 700M or 1:30:00", text::quoted(.0))]
pub struct BadAmount(String);

impl FromStr for Amount {
    type Err = BadAmount;

    fn from_str(word: &str) -> Result<Self, BadAmount> {
        let written = word.trim();
        let value = match written {
            _ if written.len() > LONGEST => None,
            _ if written.eq_ignore_ascii_case("infinity") => Some(f64::INFINITY),
            _ if written.contains(':') => seconds(written),
            _ => size(written),
        };
        let bad = || BadAmount(word.chars().take(LONGEST + 1).collect());
        Ok(Self { value: value.ok_or_else(bad)?, written: written.to_owned() })
    }
}

/// The count of GPUs, if `amount` is a whole number. Grid Engine debits 0.5 as it stands, so
/// rounding 0.5 up would hand out GPUs that Grid Engine thinks are free.
pub fn whole(amount: f64) -> Option<u32> {
    let nearest = amount.round();
    let is_whole =
        (amount - nearest).abs() < TOLERANCE && (1.0..=u32::MAX.into()).contains(&nearest);
    (is_whole || amount == 0.0).then_some(nearest as u32)
}

fn seconds(time: &str) -> Option<f64> {
    let parts: Vec<&str> = time.split(':').collect();
    let add = |sum: f64, part: &&str| {
        Some(sum * 60.0 + if part.is_empty() { 0.0 } else { number(part)? })
    };
    parts.iter().try_fold(0.0, add).filter(|_| parts.len() == 3)
}

fn size(word: &str) -> Option<f64> {
    let unit = word.chars().next_back()?;
    let Some(power) = PREFIXES.find(unit.to_ascii_lowercase()) else { return number(word) };
    let base: f64 = if unit.is_ascii_uppercase() { 1024.0 } else { 1000.0 };
    Some(number(word.strip_suffix(unit)?)? * base.powi(power as i32 + 1))
}

fn number(word: &str) -> Option<f64> {
    match word.strip_prefix("0x").or(word.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok().map(|number| number as f64),
        None if word.starts_with(|c: char| c.is_ascii_digit() || c == '.') => word.parse().ok(),
        None => None,
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.written)
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected an amount, such as 2 or \"700M\"")]
        enum Written {
            Word(String),
            Number(f64),
        }
        let word = match Written::deserialize(deserializer)? {
            Written::Word(word) => word,
            Written::Number(number) => number.to_string(),
        };
        word.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::arbitrary;

    fn value(word: &str) -> Option<f64> {
        word.parse().ok().map(|amount: Amount| amount.value)
    }

    #[test]
    fn each_unit_has_its_factor_and_other_words_are_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        for (unit, factor) in [("", 1.0), ("k", 1e3), ("M", 1048576.0), ("g", 1e9), (":0:", 3600.0)]
        {
            for number in std::iter::repeat_with(|| random.u32(..1_000_000)).take(500) {
                assert_eq!(value(&format!("{number}{unit}")), Some(f64::from(number) * factor));
            }
        }
        assert_eq!([value("1.5K"), value("0x10")], [Some(1536.0), Some(16.0)]);
        assert_eq!(["", "G", "-1", "nan", "1GB", "1:2"].map(value), [None; 6]);
        assert!(value(&"1".repeat(LONGEST)).is_some() && value(&"1".repeat(LONGEST + 1)).is_none());
    }

    #[test]
    fn any_text_is_refused_or_reads_back_as_the_same_amount() {
        let pieces = ["0", "17", ".", "e", "-", "0x", "G", "m", ":", "infinity", "nan"];
        for word in arbitrary::texts(&pieces, 5) {
            if let Ok(amount) = word.parse::<Amount>() {
                assert!(amount.value >= 0.0, "{word:?}");
                assert_eq!(value(&amount.to_string()), Some(amount.value));
            }
        }
    }
}
