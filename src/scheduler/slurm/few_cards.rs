//! Describes a node with MIG or mixed cards, and opens as few of them as is safe.
//!
//! The kernel has each card's model and minor number, and so shows which cards slurmd has kept whole.
//! It lacks NVML's order, which usually follows the PCI ids. But the whole cards keep NVML's order in
//! slurmd's list. So once the indexes of all other cards are known, a position in that list stands for
//! one index, however the whole cards are ordered among themselves.

use super::autodetect::{self, Ranking};
use super::gres::{Device, Entry};
use crate::gpu::{GpuFacts, Inventory, KernelCard};
use crate::os::parallel;

/// The node's cards in the order of their PCI ids. Only those that were opened have a UUID.
struct Cards<'a> {
    inventory: &'a Inventory,
    listed: Vec<&'a KernelCard>,
    facts: Vec<GpuFacts>,
}

/// Returns facts from which slurmd's list is right at `positions`. Returns `None` at any surprise, and
/// then every card must be opened.
pub fn describe(
    entries: &[Entry],
    positions: &[u32],
    ranking: Ranking,
    inventory: &Inventory,
) -> Option<Vec<GpuFacts>> {
    let mut cards = Cards::from_kernel(inventory)?;
    if ranking != Ranking::None {
        cards.open(|_, card| card.has_mig_instances)?;
    }
    let list = autodetect::list(entries, &Vec::from_iter(&cards.facts), ranking);
    let devices = list.filter(|list| list.is_complete)?.devices;
    let own = positions.iter().map(|position| devices.get(*position as usize));
    let own: Vec<&Device> = own.collect::<Option<_>>()?;
    // Where instances rank among the first cards, minor numbers break the ties.
    let instances = cards.facts.iter().filter_map(|card| Some(card.mig_profiles.as_ref()?.len()));
    let tied = instances.max().filter(|_| ranking == Ranking::NvmlWithMigAmong).unwrap_or(0);
    let is_needed = |index: usize, card: &KernelCard| {
        let whole = Device::Whole { minor: card.minor };
        index < tied || own.contains(&&whole) || !devices.contains(&whole)
    };
    cards.open(is_needed)?;
    Some(cards.facts)
}

/// Counts the whole cards and the MIG instances, unless that would take opening every card.
pub fn count_units(inventory: &Inventory) -> Option<usize> {
    let mut cards = Cards::from_kernel(inventory)?;
    cards.open(|_, card| card.has_mig_instances)?;
    Some(autodetect::count_units(&cards.facts))
}

impl<'a> Cards<'a> {
    /// Returns `None` unless the kernel and NVML show this process the same number of cards.
    fn from_kernel(inventory: &'a Inventory) -> Option<Self> {
        let mut listed = Vec::from_iter(inventory.kernel_cards());
        listed.sort_by_key(|card| card.pci);
        let describe = |card: &&KernelCard| GpuFacts {
            minor: Some(card.minor),
            name: Some(card.model.clone()),
            ..GpuFacts::default()
        };
        let is_whole = listed.len() == inventory.count().ok()? as usize
            && inventory.uncounted().ok()? == 0
            && !inventory.is_confined();
        is_whole.then(|| Self { inventory, facts: listed.iter().map(describe).collect(), listed })
    }

    /// Opens each wanted card by the index that it should have. Returns `None` if NVML has another
    /// card there, or describes the card otherwise than the kernel does.
    fn open(&mut self, is_wanted: impl Fn(usize, &KernelCard) -> bool) -> Option<()> {
        let is_due = |index: &usize| {
            self.facts[*index].uuid.is_none() && is_wanted(*index, self.listed[*index])
        };
        let indexes = Vec::from_iter((0..self.listed.len()).filter(is_due));
        let read =
            parallel::map(&indexes, |index| GpuFacts::identify(self.inventory, *index as u32));
        for (index, facts) in indexes.into_iter().zip(read) {
            let KernelCard { pci, minor, model, has_mig_instances, .. } = self.listed[index];
            let has_instances = facts.mig_profiles.as_ref().is_some_and(|all| !all.is_empty());
            let agrees = facts.problem.is_none()
                && (facts.pci, facts.minor) == (Some(*pci), Some(*minor))
                && facts.name.as_ref() == Some(model)
                && has_instances == *has_mig_instances;
            self.facts[index] = agrees.then_some(facts)?;
        }
        Some(())
    }
}
