//! A value for each setting: what a GPU had, what a job wants, or what the GPU should have.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::mode::Mode;
use crate::mps::Daemon;
use crate::request::Key;

/// `None` is no wish, or a setting that the card lacks or that gpumode leaves alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub mode: Option<Mode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power_milliwatts: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mps: Option<Daemon>,
}

impl State {
    pub fn of_mode(mode: Option<Mode>) -> Self {
        Self { mode, ..Self::default() }
    }

    /// Fills the gaps from `other`.
    pub fn or(self, other: &Self) -> Self {
        Self {
            mode: self.mode.or(other.mode),
            power_milliwatts: self.power_milliwatts.or(other.power_milliwatts),
            mps: self.mps.or_else(|| other.mps.clone()),
        }
    }

    /// What two jobs on one GPU get: neither takes anything from the other.
    pub fn most_permissive(self, other: Self) -> Self {
        Self {
            mode: self.mode.max(other.mode),
            power_milliwatts: self.power_milliwatts.max(other.power_milliwatts),
            mps: self.mps.or(other.mps),
        }
    }

    /// Only what could be put back to `baseline`. A daemon needs none: it is simply stopped.
    pub fn within(self, baseline: &Self) -> Self {
        Self {
            mode: baseline.mode.and(self.mode),
            power_milliwatts: baseline.power_milliwatts.and(self.power_milliwatts),
            mps: self.mps,
        }
    }

    pub fn without(self, key: Key) -> Self {
        match key {
            Key::Mode => Self { mode: None, ..self },
            Key::Power => Self { power_milliwatts: None, ..self },
            Key::Mps => Self { mps: None, ..self },
        }
    }

    pub fn has_same(&self, key: Key, other: &Self) -> bool {
        match key {
            Key::Mode => self.mode == other.mode,
            Key::Power => self.power_milliwatts == other.power_milliwatts,
            Key::Mps => self.mps == other.mps,
        }
    }

    pub fn power_watts(&self) -> Option<u32> {
        self.power_milliwatts.map(|milliwatts| milliwatts / 1000)
    }
}

/// As one word, for a log line or a table: `exclusive+300W+mps`.
impl fmt::Display for State {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&label(self.mode, self.power_watts(), self.mps.is_some()))
    }
}

pub fn label(mode: Option<Mode>, power_watts: Option<u32>, mps: bool) -> String {
    let parts = [
        mode.map(|mode| mode.to_string()),
        power_watts.map(|watts| format!("{watts}W")),
        mps.then(|| "mps".to_owned()),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    if parts.is_empty() { "-".to_owned() } else { parts.join("+") }
}
