//! From Slurm's GPU numbers to cards.
//!
//! A number in `SLURM_JOB_GPUS` is a position in slurmd's list of GPUs, which need be neither an
//! NVML index nor a minor number. Wherever the list is in doubt, the answer is an error.

use std::path::Path;

use super::autodetect::{self, Ranking};
use super::conf_file::{ConfError, Reader};
use super::gres::{self, AutoDetect, Declared, Described, Device, Entry, NodeGres};
use crate::config::GpuOrder;
use crate::environment::Environment;
use crate::gpu::{Card, GpuError, GpuRef, Inventory};
use crate::scheduler::numbering::{NumberingError, check_indexes, within_cgroup};
use crate::scheduler::{Claim, Gpus};
use crate::text;

const REMEDY: &str = "list the cards by PCI id or UUID in slurm.gpu_order";

#[derive(Debug, thiserror::Error)]
pub enum LayoutError {
    #[error("{0} is not set")]
    Unset(&'static str),
    #[error("SLURM_JOB_GPUS={} is not a list of numbers", text::quoted(.0))]
    NotNumbers(String),
    #[error(transparent)]
    Conf(#[from] ConfError),
    #[error(transparent)]
    Gpu(#[from] GpuError),
    #[error("Slurm gave it GPU {position}, but {list} gives this node only {known}")]
    Beyond { position: u32, list: &'static str, known: usize },
    #[error("gres.conf names {}, which is no /dev/nvidiaN; {REMEDY}", text::quoted(.0))]
    UnknownDevice(String),
    #[error(
        "the GPUs that answer are not those that Slurm was configured with; check nvidia-smi, \
         and restart slurmd if they have changed, or {REMEDY}"
    )]
    Changed,
    #[error(transparent)]
    Numbering(#[from] NumberingError),
    #[error(
        "gres.conf's order differs from AutoDetect's, and nothing shows which slurmd follows; {REMEDY}"
    )]
    TwoOrders,
}

/// One of the job's GPUs, as the environment has it.
struct Granted {
    position: u32,
    /// Slurm knows the UUIDs of MIG instances, and from 25.11 those of detected GPUs.
    name: Option<GpuRef>,
}

/// All of the claim but the requests.
pub fn claim(
    environment: &Environment,
    order: &GpuOrder,
    node: &dyn Inventory,
) -> Result<Claim, LayoutError> {
    let granted = granted(environment)?;
    // With UUIDs or a site's own order, the files only say whether GPUs are shared.
    let declared =
        read(environment, |reader, path, name| match Declared::read(reader, path, name) {
            Err(ConfError::Unreadable { .. }) if !path.exists() => Ok(Declared::default()),
            declared => declared,
        });
    let described = read(environment, |reader, _, name| Described::read(reader, name));
    // Nothing marks a shard job, and the controller may put shards on other GPUs than gres.conf
    // names. So on a node that has any, every job's GPUs count as shared.
    let shared = declared.as_ref().is_ok_and(|declared| declared.shares)
        || described.as_ref().is_ok_and(|described| described.shares)
        || environment.has("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");

    // Of a job with GPUs of several types, the hooks are told only the last type's.
    let has_types = declared.as_ref().is_ok_and(Declared::has_types)
        || described.as_ref().is_ok_and(Described::has_types);
    let partial_view = has_types.then(|| granted.iter().map(|gpu| gpu.position).collect());

    let mut gpus: Vec<GpuRef> = granted.iter().filter_map(|gpu| gpu.name.clone()).collect();
    let unnamed = granted.iter().filter(|gpu| gpu.name.is_none());
    let positions: Vec<u32> = unnamed.map(|gpu| gpu.position).collect();
    if !positions.is_empty() {
        let expected = declared.as_ref().map_or(0, Declared::count);
        gpus.extend(match order {
            GpuOrder::Numbered(numbering) => by_index(
                positions.iter().map(|number| numbering.name(*number)).collect(),
                expected,
                node,
            )?,
            GpuOrder::Listed(list) => {
                by_index(pick(list, &positions, "slurm.gpu_order")?, expected, node)?
            }
            GpuOrder::Auto => {
                let gres = gres::merge(&declared?, &described?);
                from_gres(gres, &granted, &positions, environment, node)?
            }
        });
    }
    // A cgroup may leave only the set of the job's GPUs known, and not which has which number.
    let named = granted.iter().filter(|gpu| gpu.name.is_some()).map(|gpu| gpu.position);
    let numbers = match gpus.len() == granted.len() && (positions.len() < 2 || !node.is_confined())
    {
        true => gpus.iter().cloned().zip(named.chain(positions)).collect(),
        false => Vec::new(),
    };
    Ok(Claim { gpus: Gpus::named(gpus), numbers, shared, partial_view, ..Claim::default() })
}

fn granted(environment: &Environment) -> Result<Vec<Granted>, LayoutError> {
    let numbers = environment.text("SLURM_JOB_GPUS").unwrap_or_default();
    let positions: Result<Vec<u32>, _> = text::split_list(&numbers).map(str::parse).collect();
    let positions = positions.map_err(|_| LayoutError::NotNumbers(numbers.clone()))?;

    // The two lists run in step. A number here adds nothing, and may be a renumbered one.
    let visible = environment.text("CUDA_VISIBLE_DEVICES").unwrap_or_default();
    let names = GpuRef::parse_list(&visible).ok().filter(|names| names.len() == positions.len());
    let mut names = names.into_iter().flatten();
    let is_uuid = |name: &GpuRef| matches!(name, GpuRef::Uuid(_) | GpuRef::MigInstance(_));
    Ok(positions
        .into_iter()
        .map(|position| Granted { position, name: names.next().filter(is_uuid) })
        .collect())
}

fn read<T>(
    environment: &Environment,
    read: impl FnOnce(&Reader, &Path, &str) -> Result<T, ConfError>,
) -> Result<T, LayoutError> {
    let slurm_conf = environment.path("SLURM_CONF").ok_or(LayoutError::Unset("SLURM_CONF"))?;
    let node = environment.text("SLURMD_NODENAME").ok_or(LayoutError::Unset("SLURMD_NODENAME"))?;
    let folder = slurm_conf.parent().unwrap_or(Path::new("/"));
    let cluster = environment.text("SLURM_CLUSTER_NAME").unwrap_or_default();
    Ok(read(&Reader { folder, cluster }, &slurm_conf, &node)?)
}

fn pick<T: Clone>(
    items: &[T],
    positions: &[u32],
    list: &'static str,
) -> Result<Vec<T>, LayoutError> {
    let at = |&position: &u32| {
        let item = items.get(position as usize).cloned();
        item.ok_or(LayoutError::Beyond { position, list, known: items.len() })
    };
    positions.iter().map(at).collect()
}

/// slurm.conf's count is one more way to see that NVML's indexes have shifted.
fn by_index(
    names: Vec<GpuRef>,
    expected: usize,
    node: &dyn Inventory,
) -> Result<Vec<GpuRef>, LayoutError> {
    let names = check_indexes(names, node)?;
    if expected > 0 && names.iter().any(|name| matches!(name, GpuRef::Index(_))) {
        let units = |card: &Result<Card, _>| {
            card.as_ref().map_or(1, |card| card.mig_instances.len().max(1))
        };
        if node.survey()?.iter().map(units).sum::<usize>() < expected {
            return Err(LayoutError::Changed);
        }
    }
    Ok(names)
}

fn from_gres(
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

    let survey = node.survey()?;
    if node.is_confined() || survey.iter().any(|card| card.as_ref().is_err_and(GpuError::is_denial))
    {
        return Ok(within_cgroup(&survey, positions.len())?);
    }
    if node.has_uncounted_gpu()? {
        return Err(LayoutError::Changed);
    }

    // A slurmd built without NVML, as Debian's is, shrugs at AutoDetect and keeps gres.conf's
    // order. That shows in the variables, unless Flags choose them: only a GPU that was not
    // detected gets every vendor's.
    let may_be_undetected = gres.has_flags || environment.has("ROCR_VISIBLE_DEVICES");
    let files = Some(gres.files()).filter(|files| {
        may_be_undetected && !files.is_empty() && files.len() == gres.entries.len()
    });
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
    let is_mig_profile = |kind: &String| kind.contains("g.");
    let has_mig = survey.iter().flatten().any(|card| !card.mig_instances.is_empty())
        || entries.iter().filter_map(|entry| entry.kind.as_ref()).any(is_mig_profile);
    let has_all = entries.is_empty() || entries.len() == survey.len();
    if ranking == Ranking::None || has_mig || !has_all {
        return Err(LayoutError::Changed);
    }
    Ok(positions.iter().copied().map(GpuRef::Index).collect())
}
