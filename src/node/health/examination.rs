//! One look at one card, or at the node as a whole.

use serde::{Deserialize, Serialize};

use super::{Finding, SignalName};
use crate::gpu::{GpuUuid, PciId};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Examination {
    /// A card that does not answer may be known by one name only. The node has neither.
    pub gpu: Option<GpuUuid>,
    pub pci: Option<PciId>,
    pub presence: Presence,
    pub boot_id: String,
    /// The seconds since the boot when the look began.
    pub uptime: f64,
    pub findings: Vec<Finding>,
    /// Findings that a reset has ended since the last look, which may never have been seen.
    pub healed: Vec<Finding>,
    /// These signals are not known to be clear, so an earlier finding of theirs still stands.
    pub unknown: Vec<SignalName>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Presence {
    Answers(Description),
    #[default]
    Silent,
    /// The node has all its cards, and this is no longer one of them.
    Removed,
}

/// What a card that answers says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    pub minor: Option<u32>,
    /// A hook reads this only from a card that is new to the node.
    pub serial: Option<String>,
    pub nvlinks: u32,
    pub lanes: u32,
}

impl Examination {
    /// Adds a finding, whose text starts after the card's name.
    pub fn add(&mut self, finding: Finding) {
        self.add_named(finding.on(self.gpu.as_ref(), self.pci));
    }

    /// Adds a finding that already names the card. A card has one finding for each signal, the gravest.
    pub fn add_named(&mut self, finding: Finding) {
        match self.findings.iter_mut().find(|earlier| earlier.signal == finding.signal) {
            Some(earlier) if earlier.level > finding.level => {}
            Some(earlier) => *earlier = finding,
            None => self.findings.push(finding),
        }
    }

    pub fn is_about(&self, gpu: Option<&GpuUuid>, pci: Option<PciId>) -> bool {
        self.gpu.as_ref().zip(gpu).map_or(
            self.pci == pci && (pci.is_some() || self.gpu.as_ref() == gpu),
            |(own, other)| own == other,
        )
    }
}
