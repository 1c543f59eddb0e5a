//! From Slurm's GPU numbers to cards.
//!
//! A number in `SLURM_JOB_GPUS` is a position in slurmd's list of GPUs, which need be neither an
//! NVML index nor a minor number. Wherever the list is in doubt, the answer is an error.

use std::path::Path;

use super::autodetect;
use super::conf_file::{ConfError, Reader};
use super::devices::Lookup;
use super::gres::{self, Declared, Described};
use crate::config::GpuOrder;
use crate::environment::Environment;
use crate::gpu::{GpuError, GpuRef, Inventory};
use crate::scheduler::numbering::{NumberingError, check_indexes};
use crate::scheduler::{Claim, Gpus};
use crate::text;

/// Every variable of a hook that has a say in which cards are the job's.
pub const VARIABLES: [&str; 9] = [
    "SLURM_CONF",
    "SLURM_CLUSTER_NAME",
    "SLURMD_NODENAME",
    "SLURM_JOB_GPUS",
    "SLURM_JOB_START_TIME",
    "SLURM_JOB_SLUID",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
    "ROCR_VISIBLE_DEVICES",
];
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
    #[error(
        "the GPUs that answer are not those that Slurm was configured with: there are {found} of \
         {counted}; check nvidia-smi"
    )]
    TooFew { found: usize, counted: usize },
    #[error(
        "gres.conf has several types of GPU, and slurm.conf has no Gres= for this node that orders \
         them; {REMEDY}"
    )]
    NoTypeOrder,
    #[error(
        "AutoDetect=full numbers these cards differently with NVML and without, and nothing shows \
         which slurmd used; write AutoDetect=nvml or nvidia, or {REMEDY}"
    )]
    TwoPlugins,
    #[error(transparent)]
    Numbering(#[from] NumberingError),
    #[error(
        "gres.conf's order differs from AutoDetect's, and nothing shows which slurmd follows; {REMEDY}"
    )]
    TwoOrders,
}

impl LayoutError {
    /// Whether the cause is trouble in the hardware or the driver.
    pub fn is_fault(&self) -> bool {
        match self {
            Self::Gpu(_) | Self::TooFew { .. } => true,
            Self::Numbering(error) => error.is_fault(),
            _ => false,
        }
    }
}

/// One of the job's GPUs, as the environment has it.
pub struct Granted {
    pub position: u32,
    /// Slurm knows the UUIDs of MIG instances, and from 25.11 those of detected GPUs.
    pub name: Option<GpuRef>,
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
    // So they do if a file that might say so cannot be read: a takeover would harm a live job.
    let shared = declared.as_ref().map_or_else(may_hide_shards, |declared| declared.shares)
        || described.as_ref().map_or_else(may_hide_shards, |described| described.shares)
        || environment.has("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");

    // Of a job with GPUs of several types, the hooks are told only the last type's.
    let has_types = declared.as_ref().is_ok_and(Declared::has_types)
        || described.as_ref().is_ok_and(Described::has_types);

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
                let declared = declared?;
                let described = match described {
                    Err(error) if is_dynamic_node(&error, &declared, environment, node)? => {
                        Described::detecting_all()
                    }
                    described => described?,
                };
                let gres = gres::merge(&declared, &described);
                let (granted, positions) = (&granted[..], &positions[..]);
                Lookup { gres, granted, positions, is_shared: shared, environment, node }.cards()?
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
    // The job's cgroup may have shown the other types too.
    let is_partial = has_types && gpus.len() <= granted.len();
    let partial_view = is_partial.then(|| granted.iter().map(|gpu| gpu.position).collect());
    let listed_cards = if let GpuOrder::Listed(list) = order { Some(list.len()) } else { None };
    let gpus = Gpus::named(gpus);
    Ok(Claim { gpus, numbers, shared, partial_view, listed_cards, ..Claim::default() })
}

/// A dynamic node of 26.05 needs no gres.conf, and detects its GPUs. Its own `Gres=` may leave some
/// cards out by type, so they must all be of one model.
fn is_dynamic_node(
    gres_conf_error: &LayoutError,
    declared: &Declared,
    environment: &Environment,
    node: &dyn Inventory,
) -> Result<bool, GpuError> {
    let has_no_files = matches!(gres_conf_error, LayoutError::Conf(_))
        && !may_hide_shards(gres_conf_error)
        && declared.count() == 0;
    Ok(has_no_files
        && environment.has("SLURM_JOB_SLUID")
        && node.is_nvidia()?
        && node.identical_gpus()?.is_some())
}

fn may_hide_shards(error: &LayoutError) -> bool {
    match error {
        LayoutError::Unset(_) => false,
        LayoutError::Conf(ConfError::Unreadable { path, .. }) => {
            path.exists() || !path.ends_with("gres.conf")
        }
        _ => true,
    }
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

pub fn pick<T: Clone>(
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
    let has_index = names.iter().any(|name| matches!(name, GpuRef::Index(_)));
    if has_index && node.gpu_count()? < expected {
        let found = autodetect::count_units(&node.survey()?);
        if found < expected {
            return Err(LayoutError::TooFew { found, counted: expected });
        }
    }
    Ok(names)
}
