//! Reads all that the driver says of the node's GPUs, once and under the deadline.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::gpu::{GpuError, GpuFacts, Inventory, KernelCard, PciId, Problem};
use crate::node::context::RunContext;
use crate::node::health::{self, Finding};
use crate::node::spool::CardXids;
use crate::os::parallel;
use crate::os::worker::{Sender, WorkerError};

const HANG_REMEDY: &str = "see whether nvidia-smi answers, and what dmesg says; if it is only slow, raise timeout_seconds";

#[derive(Default)]
pub struct Cards {
    pub boot_id: Option<String>,
    /// `None` on a node without NVIDIA GPUs, or if the driver did not start.
    pub driver: Option<DriverFacts>,
    /// The GPUs in NVML's order, including those that could not be read.
    pub gpus: Vec<GpuFacts>,
    /// The driver failed or hung, so the node may have more GPUs than `gpus` lists.
    pub problem: Option<Problem>,
    pub has_hung: bool,
    /// The health signals that the GPUs raise.
    pub findings: Vec<Finding>,
    pub xids: BTreeMap<PciId, CardXids>,
}

#[derive(Serialize, Deserialize)]
pub struct DriverFacts {
    pub version: Option<String>,
    /// A device cgroup hides some GPUs from this process.
    pub is_confined: bool,
    /// How many more GPUs the kernel has than NVML counts.
    pub uncounted: usize,
}

/// The worker sends each reading at once, so that a GPU that hangs does not hide the others.
#[derive(Serialize, Deserialize)]
enum Reading {
    Boot(String),
    Driver(DriverFacts),
    Gpu(Box<GpuFacts>),
    Problem(Problem),
    Findings(Vec<Finding>),
    Xids(BTreeMap<PciId, CardXids>),
    Kernel(Vec<KernelCard>),
}

impl Cards {
    pub fn read(context: &RunContext) -> Self {
        let (readings, finished) = context.with_inventory(|inventory, readings| {
            read_all(context, inventory, readings)
                .unwrap_or_else(|error| readings.send(Reading::Problem(error.into())));
        });
        let (mut cards, mut kernel_cards) = (Self::default(), Vec::new());
        for reading in readings {
            match reading {
                Reading::Boot(id) => cards.boot_id = Some(id),
                Reading::Driver(driver) => cards.driver = Some(driver),
                Reading::Gpu(gpu) => cards.gpus.push(*gpu),
                Reading::Problem(problem) => cards.problem = Some(problem),
                Reading::Findings(findings) => cards.findings.extend(findings),
                Reading::Xids(xids) => cards.xids = xids,
                Reading::Kernel(known) => kernel_cards = known,
            }
        }
        cards.gpus.sort_by_key(|gpu| gpu.index);
        cards.findings.sort_by_key(|finding| finding.pci);
        GpuFacts::name_silent_cards(&mut cards.gpus, &kernel_cards);
        if let Err(error) = finished {
            cards.has_hung = matches!(error, WorkerError::TimedOut { .. });
            let (text, remedy) = (error.to_string(), HANG_REMEDY.to_owned());
            cards.problem = Some(Problem { text, remedy, is_denial: false, is_lost: false });
        }
        cards
    }

    pub fn is_confined(&self) -> bool {
        self.driver.as_ref().is_some_and(|driver| driver.is_confined)
            || self.gpus.iter().any(GpuFacts::is_denied)
    }

    pub fn uncounted(&self) -> usize {
        self.driver.as_ref().filter(|_| !self.is_confined()).map_or(0, |driver| driver.uncounted)
    }
}

fn read_all(
    context: &RunContext,
    inventory: &Inventory,
    readings: &Sender<Reading>,
) -> Result<(), GpuError> {
    let boot_id = inventory.boot_id()?;
    readings.send(Reading::Boot(boot_id.clone()));
    // The Xids come before the driver, since they may say why the driver hangs.
    if inventory.may_be_nvidia() {
        readings.send(Reading::Xids(context.kernel_log().peek(&boot_id)));
    }
    if !inventory.is_nvidia()? {
        return Ok(());
    }
    let (is_confined, uncounted) = (inventory.is_confined(), inventory.uncounted()?);
    let version = inventory.driver_version().ok();
    readings.send(Reading::Driver(DriverFacts { version, is_confined, uncounted }));
    let (spool, settings) = (&context.spool, context.config.table());
    let have_opened = parallel::map(&Vec::from_iter(0..inventory.count()?), |index| {
        let facts = GpuFacts::read(inventory, *index, |gpu| {
            // A card in MIG mode has no record, though jobs may be working on it.
            let is_held = spool
                .peek(&gpu.uuid)
                .is_ok_and(|record| record.is_some_and(|record| !record.holders.is_empty()));
            let may_be_working = is_held || gpu.is_in_mig_mode().unwrap_or(true);
            let leftovers = context.leftovers_on(gpu, &boot_id);
            let findings =
                health::of_card(gpu, settings, may_be_working, &leftovers, context.deadline);
            readings.send(Reading::Findings(findings));
        });
        let has_opened = facts.uuid.is_some();
        readings.send(Reading::Gpu(facts.into()));
        has_opened
    });
    if have_opened.contains(&false) && !is_confined {
        readings.send(Reading::Kernel(inventory.kernel_cards().to_vec()));
    }
    Ok(())
}
