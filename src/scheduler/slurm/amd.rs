//! Turns Slurm's GPU numbers into cards on a node with AMD's GPUs.
//!
//! There are two questions. One is which card has a position in slurmd's list. The other is whether the
//! job runs on that card: Slurm passes the position to ROCm, which numbers the cards in its own order.

use std::collections::BTreeSet;

use super::conf_file::Line;
use super::devices::{Lookup, pick};
use super::gres::{AutoDetect, Device};
use super::inspect::SlurmConf;
use super::layout_error::{AmdError, LayoutError, OrderDoubt};
use crate::gpu::{GpuFacts, GpuRef, RenderNodes};
use crate::scheduler::numbering::{NumberingError, within_cgroup};

/// The minor number at each position of slurmd's list, or `None` for another vendor's device.
type List = Vec<Option<u32>>;

pub fn cards(lookup: &Lookup) -> Result<Vec<GpuRef>, LayoutError> {
    let Lookup { gres, positions, inventory, .. } = lookup;
    inventory.count()?;
    let nodes = inventory.render_nodes();
    if inventory.is_confined() && gres.files().is_empty() {
        let cards = within_cgroup(&GpuFacts::identify_all(inventory)?, positions.len());
        return Ok(cards.map_err(|_| NumberingError::Confined)?);
    }
    let lists = possible_lists(lookup, &nodes)?;
    let Some(list) = lists.first() else { return Ok(Vec::new()) };
    let at_positions = |list: &List| pick(list, positions, "gres.conf");
    let minors = at_positions(list)?;
    let own = BTreeSet::from_iter(minors.iter().flatten().copied());
    for other in &lists[1..] {
        if own != at_positions(other)?.into_iter().flatten().collect() {
            return Err(OrderDoubt::TwoLists(in_runtime_order(&nodes)).into());
        }
    }
    // A card that is missing is the node's fault, which shows when the prolog opens the card.
    let is_missing = own.iter().any(|minor| !nodes.by_pci.contains(minor));
    let by_runtime =
        positions.iter().filter_map(|position| nodes.by_runtime.get(*position as usize));
    let runs_there = own == by_runtime.copied().collect()
        || inventory.is_confined()
        || is_kept_to_its_cards(lookup, list, &nodes);
    if !(own.is_empty() || is_missing || runs_there) {
        return Err(OrderDoubt::OtherCard(in_runtime_order(&nodes)).into());
    }
    Ok(minors.into_iter().flatten().map(GpuRef::Minor).collect())
}

/// Returns each list that slurmd may have, or none if it gives out no AMD GPU.
fn possible_lists(lookup: &Lookup, nodes: &RenderNodes) -> Result<Vec<List>, LayoutError> {
    let Lookup { gres, environment, .. } = lookup;
    let minor = |device: Device| match device {
        Device::OtherVendor(files) => {
            Ok(files.iter().find_map(|file| nodes.minor_of(file.as_ref())))
        }
        _ => Err(AmdError::UnknownDevice),
    };
    let in_files: List = gres.files().into_iter().map(minor).collect::<Result<_, _>>()?;
    let may_detect = matches!(gres.autodetect, AutoDetect::Rsmi | AutoDetect::Full);
    if in_files.is_empty() {
        return if may_detect { detected(lookup, nodes) } else { Ok(Vec::new()) };
    }
    if gres.lacks_type_order {
        return Err(LayoutError::NoTypeOrder);
    }
    // Only a slurmd that has detected nothing sets CUDA's variable too, unless Flags choose the variables.
    let is_undetected = environment.has("CUDA_VISIBLE_DEVICES") && !gres.has_flags;
    Ok(match gres.autodetect {
        AutoDetect::Off => vec![in_files],
        _ if may_detect && !is_undetected => {
            let mut lists = detected(lookup, nodes)?;
            lists.extend(gres.has_flags.then_some(in_files));
            lists
        }
        // A slurmd that has a plugin sorts its list by file, even if the plugin finds nothing.
        _ => vec![by_file(&in_files), in_files],
    })
}

/// ROCm SMI lists the cards by PCI id from its release 6.0 on, and by their files before that.
fn detected(lookup: &Lookup, nodes: &RenderNodes) -> Result<Vec<List>, LayoutError> {
    let Lookup { gres, positions, inventory, .. } = lookup;
    let found = nodes.by_pci.len();
    // With no count in the files, the job's own numbers show how many slurmd has found.
    let by_job = positions.iter().map(|position| *position as usize + 1).max().unwrap_or(0);
    let counted = gres.entries.len().max(by_job).max(inventory.gpus_in_kernel());
    if nodes.other_amd_gpus > 0 || (1..found).contains(&gres.entries.len()) {
        return Err(OrderDoubt::TwoLists(in_runtime_order(nodes)).into());
    }
    if found < counted {
        // A device cgroup hides other jobs' partitions.
        return Err(match inventory.is_confined() {
            true => NumberingError::Confined.into(),
            false => AmdError::TooFew { found, counted }.into(),
        });
    }
    let by_pci = List::from_iter(nodes.by_pci.iter().copied().map(Some));
    let before_rocm_6 = (!nodes.needs_rocm_6).then(|| by_file(&by_pci));
    Ok([by_pci].into_iter().chain(before_rocm_6).collect())
}

fn by_file(list: &List) -> List {
    let mut sorted = list.clone();
    sorted.sort_unstable();
    sorted
}

/// Whether a device cgroup leaves ROCm only the job's own cards. It bars only the render nodes that
/// slurmd knows, and ROCm never opens a /dev/dri/cardN.
fn is_kept_to_its_cards(lookup: &Lookup, list: &List, nodes: &RenderNodes) -> bool {
    let has_render_node = |device: &Device| matches!(device, Device::OtherVendor(files) if files.iter().any(|it| it.contains("/renderD")));
    lookup.gres.files().iter().all(has_render_node)
        && nodes.by_pci.iter().all(|minor| list.contains(&Some(*minor)))
        && constrains_devices(lookup) == Some(true)
}

fn constrains_devices(lookup: &Lookup) -> Option<bool> {
    let conf = SlurmConf::read(&lookup.environment.path("SLURM_CONF")?).ok()?;
    let (mut is_set, mut is_disabled) = (false, false);
    let visit = |line: &Line| {
        let is_yes = |value: &str| ["yes", "up", "true", "1"].contains(&&*value.to_lowercase());
        is_set = line.get("ConstrainDevices").map_or(is_set, is_yes);
        is_disabled |=
            line.get("CgroupPlugin").is_some_and(|it| it.eq_ignore_ascii_case("disabled"));
        Ok(())
    };
    conf.reader().read(&conf.folder().join("cgroup.conf"), &|_| true, visit).ok()?;
    Some(is_set && !is_disabled && conf.get("TaskPlugin")?.contains("cgroup"))
}

/// The value of `File=` under which Slurm and ROCm agree.
fn in_runtime_order(nodes: &RenderNodes) -> String {
    let unknown = nodes.by_pci.iter().filter(|minor| !nodes.by_runtime.contains(minor));
    let minors = Vec::from_iter(nodes.by_runtime.iter().chain(unknown).map(u32::to_string));
    format!("/dev/dri/renderD[{}]", minors.join(","))
}
