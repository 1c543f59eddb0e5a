//! A value for each setting: what a GPU had, what a job wants, or what the GPU should have.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::cap::{Cap, CapRange};
use crate::gpu::Mode;

/// The settings that the policy has granted a job, before they are fitted to a card.
#[derive(Clone, Default)]
pub struct Choice {
    /// `None` is the mode of an idle GPU.
    pub mode: Option<Mode>,
    pub power: Option<Cap>,
    /// The range that `power` must be in, if the user chose it. A percentage can be checked only
    /// against a card.
    pub power_watts: Option<FromRule<CapRange>>,
    /// The ceilings of the job's rules. Which is the lowest may depend on the card.
    pub max_power: Vec<FromRule<Cap>>,
    /// This comes from the site's `[usage]` table, and not from its policy.
    pub accounting: bool,
}

/// A value of the policy, with the name of its rule for a refusal.
#[derive(Clone)]
pub struct FromRule<T> {
    pub value: T,
    pub rule: String,
}

/// A field is `None` if no job wants a value, if the card lacks the setting, or if gpumode leaves
/// the setting alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct State {
    pub mode: Option<Mode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power_milliwatts: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accounting: Option<bool>,
}

impl Choice {
    pub fn is_empty(&self) -> bool {
        let Self { mode, power, power_watts: _, max_power, accounting: _ } = self;
        mode.is_none() && power.is_none() && max_power.is_empty()
    }
}

impl State {
    /// The length of `setting::ALL`. A new field does not compile until it is counted here.
    pub const FIELDS: usize = {
        let Self { mode, power_milliwatts, accounting } =
            Self { mode: None, power_milliwatts: None, accounting: None };
        [mode.is_none(), power_milliwatts.is_none(), accounting.is_none()].len()
    };

    pub fn of_mode(mode: Option<Mode>) -> Self {
        Self { mode, ..Self::default() }
    }

    /// A state from the values that `status` and the history show.
    pub fn in_watts(mode: Option<Mode>, power_watts: Option<u32>) -> Self {
        let power_milliwatts = power_watts.map(|watts| watts.saturating_mul(1000));
        Self { mode, power_milliwatts, accounting: None }
    }

    /// Fills the gaps from `other`.
    pub fn or(self, other: &Self) -> Self {
        Self {
            mode: self.mode.or(other.mode),
            power_milliwatts: self.power_milliwatts.or(other.power_milliwatts),
            accounting: self.accounting.or(other.accounting),
        }
    }

    /// What two jobs on one GPU get. Neither job takes anything from the other.
    pub fn most_permissive(self, other: Self) -> Self {
        Self {
            mode: self.mode.max(other.mode),
            power_milliwatts: self.power_milliwatts.max(other.power_milliwatts),
            accounting: self.accounting.max(other.accounting),
        }
    }

    /// Keeps only the settings that could be put back to `baseline`.
    pub fn within(self, baseline: &Self) -> Self {
        Self {
            mode: baseline.mode.and(self.mode),
            power_milliwatts: baseline.power_milliwatts.and(self.power_milliwatts),
            accounting: baseline.accounting.and(self.accounting),
        }
    }

    pub fn power_watts(&self) -> Option<u32> {
        self.power_milliwatts.map(|milliwatts| milliwatts / 1000)
    }

    /// Each setting as one word, such as `exclusive` or `300W`.
    pub fn words(&self) -> [Option<String>; Self::FIELDS] {
        let watts = self.power_watts();
        [
            self.mode.map(|mode| mode.to_string()),
            watts.map(|watts| format!("{watts}W")),
            (self.accounting == Some(true)).then(|| "accounting".to_owned()),
        ]
    }

    /// The state as one word, for a log line or a table: `exclusive+300W+mps`.
    pub fn label(&self, has_mps: bool) -> String {
        let words = self.words().into_iter().flatten().chain(has_mps.then(|| "mps".to_owned()));
        let label = Vec::from_iter(words).join("+");
        if label.is_empty() { "-".to_owned() } else { label }
    }
}

impl fmt::Display for State {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.label(false))
    }
}
