//! Turns Slurm's GPU numbers into cards.
//!
//! A number in `SLURM_JOB_GPUS` is a position in slurmd's list of GPUs, which need be neither an
//! NVML index nor a minor number. Wherever the list is in doubt, the answer is an error.

use std::path::Path;

use super::conf_file::{ConfError, Reader};
use super::devices::{Granted, Lookup, pick};
use super::gres::{self, Declared, Described};
use super::inspect::SlurmConf;
use super::layout_error::LayoutError;
use super::{GpuOrder, amd, autodetect, few_cards};
use crate::gpu::{GpuError, GpuFacts, GpuRef, Inventory, Vendor};
use crate::os::environment::Environment;
use crate::os::text;
use crate::scheduler::numbering::{check_indexes, is_number};
use crate::scheduler::{Allocation, Gpus};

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

/// A prolog that is not running, for working out which cards the prolog would find.
pub struct ImaginedProlog<'a> {
    pub conf: &'a SlurmConf,
    pub node: &'a str,
    /// The start time and the SLUID matter only as signs of Slurm's release.
    pub has_start_time: bool,
    pub has_sluid: bool,
    /// A slurmd that detects no GPUs sets every vendor's variable.
    pub detects: bool,
    pub order: &'a GpuOrder,
    pub inventory: &'a Inventory,
}

impl ImaginedProlog<'_> {
    pub fn allocation(&self, numbers: &[u32]) -> Result<Allocation, LayoutError> {
        let numbers = Vec::from_iter(numbers.iter().map(u32::to_string)).join(",");
        let set_if = |is_set| if is_set { "set" } else { "" }.into();
        let of_other_vendor = match self.inventory.vendor() {
            Vendor::Nvidia => Vendor::Amd,
            Vendor::Amd => Vendor::Nvidia,
        };
        let environment = Environment::imagined([
            ("SLURM_CONF", self.conf.path.clone().into()),
            ("SLURM_CLUSTER_NAME", self.conf.get("ClusterName").unwrap_or_default().into()),
            ("SLURMD_NODENAME", self.node.into()),
            ("SLURM_JOB_GPUS", numbers.into()),
            ("SLURM_JOB_START_TIME", set_if(self.has_start_time)),
            ("SLURM_JOB_SLUID", set_if(self.has_sluid)),
            (of_other_vendor.visible_variable(), set_if(!self.detects)),
        ]);
        allocation(&environment, self.order, self.inventory)
    }
}

/// Returns the job's allocation without its requests.
pub fn allocation(
    environment: &Environment,
    order: &GpuOrder,
    inventory: &Inventory,
) -> Result<Allocation, LayoutError> {
    look_up(granted(environment)?, environment, order, inventory)
}

/// Returns the allocation of a job with the GPUs `numbers`, of which the environment names only some.
///
/// Every whole GPU is looked up by its number, even one that came with a UUID. A device cgroup shows
/// the job's whole GPUs only all together.
pub fn allocation_of(
    numbers: &[u32],
    environment: &Environment,
    order: &GpuOrder,
    inventory: &Inventory,
) -> Result<Allocation, LayoutError> {
    let told = granted(environment)?;
    let grant = |&position: &u32| {
        let own = told.iter().find(|gpu| gpu.position == position);
        let name = own.and_then(|gpu| gpu.name.clone());
        let name = name.filter(|name| matches!(name, GpuRef::MigInstance(_)));
        Granted { position, name, is_in_environment: own.is_some() }
    };
    look_up(numbers.iter().map(grant).collect(), environment, order, inventory)
}

fn look_up(
    granted: Vec<Granted>,
    environment: &Environment,
    order: &GpuOrder,
    inventory: &Inventory,
) -> Result<Allocation, LayoutError> {
    let order = order_on(order, inventory.vendor());
    // With UUIDs or a site's own order, the files only say whether GPUs are shared.
    let declared =
        read(environment, |reader, path, name| match Declared::read(reader, path, name) {
            Err(ConfError::Unreadable { .. }) if !path.exists() => Ok(Declared::default()),
            declared => declared,
        });
    let described = read(environment, |reader, _, name| Described::read(reader, name));
    // Slurm does not tell a prolog whether a job has a shard or a whole GPU, and may put shards on
    // other GPUs than gres.conf names. So on a node with shards, every job may share. An unreadable
    // file counts as one with shards, because a takeover would harm a live job.
    let shared = declared.as_ref().map_or_else(may_hide_shards, |declared| declared.shares)
        || described.as_ref().map_or_else(may_hide_shards, |described| described.shares)
        || environment.has("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");

    // If a job has GPUs of several types, Slurm tells the hooks only of the last type.
    let has_types = declared.as_ref().is_ok_and(Declared::has_types)
        || described.as_ref().is_ok_and(Described::has_types);

    let mut gpus: Vec<GpuRef> = granted.iter().filter_map(|gpu| gpu.name.clone()).collect();
    let unnamed = granted.iter().filter(|gpu| gpu.name.is_none());
    let positions: Vec<u32> = unnamed.map(|gpu| gpu.position).collect();
    if !positions.is_empty() {
        let expected = declared.as_ref().map_or(0, Declared::count);
        gpus.extend(match order {
            GpuOrder::Numbered(numbering) => {
                let names = positions.iter().map(|number| numbering.name(*number));
                by_index(names.collect(), expected, inventory)?
            }
            GpuOrder::Listed(list) => {
                by_index(pick(list, &positions, "slurm.gpu_order")?, expected, inventory)?
            }
            GpuOrder::Auto => {
                let declared = declared?;
                let described = match described {
                    Err(error) if is_dynamic_node(&error, &declared, environment, inventory)? => {
                        Described::detecting_all()
                    }
                    described => described?,
                };
                let gres = gres::merge(&declared, &described);
                let (granted, positions) = (&granted[..], &positions[..]);
                let lookup =
                    Lookup { gres, granted, positions, is_shared: shared, environment, inventory };
                match inventory.vendor() {
                    Vendor::Nvidia => lookup.cards()?,
                    Vendor::Amd => amd::cards(&lookup)?,
                }
            }
        });
    }
    // Inside a cgroup, the job's GPUs may be known while their numbers are not.
    let named = granted.iter().filter(|gpu| gpu.name.is_some()).map(|gpu| gpu.position);
    let is_in_order =
        gpus.len() == granted.len() && (positions.len() < 2 || !inventory.is_confined());
    let numbers =
        gpus.iter().cloned().zip(named.chain(positions)).filter(|_| is_in_order).collect();
    // The job's cgroup may have shown the other types too.
    let is_partial = has_types && gpus.len() <= granted.len();
    let partial_view = is_partial.then(|| granted.iter().map(|gpu| gpu.position).collect());
    let listed_cards = if let GpuOrder::Listed(list) = order { Some(list.len()) } else { None };
    let gpus = Gpus::named(gpus);
    Ok(Allocation { gpus, numbers, shared, partial_view, listed_cards, ..Allocation::default() })
}

/// One configuration often serves a whole cluster, and an order by numbers is meant for NVIDIA's nodes.
pub fn order_on(order: &GpuOrder, vendor: Vendor) -> &GpuOrder {
    match (vendor, order) {
        (Vendor::Amd, GpuOrder::Numbered(_)) => &GpuOrder::Auto,
        (Vendor::Amd, GpuOrder::Listed(list)) if list.iter().any(is_number) => &GpuOrder::Auto,
        _ => order,
    }
}

/// A dynamic node of 26.05 needs no gres.conf, and detects its GPUs. The node's own `Gres=` may
/// leave some cards out by type, so all cards must be of one model.
fn is_dynamic_node(
    gres_conf_error: &LayoutError,
    declared: &Declared,
    environment: &Environment,
    inventory: &Inventory,
) -> Result<bool, GpuError> {
    Ok(matches!(gres_conf_error, LayoutError::Conf(_))
        && !may_hide_shards(gres_conf_error)
        && declared.count() == 0
        && environment.has("SLURM_JOB_SLUID")
        && inventory.has_gpus()?
        && inventory.identical_gpus()?.is_some())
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

    // The two lists run in step. Only a UUID helps here, since a cgroup may change the numbers.
    let visible = environment.text("CUDA_VISIBLE_DEVICES").unwrap_or_default();
    let names = GpuRef::parse_list(&visible).ok().filter(|names| names.len() == positions.len());
    let mut names = names.into_iter().flatten();
    let is_uuid = |name: &GpuRef| matches!(name, GpuRef::Uuid(_) | GpuRef::MigInstance(_));
    let grant = |position| Granted {
        position,
        name: names.next().filter(is_uuid),
        is_in_environment: true,
    };
    Ok(positions.into_iter().map(grant).collect())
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

/// slurm.conf's count is one more way to see that NVML's indexes have shifted.
fn by_index(
    names: Vec<GpuRef>,
    expected: usize,
    inventory: &Inventory,
) -> Result<Vec<GpuRef>, LayoutError> {
    let names = check_indexes(names, inventory)?;
    let has_index = names.iter().any(|name| matches!(name, GpuRef::Index(_)));
    if has_index
        && (inventory.count()? as usize) < expected
        && few_cards::count_units(inventory) < Some(expected)
    {
        let found = autodetect::count_units(&GpuFacts::identify_all(inventory)?);
        if found < expected {
            return Err(LayoutError::TooFew { found, counted: expected });
        }
    }
    Ok(names)
}
