//! What only AMD's side of the driver traits gives.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// A GPU that is half of an MI250, or one partition of a card. A card has one power limit and one
/// energy counter for all its parts.
#[derive(Serialize)]
pub struct Part {
    /// The minor numbers of all the card's parts, if those are known. The first part has the limit.
    pub minors: Option<Vec<u32>>,
}

/// The firmware's counters. Each has 32 bits, and then starts again. These fields are a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Activity {
    /// The firmware adds the percentage to which the GPU is busy once in each millisecond.
    pub busy_sum: Option<u32>,
    pub ticks: Option<Ticks>,
}

/// All of the firmware's ticks, and those in which each cause has slowed the card.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ticks {
    pub all: u32,
    pub cap: u32,
    pub brake: u32,
    /// For the heat of the chip, of the voltage regulator and of the memory.
    pub heat: [u32; 3],
}

/// How many faulty pages of memory a card has found in its life.
#[derive(Clone, Copy, Default, Serialize)]
pub struct BadPages {
    pub retired: usize,
    /// These pages are still in use.
    pub pending: usize,
    pub failed: usize,
    /// The driver marks these pages as failed, but may mean that they are retired.
    pub doubtful: usize,
}

/// What it takes to tell which card one of a scheduler's numbers means.
#[derive(Default, Serialize)]
pub struct RenderNodes {
    /// The GPUs' minor numbers, in the order of their PCI ids.
    pub by_pci: Vec<u32>,
    /// The same in the order in which ROCm numbers the GPUs. The list ends before any GPU that ROCm may
    /// or may not count, such as a display chip.
    pub by_runtime: Vec<u32>,
    /// The minor number of each GPU's render node, by the N of its /dev/dri/cardN.
    pub of_card_files: BTreeMap<u32, u32>,
    /// The minor numbers of the render nodes that are no Instinct GPU's.
    pub foreign: Vec<u32>,
    /// How many other chips amdgpu drives.
    pub other_amd_gpus: usize,
    /// No ROCm before 6.0 knows one of the cards.
    pub needs_rocm_6: bool,
}

impl RenderNodes {
    /// The minor number of the GPU that a file in /dev/dri stands for. The GPU may be missing.
    pub fn minor_of(&self, file: &Path) -> Option<u32> {
        let name = file.strip_prefix("/dev/dri").ok()?.to_str()?;
        match name.strip_prefix("card") {
            Some(number) => self.of_card_files.get(&number.parse().ok()?).copied(),
            None => (name.strip_prefix("renderD")?.parse().ok())
                .filter(|minor| !self.foreign.contains(minor)),
        }
    }
}
