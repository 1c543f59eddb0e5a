//! Slurm's releases.

use std::fmt;

/// A release is written `YY.MM`. A plugin loads only in the release that it was built for.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Release(pub u32, pub u32);

impl Release {
    /// Earlier releases do not tell a prolog the job's QOS.
    pub const FIRST_WITH_QOS: Self = Self(26, 5);

    /// Reads the start of `22.05` or `22.05.8`.
    pub fn parse(version: &str) -> Option<Self> {
        let mut numbers = version.split(|c: char| !c.is_ascii_digit());
        Some(Self(numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    }

    /// Reads what a program prints for `-V`.
    pub fn in_text(text: &str) -> Option<Self> {
        text.split_whitespace().find_map(Self::parse)
    }
}

impl fmt::Display for Release {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{:02}", self.0, self.1)
    }
}
