//! Asks the driver what the node's GPUs are.

use serde::{Deserialize, Serialize};

use super::names;
use crate::gpu::{GpuError, GpuRef, GpuUuid, Inventory, Machine};
use crate::parallel;
use crate::site::Site;
use crate::worker::{Sender, WorkerError};

const GIB: u64 = 1 << 30;

/// What the card or its driver does not report is `None`.
#[derive(Serialize, Deserialize)]
pub struct GpuFacts {
    pub uuid: GpuUuid,
    pub minor: Option<u32>,
    /// As the driver gives it, so not safe to print.
    pub name: String,
    /// Rounded up, since the driver keeps a little back.
    pub memory_gib: Option<u64>,
    pub compute_capability: Option<(u32, u32)>,
    /// In MIG mode, its instances' profiles.
    pub mig: Option<Vec<String>>,
    pub takes_modes: bool,
}

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Trouble {
    #[error("{0}")]
    Fault(String),
    #[error("a GPU is lost: the kernel has more than NVML counts")]
    Uncounted,
    #[error("expected_gpus is {expected}, but the driver shows {found}")]
    TooFew { expected: usize, found: usize },
    #[error("no answer from {0} in the time allowed")]
    Hung(String),
    /// Says nothing of the node, only of where gpumode was run.
    #[error("some of the node's GPUs are hidden from this process; run it outside any job")]
    Confined,
}

#[derive(Default)]
pub struct Survey {
    /// Those that answered, in NVML's order.
    pub gpus: Vec<GpuFacts>,
    /// Those of them that were asked about, and that no job holds.
    pub unheld: Vec<GpuUuid>,
    /// Why these may not be all.
    pub trouble: Option<Trouble>,
}

#[derive(Serialize, Deserialize)]
enum Finding {
    Gpu(GpuFacts),
    Unheld(GpuUuid),
    Trouble(Trouble),
}

impl Survey {
    /// Also finds which of `on_offer` no job holds.
    pub fn take(site: &Site, on_offer: &[GpuRef]) -> Self {
        let (findings, finished) = site.with_machine(|machine, findings| {
            let read = read_gpus(machine, findings)
                .and_then(|gpus| find_unheld(site, machine, gpus, on_offer, findings));
            if let Err(error) = read {
                findings.send(Finding::Trouble(error.into()));
            }
        });
        let mut survey = Self { trouble: finished.err().map(Trouble::from), ..Self::default() };
        for finding in findings {
            match finding {
                Finding::Gpu(gpu) => survey.gpus.push(gpu),
                Finding::Unheld(uuid) => survey.unheld.push(uuid),
                Finding::Trouble(trouble) => drop(survey.trouble.get_or_insert(trouble)),
            }
        }
        let (expected, found) = (site.config.expected_gpus.unwrap_or(0), survey.gpus.len());
        // A card that was gone at boot is missing from the kernel's count as well.
        if found < expected {
            survey.trouble.get_or_insert(Trouble::TooFew { expected, found });
        }
        survey
    }

    pub fn failed(trouble: Trouble) -> Self {
        Self { trouble: Some(trouble), ..Self::default() }
    }

    /// Every GPU of the node, or why that cannot be said.
    pub fn whole(&self) -> Result<&[GpuFacts], &Trouble> {
        self.trouble.as_ref().map_or(Ok(&self.gpus), Err)
    }
}

/// Returns those that answered.
fn read_gpus(machine: &Machine, findings: &Sender<Finding>) -> Result<Vec<GpuUuid>, GpuError> {
    let mut answered = Vec::new();
    if !machine.is_nvidia()? {
        return Ok(answered);
    }
    if machine.is_confined() {
        findings.send(Finding::Trouble(Trouble::Confined));
    } else if machine.has_uncounted_gpu()? {
        findings.send(Finding::Trouble(Trouble::Uncounted));
    }
    let indexes: Vec<u32> = (0..machine.count()?).collect();
    for gpu in parallel::map(&indexes, |index| GpuFacts::read(machine, *index)) {
        findings.send(match gpu {
            Ok(gpu) => {
                answered.push(gpu.uuid.clone());
                Finding::Gpu(gpu)
            }
            Err(error) => Finding::Trouble(error.into()),
        });
    }
    Ok(answered)
}

fn find_unheld(
    site: &Site,
    machine: &Machine,
    mut gpus: Vec<GpuUuid>,
    on_offer: &[GpuRef],
    findings: &Sender<Finding>,
) -> Result<(), GpuError> {
    if gpus.is_empty() || on_offer.is_empty() {
        return Ok(());
    }
    if !on_offer.contains(&GpuRef::All) {
        let find = |name| Some(machine.find(name).ok()?.uuid);
        let offered: Vec<GpuUuid> = on_offer.iter().filter_map(find).collect();
        gpus.retain(|uuid| offered.contains(uuid));
    }
    let boot_id = machine.boot_id()?;
    for record in site.spool.readable_records() {
        if !record.is_void(&boot_id) && record.live_holders().next().is_some() {
            gpus.retain(|uuid| *uuid != record.uuid);
        }
    }
    gpus.into_iter().for_each(|uuid| findings.send(Finding::Unheld(uuid)));
    Ok(())
}

impl GpuFacts {
    fn read(machine: &Machine, index: u32) -> Result<Self, GpuError> {
        let gpu = machine.at(index)?;
        let mig = if gpu.is_in_mig_mode()? {
            let instances = gpu.read("MIG instances", |device| device.mig_instances())?;
            let profile = |name: &String| names::word(name.rsplit(' ').next().unwrap_or_default());
            Some(instances.iter().flatten().map(profile).collect())
        } else {
            None
        };
        let memory = match gpu.read("memory size", |device| device.memory_bytes()) {
            // Only root may read that of a card in MIG mode.
            Err(_) if mig.is_some() => None,
            memory => memory?,
        };
        Ok(Self {
            name: gpu.read("name", |device| device.name())?.unwrap_or_default(),
            memory_gib: memory.map(|bytes| bytes.div_ceil(GIB)),
            compute_capability: gpu
                .read("compute capability", |device| device.compute_capability())?,
            takes_modes: mig.is_none() && gpu.read("mode", |device| device.mode())?.is_some(),
            mig,
            minor: gpu.minor,
            uuid: gpu.uuid,
        })
    }

    pub fn model(&self) -> String {
        names::model(&self.name)
    }
}

impl From<GpuError> for Trouble {
    fn from(error: GpuError) -> Self {
        if error.is_denial() { Self::Confined } else { Self::Fault(error.to_string()) }
    }
}

impl From<WorkerError> for Trouble {
    fn from(error: WorkerError) -> Self {
        match error {
            WorkerError::TimedOut { awaited, .. } => Self::Hung(awaited),
            error => Self::Fault(error.to_string()),
        }
    }
}
