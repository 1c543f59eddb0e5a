//! Compares the node's GPUs with what Slurm's files give it.

use std::path::Path;

use super::autodetect;
use super::gres::{AutoDetect, Device, NodeGres};
use super::inspect::SlurmConf;
use crate::gpu::{GpuFacts, Vendor};
use crate::os::environment::Environment;
use crate::os::{host, text};
use crate::scheduler::GpuCount;

/// Slurm counts each MIG instance as a GPU, so both numbers do.
pub fn compare(home: &Path, environment: &Environment, cards: &[GpuFacts]) -> Option<GpuCount> {
    // A card in MIG mode may be hiding its instances from this user.
    if cards.iter().any(|card| card.mig_profiles.as_ref().is_some_and(Vec::is_empty)) {
        return None;
    }
    let conf = SlurmConf::read(home).ok()?;
    let name = environment.text("SLURMD_NODENAME").unwrap_or_else(host::own_name);
    // Several nodes on one host may have the same cards.
    let is_amds = cards.iter().any(|card| Vendor::of_card(card.minor) == Vendor::Amd);
    let count =
        |gres: NodeGres| if is_amds { amds(&gres) } else { nvidias(&gres, !cards.is_empty()) };
    let of_node = |node: &String| conf.gpus_of(node).ok().map(count);
    let expected = conf.nodes_called(&name).ok()?.iter().filter_map(of_node).max()?;
    Some(GpuCount { shown: autodetect::count_units(cards), expected })
}

/// Counts the entries that must be AMD's, on a node that has Instinct cards.
fn amds(gres: &NodeGres) -> usize {
    let is_detected = matches!(gres.autodetect, AutoDetect::Rsmi | AutoDetect::Full);
    let detected = gres.entries.iter().filter(|entry| is_detected && entry.device.is_none());
    let render_node = |device: Device| match device {
        Device::OtherVendor(files) => {
            files.into_iter().find(|file| file.starts_with(Vendor::Amd.device_prefix()))
        }
        _ => None,
    };
    detected.count() + text::distinct(gres.files().into_iter().filter_map(render_node)).len()
}

/// Counts the entries that are certainly NVIDIA's.
fn nvidias(gres: &NodeGres, has_nvidia_card: bool) -> usize {
    let detects_nvidias = match gres.autodetect {
        AutoDetect::Nvml | AutoDetect::Nvidia => true,
        AutoDetect::Full => has_nvidia_card,
        AutoDetect::Off | AutoDetect::Rsmi | AutoDetect::OtherVendor => false,
    };
    let mut minors = std::collections::BTreeSet::new();
    let counts = |device: &Option<Device>| match device {
        // Some sites name one card several times, through links, to give it to several jobs.
        Some(Device::Whole { minor }) => minors.insert(*minor),
        Some(Device::MigInstance { .. }) => true,
        Some(Device::OtherVendor(_) | Device::Unknown(_)) => false,
        None => detects_nvidias,
    };
    gres.entries.iter().map(|entry| &entry.device).map(counts).filter(|counts| *counts).count()
}
