//! slurmd's list of GPUs, from gres.conf and from what AutoDetect would have found.

use super::autodetect::{self, Ranking};
use super::gres::{AutoDetect, Device, Entry, NodeGres};
use super::layout::{Granted, LayoutError, pick};
use crate::environment::Environment;
use crate::gpu::{Card, GpuError, GpuRef, Inventory};
use crate::scheduler::numbering::within_cgroup;

/// The cards at `positions` in that list.
pub fn from_gres(
    gres: NodeGres,
    granted: &[Granted],
    positions: &[u32],
    environment: &Environment,
    node: &dyn Inventory,
) -> Result<Vec<GpuRef>, LayoutError> {
    // 23.02 added this variable, and 23.02.7 moved MIG instances to the end.
    let before_23_02 = !environment.has("SLURM_JOB_START_TIME");
    let ranking = match gres.autodetect {
        AutoDetect::OtherVendor => return Ok(Vec::new()),
        AutoDetect::Off => return name_devices(&gres.files(), positions),
        AutoDetect::Nvidia => Ranking::None,
        AutoDetect::Nvml if before_23_02 => Ranking::NvmlWithMigAmong,
        AutoDetect::Nvml => Ranking::Nvml,
    };
    // One AutoDetect line often serves a whole cluster, other vendors' nodes included.
    let is_other_vendors = |entry: &Entry| entry.device == Some(Device::OtherVendor);
    if (!gres.entries.is_empty() && gres.entries.iter().all(is_other_vendors))
        || !node.is_nvidia()?
    {
        return Ok(Vec::new());
    }

    // A slurmd built without NVML, as Debian's is, shrugs at AutoDetect and keeps gres.conf's
    // order. That shows in the variables, unless Flags choose them: only a GPU that was not
    // detected gets every vendor's.
    let may_be_undetected = gres.has_flags || environment.has("ROCR_VISIBLE_DEVICES");
    let files = Some(gres.files()).filter(|files| {
        may_be_undetected && !files.is_empty() && files.len() == gres.entries.len()
    });
    if let Some(minors) = node.identical_gpus()?.filter(|_| !node.is_confined())
        && is_whole_list(&gres.entries, minors.len())
        && !(files.is_some() && gres.has_flags)
    {
        let in_file_order = || minors.iter().map(|&minor| Device::Whole { minor }).collect();
        return match files.or_else(|| (ranking == Ranking::None).then(in_file_order)) {
            Some(devices) => name_devices(&devices, positions),
            None => pick(
                &Vec::from_iter((0..).map(GpuRef::Index).take(minors.len())),
                positions,
                "gres.conf",
            ),
        };
    }

    let survey = node.survey()?;
    if node.is_confined() || survey.iter().any(|card| card.as_ref().is_err_and(GpuError::is_denial))
    {
        return Ok(within_cgroup(&survey, positions.len())?);
    }
    if node.has_uncounted_gpu()? {
        return Err(LayoutError::Changed);
    }

    let cards: Option<Vec<&Card>> = survey.iter().map(|card| card.as_ref().ok()).collect();
    let Some(cards) = cards else {
        return match files {
            Some(_) if gres.has_flags => Err(LayoutError::Changed),
            Some(files) => name_devices(&files, positions),
            None => despite_lost_gpu(&survey, &gres.entries, ranking, positions),
        };
    };
    let detected = autodetect::list(&gres.entries, &cards, ranking).ok_or(LayoutError::Changed)?;
    let devices = match files {
        Some(files) if detected.is_complete && !gres.has_flags => {
            return name_devices(&files, positions);
        }
        Some(files) if files != detected.devices => return Err(LayoutError::TwoOrders),
        _ => detected.devices,
    };
    // Slurm names every MIG instance, so where it names any GPU the list can be checked.
    let disagrees = |gpu: &Granted| {
        let is_instance =
            matches!(devices.get(gpu.position as usize), Some(Device::MigInstance { .. }));
        is_instance != matches!(gpu.name, Some(GpuRef::MigInstance(_)))
    };
    if environment.has("CUDA_VISIBLE_DEVICES") && granted.iter().any(disagrees) {
        return Err(LayoutError::Changed);
    }
    name_devices(&devices, positions)
}

fn name_devices(devices: &[Device], positions: &[u32]) -> Result<Vec<GpuRef>, LayoutError> {
    let mut names = Vec::new();
    for (device, position) in pick(devices, positions, "gres.conf")?.into_iter().zip(positions) {
        match device {
            Device::Whole { minor } => names.push(GpuRef::Minor(minor)),
            Device::MigInstance { .. } => {
                names.push(GpuRef::MigInstance(format!("GPU {position}")))
            }
            Device::OtherVendor => {}
            Device::Unknown(files) => return Err(LayoutError::UnknownDevice(files)),
        }
    }
    Ok(names)
}

/// A lost GPU has no name or minor number to match, but keeps its index. That is enough if
/// slurmd's list is simply all of NVML's.
fn despite_lost_gpu(
    survey: &[Result<Card, GpuError>],
    entries: &[Entry],
    ranking: Ranking,
    positions: &[u32],
) -> Result<Vec<GpuRef>, LayoutError> {
    let has_mig = survey.iter().flatten().any(|card| !card.mig_instances.is_empty());
    if ranking == Ranking::None || has_mig || !is_whole_list(entries, survey.len()) {
        return Err(LayoutError::Changed);
    }
    Ok(positions.iter().copied().map(GpuRef::Index).collect())
}

/// Whether the configuration takes all of so many GPUs, and none in parts.
fn is_whole_list(entries: &[Entry], gpus: usize) -> bool {
    let is_mig_profile = |kind: &String| kind.contains("g.");
    let is_whole = |entry: &Entry| {
        matches!(entry.device, None | Some(Device::Whole { .. }))
            && !entry.kind.as_ref().is_some_and(is_mig_profile)
    };
    (entries.is_empty() || entries.len() == gpus) && entries.iter().all(is_whole)
}
