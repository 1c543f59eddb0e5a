//! The cards that the driver showed, kept so that no later examination has to wait for it.

use std::collections::BTreeSet;

use super::Findings;
use crate::gpu::{GpuFacts, GpuRef, Vendor};
use crate::scheduler::numbering::Numbering;

pub struct ShownCards {
    /// The cards in the driver's order. Empty if the driver could not show them as a hook would see them.
    pub shown: Vec<GpuFacts>,
    /// The node certainly has no GPU.
    pub are_absent: bool,
    pub vendor: Vendor,
}

impl ShownCards {
    pub fn named<'c>(&'c self, name: &'c GpuRef) -> impl Iterator<Item = &'c GpuFacts> {
        self.shown.iter().filter(|card| card.has_name(name))
    }

    /// Adds the row for the GPU that the scheduler calls `number` and the adapter calls `name`.
    /// `source` is the place to mend a wrong name.
    pub fn show(&self, number: &str, name: &GpuRef, source: &str, findings: &Findings) {
        match self.named(name).collect::<Vec<_>>()[..] {
            [card] => findings.number(number, card),
            _ if matches!(name, GpuRef::MigInstance(_)) => {
                let (name, mig_profiles) = (Some("MIG instance".to_owned()), Some(Vec::new()));
                findings.number(number, &GpuFacts { name, mig_profiles, ..GpuFacts::default() });
            }
            [] => findings.error(
                format!("the scheduler's GPU {number} is {name}, which the driver does not show"),
                format!("compare {source} with {}", self.vendor.program()),
            ),
            _ => findings.error(
                format!("the scheduler's GPU {number} is {name}, which fits several cards"),
                format!("give the whole UUID in {source}"),
            ),
        }
    }

    /// The table for a scheduler that numbers all the cards in one way.
    pub fn show_all(&self, numbering: Numbering, findings: &Findings) {
        let numbers: BTreeSet<u32> =
            self.shown.iter().flat_map(|card| [card.index, card.minor]).flatten().collect();
        for number in numbers {
            self.named(&numbering.name(number)).for_each(|card| findings.number(number, card));
        }
    }
}
