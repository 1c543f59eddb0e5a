//! From a scheduler's GPU numbers and ids to names that mean the same card everywhere.

use serde::Deserialize;

use super::SchedulerError;
use crate::gpu::{BadGpuName, GpuError, GpuFacts, GpuRef, Inventory, Problem, Vendor};

#[derive(Debug, thiserror::Error)]
pub enum NumberingError {
    #[error(transparent)]
    Gpu(#[from] GpuError),
    #[error(
        "NVML counts fewer GPUs than the node should have, so its indexes have shifted; check nvidia-smi"
    )]
    Shifted,
    #[error(
        "a device cgroup hides some GPUs and renumbers the rest; name them by PCI id, UUID or device file"
    )]
    Confined,
    #[error("the job's device cgroup shows {seen} of its {count} GPUs; check nvidia-smi")]
    TooFew { seen: usize, count: usize },
    #[error("a GPU that may be the job's does not answer: {0}")]
    Unanswering(Problem),
    #[error(
        "a bare number is not a certain name for an AMD GPU on this node, since ROCm and amd-smi may number the cards differently; name them by PCI id, UUID or render node"
    )]
    UncertainOnAmd,
}

impl NumberingError {
    /// Whether the hardware or the driver is the cause.
    pub fn is_fault(&self) -> bool {
        !matches!(self, Self::Confined | Self::UncertainOnAmd)
    }
}

impl From<NumberingError> for SchedulerError {
    fn from(error: NumberingError) -> Self {
        if error.is_fault() { Self::Fault(error.into()) } else { Self::UnknownGpus(error.into()) }
    }
}

/// What a scheduler's number for a GPU means.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Numbering {
    #[default]
    Nvml,
    Minor,
}

/// A list of GPUs, as an array or in one string.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of GPUs")]
pub enum WrittenList {
    Text(String),
    Index(u32),
    List(Vec<WrittenList>),
}

impl WrittenList {
    pub fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Index(index) => index.to_string(),
            Self::List(items) => Vec::from_iter(items.into_iter().map(Self::into_text)).join(","),
        }
    }
}

impl Numbering {
    pub fn name(self, number: u32) -> GpuRef {
        match self {
            Self::Nvml => GpuRef::Index(number),
            Self::Minor => GpuRef::Minor(number),
        }
    }

    /// Reads an id that a site chose for one GPU: `0`, `gpu0`, or any name of ours.
    pub fn read(self, id: &str) -> Result<GpuRef, BadGpuName> {
        let lower = id.to_ascii_lowercase();
        if let Ok(number) = lower.strip_prefix("gpu").unwrap_or(&lower).parse() {
            return Ok(self.name(number));
        }
        match &GpuRef::parse_list(id)?[..] {
            [name] if *name != GpuRef::All => Ok(name.clone()),
            _ => Err(BadGpuName::Unknown(id.to_owned())),
        }
    }
}

/// Returns the job's GPUs, unless an NVML index among them may have changed its meaning.
/// Indexes shift when a cgroup hides a GPU, or when a GPU drops out of NVML's count.
pub fn check_indexes(
    mut names: Vec<GpuRef>,
    inventory: &Inventory,
) -> Result<Vec<GpuRef>, NumberingError> {
    if inventory.vendor() == Vendor::Amd {
        return check_on_amd(names, inventory);
    }
    if !names.iter().any(|name| matches!(name, GpuRef::Index(_))) {
        return Ok(names);
    }
    if inventory.is_confined() {
        names.sort();
        names.dedup();
        return within_cgroup(&GpuFacts::identify_all(inventory)?, names.len());
    }
    if inventory.uncounted()? > 0 { Err(NumberingError::Shifted) } else { Ok(names) }
}

/// Whether the name is a bare number, or one of NVIDIA's device files.
pub fn is_number(name: &GpuRef) -> bool {
    matches!(name, GpuRef::Index(_))
        || matches!(*name, GpuRef::Minor(minor) if Vendor::of_minor(minor) == Vendor::Nvidia)
}

/// A job may pass its numbers to ROCm or to amd-smi, so a number is certain only if both agree on it.
fn check_on_amd(names: Vec<GpuRef>, inventory: &Inventory) -> Result<Vec<GpuRef>, NumberingError> {
    if !names.iter().any(is_number) {
        return Ok(names);
    }
    let (nodes, is_whole) = (inventory.render_nodes(), inventory.uncounted()? == 0);
    let is_certain = |name: &GpuRef| match *name {
        GpuRef::Index(index) => {
            nodes.by_pci.get(index as usize) == nodes.by_runtime.get(index as usize)
        }
        _ => !is_number(name),
    };
    let are_certain = is_whole && !inventory.is_confined() && names.iter().all(is_certain);
    if are_certain { Ok(names) } else { Err(NumberingError::UncertainOnAmd) }
}

/// Inside the job's device cgroup NVML shows the job's GPUs, and any that the scheduler does not
/// manage. If NVML shows just as many GPUs as the job has, those GPUs are the job's.
pub fn within_cgroup(cards: &[GpuFacts], count: usize) -> Result<Vec<GpuRef>, NumberingError> {
    let (whole, split): (Vec<_>, Vec<_>) =
        reachable(cards)?.into_iter().partition(|card| !card.is_in_mig_mode());
    let cards = match whole.len() {
        seen if seen == count => whole,
        0 if !split.is_empty() => split,
        seen if seen < count && split.is_empty() => {
            return Err(NumberingError::TooFew { seen, count });
        }
        _ => return Err(NumberingError::Confined),
    };
    cards.iter().map(|card| card.minor.map(GpuRef::Minor).ok_or(NumberingError::Confined)).collect()
}

/// The cards that this process's device cgroup lets it open.
pub fn reachable(cards: &[GpuFacts]) -> Result<Vec<&GpuFacts>, NumberingError> {
    let allowed: Vec<&GpuFacts> = cards.iter().filter(|card| !card.is_denied()).collect();
    match allowed.iter().find_map(|card| card.problem.clone()) {
        Some(problem) => Err(NumberingError::Unanswering(problem)),
        None => Ok(allowed),
    }
}
