//! Finds the cards that MIG instances are part of.

use std::collections::{BTreeMap, BTreeSet};

use super::{Gpu, GpuRef, Inventory, PciId};
use crate::os::parallel;

/// The card of each MIG instance, by the instance's UUID in lower case.
pub type InstanceCards = BTreeMap<String, PciId>;

impl Inventory {
    /// Opens the cards that have the MIG instances among `names`. A card may come twice, and one
    /// that does not answer is left out. The cards in `seen` are tried first. If that is not enough,
    /// every card in MIG mode is opened, and `seen` gets what they have.
    pub fn mig_parents(&self, names: &[&GpuRef], seen: &mut InstanceCards) -> Vec<Gpu<'_>> {
        let (mut parents, mut sought) = (Vec::new(), Vec::new());
        for name in names {
            let GpuRef::MigInstance(instance) = name else { continue };
            match instance.known_parent() {
                Some(parent) => parents.extend(self.find(&parent)),
                None => sought.push(instance.name.to_ascii_lowercase()),
            }
        }
        let likely = BTreeSet::from_iter(sought.iter().filter_map(|it| seen.get(it).copied()));
        let mut cards = self.with_instances(&Vec::from_iter(likely.into_iter().map(GpuRef::Pci)));
        if !sought.iter().all(|uuid| cards.iter().any(|(_, uuids)| uuids.contains(uuid))) {
            cards = self.with_instances(&self.possible_parents());
            seen.clear();
            for (gpu, uuids) in &cards {
                seen.extend(uuids.iter().filter_map(|uuid| Some((uuid.clone(), gpu.pci?))));
            }
        }
        cards.retain(|(_, uuids)| uuids.iter().any(|uuid| sought.contains(uuid)));
        parents.extend(cards.into_iter().map(|(gpu, _)| gpu));
        parents
    }

    fn possible_parents(&self) -> Vec<GpuRef> {
        let split = self.kernel_cards().iter().filter(|card| card.has_mig_instances);
        let split = Vec::from_iter(split.map(|card| GpuRef::Pci(card.pci)));
        if split.is_empty() { self.expand(&[GpuRef::All]).unwrap_or_default() } else { split }
    }

    /// Opens the cards that answer, each with its instances' UUIDs in lower case.
    fn with_instances(&self, names: &[GpuRef]) -> Vec<(Gpu<'_>, Vec<String>)> {
        let open = |name: &GpuRef| {
            let gpu = self.find(name).ok()?;
            let uuids = gpu.read_if_possible(|device| device.mig_instance_uuids())?;
            Some((gpu, uuids.iter().map(|uuid| uuid.to_ascii_lowercase()).collect()))
        };
        parallel::map(names, open).into_iter().flatten().collect()
    }
}
