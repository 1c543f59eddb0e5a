//! The list that slurmd arrives at when it looks for GPUs itself.
//!
//! slurmd pairs the configured entries with the cards found, leaves the other cards out, and sorts.
//! A position equals an NVML index only if no card is left out or in MIG mode.

use std::cmp::Reverse;

use super::gres::{Device, Entry};
use crate::gpu::GpuFacts;

/// How slurmd sorts its GPUs. GPUs with an equal rank or no rank are sorted by device file.
#[derive(Clone, Copy, PartialEq)]
pub enum Ranking {
    /// `AutoDetect=nvidia` ranks nothing.
    None,
    /// GPUs are ranked by NVML index, and MIG instances come last.
    Nvml,
    /// Until 23.02.7 a MIG instance is ranked too, by its place within its GPU.
    NvmlWithMigAmong,
}

/// Something that slurmd can hand to a job: a whole GPU or a MIG instance.
struct Unit {
    minor: u32,
    device: Device,
    kind: String,
    rank: Option<usize>,
}

impl Unit {
    /// Some releases work out an instance's memory for themselves, and call NVML's `3g.40gb`
    /// `3g.39gb`. No two profiles of a card are that close, so the configuration's figure is taken.
    fn round_memory(&mut self, entries: &[Entry]) {
        let Some((start, rest)) = self.kind.rsplit_once("g.") else { return };
        let Some((size, end)) = rest.split_once("gb") else { return };
        let Ok(gigabytes) = size.parse::<i64>() else { return };
        let slices = start.rsplit('_').next().unwrap_or(start);
        let is_configured = |size: &i64| {
            let profile = format!("{slices}g.{size}gb");
            entries.iter().flat_map(|entry| &entry.kind).any(|kind| kind.contains(&profile))
        };
        let nearby = [0, -1, 1, -2, 2].map(|error| gigabytes + error);
        if let Some(size) = nearby.into_iter().find(is_configured) {
            self.kind = format!("{start}g.{size}gb{end}");
        }
    }

    fn fits(&self, entry: &Entry) -> bool {
        entry.kind.as_ref().is_none_or(|kind| *kind == self.kind)
            && entry.device.as_ref().is_none_or(|device| as_detected(device) == self.device)
    }
}

pub struct Detected {
    pub devices: Vec<Device>,
    /// Every entry was paired with a card.
    pub is_complete: bool,
}

pub fn count_units(cards: &[GpuFacts]) -> usize {
    let instances = |card: &GpuFacts| card.mig_profiles.as_ref().map_or(0, Vec::len);
    cards.iter().map(|card| instances(card).max(1)).sum()
}

/// `cards` are in NVML's order. Without entries, every card counts. Returns `None` if an entry
/// finds no card, which means that the node has changed since slurmd looked.
pub fn list(entries: &[Entry], cards: &[&GpuFacts], ranking: Ranking) -> Option<Detected> {
    let mut units = units(cards, ranking);
    let instances = units.iter_mut().filter(|unit| !matches!(unit.device, Device::Whole { .. }));
    instances.for_each(|unit| unit.round_memory(entries));
    shorten_kinds(&mut units, entries);
    units.sort_by_key(|unit| unit.minor);

    let mut kept = Vec::new();
    let mut is_complete = true;
    if entries.is_empty() {
        kept.extend(units.drain(..).map(|unit| (unit.rank, unit.device)));
    }
    let (with_file, without): (Vec<_>, Vec<_>) =
        entries.iter().partition(|entry| entry.device.is_some());
    for entry in with_file.into_iter().chain(without) {
        let unit = units.iter().position(|unit| unit.fits(entry)).map(|place| units.remove(place));
        is_complete &= unit.is_some();
        kept.push(match unit {
            Some(unit) => (unit.rank, unit.device),
            // A file that matches nothing is kept on the administrator's word.
            None => (None, as_detected(entry.device.as_ref()?)),
        });
    }
    kept.sort_by_key(|(rank, device)| (rank.unwrap_or(usize::MAX), file_order(device)));
    Some(Detected { devices: kept.into_iter().map(|(_, device)| device).collect(), is_complete })
}

/// A slurmd that detects its instances may sort those of one card anew.
fn as_detected(device: &Device) -> Device {
    match *device {
        Device::MigInstance { parent, .. } => Device::MigInstance { parent, gpu_instance: None },
        _ => device.clone(),
    }
}

fn file_order(device: &Device) -> Option<u32> {
    match device {
        Device::Whole { minor } => Some(*minor),
        Device::MigInstance { parent, .. } => *parent,
        Device::OtherVendor(_) | Device::Unknown(_) => None,
    }
}

fn units(cards: &[&GpuFacts], ranking: Ranking) -> Vec<Unit> {
    let mut units = Vec::new();
    for (index, card) in cards.iter().enumerate() {
        let Some(minor) = card.minor else { continue };
        let profiles = card.mig_profiles.as_deref().unwrap_or_default();
        let kind = card.name.as_deref().unwrap_or_default().to_lowercase().replace(' ', "_");
        if profiles.is_empty() || ranking == Ranking::None {
            let rank = (ranking != Ranking::None).then_some(index);
            units.push(Unit { minor, device: Device::Whole { minor }, kind, rank });
            continue;
        }
        // "NVIDIA A100-SXM4-40GB MIG 1g.5gb" is of type nvidia_a100_1g.5gb.
        let model = kind.split('-').next().unwrap_or_default();
        for (place, profile) in profiles.iter().enumerate() {
            let rank = (ranking == Ranking::NvmlWithMigAmong).then_some(place);
            let device = Device::MigInstance { parent: Some(minor), gpu_instance: None };
            units.push(Unit { minor, device, kind: format!("{model}_{profile}"), rank });
        }
    }
    units
}

/// A configured type such as `a100` may be any part of a card's name. Each entry renames one card.
/// The longest names go first, so that `a100` does not take the card that `a100_80gb` describes.
fn shorten_kinds(units: &mut [Unit], entries: &[Entry]) {
    let mut kinds: Vec<&String> = entries.iter().flat_map(|entry| &entry.kind).collect();
    kinds.sort_by_key(|kind| (Reverse(kind.len()), *kind));
    units.sort_by_key(|unit| (Reverse(unit.kind.len()), unit.kind.clone(), unit.minor));
    for unit in units {
        if let Some(place) = kinds.iter().position(|kind| unit.kind.contains(*kind)) {
            unit.kind.clone_from(kinds.remove(place));
        }
    }
}
