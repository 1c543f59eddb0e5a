//! What a signal is, and how its symptom becomes a finding.

use serde::{Deserialize, Serialize};

use super::finding::{Finding, Level, Need};
use super::name::SignalName;
use crate::gpu::{DriverError, Field, Gpu, Inventory};
use crate::os::worker::Deadline;

/// One thing that gpumode checks.
pub struct Signal {
    pub name: SignalName,
    pub default_level: Level,
    pub remedy: Remedy,
    /// `None` for a signal that is not read from one open card.
    pub look: Option<fn(&Card) -> Seen>,
}

/// An error means that the signal is not known to be either raised or clear.
pub type Seen = Result<Option<Symptom>, DriverError>;

/// What a signal answers when this is not the time to judge it.
pub const NOT_NOW: Seen = Err(DriverError::NotSupported);

#[derive(Clone, Copy)]
pub struct Remedy(pub &'static str, pub Option<Need>);

pub const RESET: Remedy = Remedy("reset it with nvidia-smi -r once it is idle", Some(Need::Reset));
pub const REPLACE: Remedy = Remedy("ask its supplier for a replacement", Some(Need::Replacement));

/// One open GPU, as a signal sees it.
pub struct Card<'a> {
    pub gpu: &'a Gpu<'a>,
    pub inventory: &'a Inventory,
    pub nvlinks: Links,
    pub lanes: Links,
    /// A job is running on the card or has just ended, so the card may well be hot.
    pub has_been_working: bool,
    /// For how many seconds the fabric's signal has been raised.
    pub seconds_without_fabric: f64,
    /// So many of an AMD card's uncorrected errors are from before a reset, or were forgotten.
    pub excused_errors: u64,
    pub leftovers: &'a [LeftoverName],
    pub deadline: Deadline,
}

/// A card's NVLinks, or its PCIe lanes.
pub struct Links {
    pub present: Result<u32, DriverError>,
    /// How many the site says that each card has.
    pub configured: Option<u32>,
    /// The most that this card has had on this node.
    pub most_before: u32,
}

/// A leftover process, for a finding.
#[derive(Serialize, Deserialize)]
pub struct LeftoverName {
    pub name: String,
    /// No running job can own the process.
    pub is_certain: bool,
    /// The site has set `leftovers = "fail"`.
    pub fails_hooks: bool,
}

pub struct Symptom {
    /// What is wrong. For a card, the sentence starts after the card's name.
    pub text: String,
    /// See [`Finding::names`].
    pub names: Option<String>,
    /// The gravest level that this symptom can have, whatever the signal's level is.
    pub at_most: Level,
    /// Stands in for the signal's default level.
    pub default_level: Option<Level>,
    /// Stands in for the signal's remedy.
    pub remedy: Option<Remedy>,
}

impl Card<'_> {
    pub fn field(&self, field: Field) -> Result<u64, DriverError> {
        self.gpu.fields().read(field)
    }
}

impl Symptom {
    pub fn grave(text: impl ToString) -> Self {
        Self {
            text: text.to_string(),
            names: None,
            at_most: Level::Fail,
            default_level: None,
            remedy: None,
        }
    }

    pub fn mild(text: impl ToString) -> Self {
        Self { at_most: Level::Warn, ..Self::grave(text) }
    }
}

impl Signal {
    /// `sites_level` is the level that the site has given the signal. Returns `None` if that is `ignore`.
    pub fn finding(&self, symptom: Symptom, sites_level: Option<Level>) -> Option<Finding> {
        let level = sites_level.or(symptom.default_level).unwrap_or(self.default_level);
        let Remedy(remedy, needs) = symptom.remedy.unwrap_or(self.remedy);
        let finding = Finding::new(self.name, level.min(symptom.at_most), symptom.text, remedy);
        (level != Level::Ignore).then(|| finding.needing(needs).naming(symptom.names))
    }
}
