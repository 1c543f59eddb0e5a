//! slurmd's list of GPUs, from gres.conf and from what AutoDetect would have found.

use super::autodetect::{self, Ranking};
use super::few_cards;
use super::gres::{AutoDetect, Device, Entry, NodeGres, is_mig_profile};
use super::layout_error::LayoutError;
use crate::gpu::{GpuError, GpuFacts, GpuRef, Inventory, MigInstance};
use crate::os::environment::Environment;
use crate::scheduler::numbering::{reachable, within_cgroup};

/// Under WSL one file stands for every GPU.
const WSL_DEVICE: &str = "/dev/dxg";

/// One of the job's GPUs, as Slurm has named it.
pub struct Granted {
    pub position: u32,
    /// Slurm knows the UUIDs of MIG instances, and from 25.11 those of detected GPUs.
    pub name: Option<GpuRef>,
    /// The controller names the other GPUs, and gives no UUIDs.
    pub is_in_environment: bool,
}

/// A search for the cards at `positions` in slurmd's list.
pub struct Lookup<'a> {
    pub gres: NodeGres,
    pub granted: &'a [Granted],
    /// The positions of the granted GPUs that came without a UUID.
    pub positions: &'a [u32],
    /// The node has shards. A shard comes without a UUID, even on a MIG instance.
    pub is_shared: bool,
    pub environment: &'a Environment,
    pub inventory: &'a Inventory,
}

impl Lookup<'_> {
    pub fn cards(&self) -> Result<Vec<GpuRef>, LayoutError> {
        let (entries, inventory) = (&self.gres.entries, self.inventory);
        let is_other_vendors = |entry: &Entry| matches!(entry.device, Some(Device::OtherVendor(_)));
        // One AutoDetect line often serves a whole cluster, other vendors' nodes included.
        if !entries.is_empty() && entries.iter().all(is_other_vendors) {
            return Ok(Vec::new());
        }
        if self.gres.files() == [Device::Unknown(WSL_DEVICE.to_owned())]
            && inventory.has_gpus()?
            && inventory.count()? == 1
        {
            return pick(&[GpuRef::Index(0)], self.positions, "gres.conf");
        }
        // Slurm 23.02 added the start time, and 23.02.7 moved MIG instances to the end.
        let has_mig_last = self.environment.has("SLURM_JOB_START_TIME");
        let by_nvml = if has_mig_last { Ranking::Nvml } else { Ranking::NvmlWithMigAmong };
        let cards = match self.gres.autodetect {
            AutoDetect::Rsmi | AutoDetect::OtherVendor => Ok(Vec::new()),
            AutoDetect::Off => return self.in_files(&self.gres.files()),
            _ if !inventory.has_gpus()? => Ok(Vec::new()),
            AutoDetect::Nvidia => self.detected(Ranking::None),
            AutoDetect::Nvml => self.detected(by_nvml),
            AutoDetect::Full => self.detected_either_way(by_nvml),
        };
        match cards {
            // With no count in the files, the job's own number shows how many slurmd found.
            Err(LayoutError::Beyond { position, known, .. }) if entries.is_empty() => {
                Err(LayoutError::TooFew { found: known, counted: position as usize + 1 })
            }
            cards => cards,
        }
    }

    /// The cards of a slurmd that goes by the files in gres.conf.
    fn in_files(&self, files: &[Device]) -> Result<Vec<GpuRef>, LayoutError> {
        if self.gres.lacks_type_order {
            return Err(LayoutError::NoTypeOrder);
        }
        name_devices(files, self.positions)
    }

    /// Nothing shows which plugin `AutoDetect=full` has used, so both plugins must agree.
    fn detected_either_way(&self, by_nvml: Ranking) -> Result<Vec<GpuRef>, LayoutError> {
        let with_nvml = self.detected(by_nvml)?;
        let without = match self.detected(Ranking::None) {
            // The configuration has MIG instances, which only NVML can have found.
            Err(LayoutError::Changed) => return Ok(with_nvml),
            cards => cards?,
        };
        let by_minor = |name: &GpuRef| match name {
            GpuRef::Index(index) => Ok(self.inventory.at(*index)?.minor.map(GpuRef::Minor)),
            name => Ok(Some(name.clone())),
        };
        let cards: Result<Option<Vec<GpuRef>>, GpuError> = with_nvml.iter().map(by_minor).collect();
        cards?.filter(|cards| *cards == without).ok_or(LayoutError::TwoPlugins)
    }

    fn detected(&self, ranking: Ranking) -> Result<Vec<GpuRef>, LayoutError> {
        let (entries, positions, inventory) = (&self.gres.entries, self.positions, self.inventory);
        // A slurmd built without NVML, as Debian's is, ignores AutoDetect and keeps gres.conf's
        // order. Only such a slurmd sets every vendor's variable. That sign is missing where Flags
        // choose the variables, and for a job of Slurm's own `mps`.
        let has_no_sign =
            self.gres.has_flags || self.environment.has("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
        let may_be_undetected = has_no_sign || self.environment.has("ROCR_VISIBLE_DEVICES");
        let files = Some(self.gres.files())
            .filter(|files| may_be_undetected && !files.is_empty() && files.len() == entries.len());

        if let Some(minors) = inventory.identical_gpus()?.filter(|_| !inventory.is_confined())
            && is_whole_list(entries, minors.len())
            && !(files.is_some() && has_no_sign)
        {
            let by_file = Vec::from_iter(minors.iter().map(|&minor| Device::Whole { minor }));
            let by_index = Vec::from_iter((0..).map(GpuRef::Index).take(minors.len()));
            return match files {
                Some(files) => self.in_files(&files),
                None if ranking == Ranking::None => name_devices(&by_file, positions),
                None => pick(&by_index, positions, "gres.conf"),
            };
        }

        let facts = few_cards::describe(entries, positions, ranking, inventory)
            .map_or_else(|| GpuFacts::identify_all(inventory), Ok)?;
        if inventory.is_confined() || facts.iter().any(GpuFacts::is_denied) {
            return self.inside_cgroup(&facts);
        }
        let (found, in_kernel) = (facts.len(), inventory.gpus_in_kernel());
        if found < in_kernel {
            return Err(LayoutError::TooFew { found, counted: in_kernel });
        }
        let cards = match (reachable(&facts), files.as_ref().filter(|_| !has_no_sign)) {
            (Ok(cards), _) => cards,
            (Err(_), Some(files)) => return self.in_files(files),
            (Err(_), None) if files.is_none() && keeps_indexes(&facts, entries, ranking) => {
                return Ok(positions.iter().copied().map(GpuRef::Index).collect());
            }
            (Err(lost), None) => return Err(lost.into()),
        };
        let Some(detected) = autodetect::list(entries, &cards, ranking) else {
            let (found, counted) = (autodetect::count_units(&facts), entries.len());
            let too_few = LayoutError::TooFew { found, counted };
            return Err(if found < counted { too_few } else { LayoutError::Changed });
        };
        let names = name_devices(&detected.devices, positions)?;
        match files.map(|files| self.in_files(&files)).transpose()? {
            Some(in_files) if detected.is_complete && !has_no_sign => Ok(in_files),
            Some(in_files) if in_files.iter().map(without_instance).ne(names.iter().cloned()) => {
                Err(LayoutError::TwoOrders)
            }
            _ if self.contradicts_slurms_names(&detected.devices) => Err(LayoutError::Changed),
            _ => Ok(names),
        }
    }

    fn inside_cgroup(&self, facts: &[GpuFacts]) -> Result<Vec<GpuRef>, LayoutError> {
        let (entries, has_denial) = (&self.gres.entries, facts.iter().any(GpuFacts::is_denied));
        // A hook hears of only one type of the job's GPUs. But if Slurm manages every card of the
        // node, every card that the cgroup lets through is the job's.
        let on_node = self.inventory.gpus_in_kernel().max(if has_denial { facts.len() } else { 0 });
        let is_all_managed =
            on_node > 0 && on_node == entries.len() && is_whole_list(entries, on_node);
        let count = match self.gres.has_types && is_all_managed {
            true => reachable(facts)?.len().max(self.positions.len()),
            false => self.positions.len(),
        };
        Ok(within_cgroup(facts, count)?)
    }

    /// Slurm gives the UUID of each MIG instance, so the UUIDs show whether the list is right.
    fn contradicts_slurms_names(&self, devices: &[Device]) -> bool {
        let contradicts = |gpu: &Granted| {
            let is_instance =
                matches!(devices.get(gpu.position as usize), Some(Device::MigInstance { .. }));
            let is_shard = self.is_shared && gpu.name.is_none();
            let has_instances_uuid = matches!(gpu.name, Some(GpuRef::MigInstance(_)));
            gpu.is_in_environment && !is_shard && is_instance != has_instances_uuid
        };
        self.environment.has("CUDA_VISIBLE_DEVICES") && self.granted.iter().any(contradicts)
    }
}

/// Detection shows only the card that a MIG instance is on.
fn without_instance(name: &GpuRef) -> GpuRef {
    match name.clone() {
        GpuRef::MigInstance(it) => GpuRef::MigInstance(MigInstance { gpu_instance: None, ..it }),
        name => name,
    }
}

fn name_devices(devices: &[Device], positions: &[u32]) -> Result<Vec<GpuRef>, LayoutError> {
    let name = |(device, position)| match device {
        Device::Whole { minor } => Some(Ok(GpuRef::Minor(minor))),
        Device::MigInstance { parent: parent_minor, gpu_instance } => {
            let name = format!("GPU {position}");
            Some(Ok(GpuRef::MigInstance(MigInstance { name, parent_minor, gpu_instance })))
        }
        Device::OtherVendor(_) => None,
        Device::Unknown(files) => Some(Err(LayoutError::UnknownDevice(files))),
    };
    pick(devices, positions, "gres.conf")?.into_iter().zip(positions).filter_map(name).collect()
}

/// A lost GPU has no name or minor number to match, but keeps its index. The index is enough if
/// slurmd's list is the same as NVML's.
fn keeps_indexes(facts: &[GpuFacts], entries: &[Entry], ranking: Ranking) -> bool {
    let has_mig = facts.iter().any(GpuFacts::is_in_mig_mode);
    ranking != Ranking::None && !has_mig && is_whole_list(entries, facts.len())
}

/// Whether the configuration uses every one of the node's GPUs, and splits none.
fn is_whole_list(entries: &[Entry], gpus: usize) -> bool {
    let is_whole = |entry: &Entry| {
        matches!(entry.device, None | Some(Device::Whole { .. }))
            && !entry.kind.as_deref().is_some_and(is_mig_profile)
    };
    (entries.is_empty() || entries.len() == gpus) && entries.iter().all(is_whole)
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
