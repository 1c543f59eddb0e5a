//! Reads all that the driver says of the node's GPUs, once and under the deadline.

use serde::{Deserialize, Serialize};

use crate::gpu::{GpuError, GpuFacts, Inventory, KernelCard, PciId, Problem, Vendor};
use crate::node::context::RunContext;
use crate::node::health::{Examination, Story};
use crate::node::spool::Xids;
use crate::os::parallel;
use crate::os::worker::{Sender, WorkerError};

#[derive(Default)]
pub struct Cards {
    pub vendor: Vendor,
    pub boot_id: Option<String>,
    /// `None` on a node without GPUs, or if the driver did not start.
    pub driver: Option<DriverFacts>,
    /// The GPUs in the driver's order, including those that could not be read.
    pub gpus: Vec<GpuFacts>,
    /// The driver failed or hung, so the node may have more GPUs than `gpus` lists.
    pub problem: Option<Problem>,
    pub has_hung: bool,
    /// Time ran out while the worker was waiting for something other than the driver.
    pub(super) has_stalled: bool,
    /// One for each GPU that has answered.
    pub(super) examinations: Vec<Examination>,
    pub(super) log: Xids,
    /// Why the kernel's log cannot be read. `log` then has only what was stored.
    pub log_problem: Option<String>,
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
    Examined(Box<Examination>),
    Log(Xids, Option<String>),
    Kernel(Vec<KernelCard>),
}

impl Cards {
    pub(super) fn read(context: &RunContext, story: &Story) -> Self {
        let vendor = context.vendor();
        let (readings, finished) = context.with_inventory(|inventory, readings| {
            read_all(context, inventory, readings).unwrap_or_else(|error| {
                readings.send(Reading::Problem(Problem::of(&error, vendor)))
            });
        });
        let (mut cards, mut kernel_cards) = (Self { vendor, ..Self::default() }, Vec::new());
        for reading in readings {
            match reading {
                Reading::Boot(id) => cards.boot_id = Some(id),
                Reading::Driver(driver) => cards.driver = Some(driver),
                Reading::Gpu(gpu) => cards.gpus.push(*gpu),
                Reading::Problem(problem) => cards.problem = Some(problem),
                Reading::Examined(look) => cards.examinations.push(*look),
                Reading::Log(log, problem) => (cards.log, cards.log_problem) = (log, problem),
                Reading::Kernel(known) => kernel_cards = known,
            }
        }
        cards.gpus.sort_by_key(|gpu| gpu.index);
        cards.examinations.sort_by_key(|look| look.pci);
        GpuFacts::name_silent_cards(&mut cards.gpus, &kernel_cards);
        // The kernel may no longer know a lost card, or its UUID, and the story does.
        let remembered = story.installed_cards().filter_map(|(uuid, card)| {
            let (pci, minor, uuid) = (card.pci?, card.minor?, Some(uuid.clone()));
            Some(KernelCard { pci, minor, uuid, model: String::new(), has_mig_instances: false })
        });
        GpuFacts::name_silent_cards(&mut cards.gpus, &Vec::from_iter(remembered));
        for gpu in cards.gpus.iter_mut().filter(|gpu| gpu.uuid.is_none()) {
            gpu.uuid = gpu.pci.and_then(|pci| story.card_at(pci)).cloned();
        }
        if let Err(error) = finished {
            cards.has_hung = matches!(error, WorkerError::TimedOut { .. });
            cards.has_stalled = error.is_stall();
            let (text, program) = (error.to_string(), vendor.program());
            let remedy = format!(
                "see whether {program} answers, and what dmesg says; if it is only slow, raise timeout_seconds"
            );
            cards.problem = Some(Problem { text, remedy, is_denial: false, cause: None });
        }
        cards
    }

    /// An operator may change an AMD card's partitions at any time, so only the first of them counts.
    pub(super) fn count_without_partitions(&self) -> usize {
        let is_further = |pci: PciId| self.vendor == Vendor::Amd && pci.with_function(0) != pci;
        self.gpus.iter().filter(|gpu| !gpu.pci.is_some_and(is_further)).count()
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
    let examiner = context.examiner(inventory, false);
    let log = &examiner.kernel_log;
    let send_log = || readings.send(Reading::Log(log.xids(&boot_id), log.problem()));
    // The log comes before the driver, since it may say why the driver hangs, and again after it.
    if inventory.may_have_gpus() {
        send_log();
    }
    if !inventory.has_gpus()? {
        return Ok(());
    }
    let (is_confined, uncounted) = (inventory.is_confined(), inventory.uncounted()?);
    let version = inventory.driver_version().ok();
    readings.send(Reading::Driver(DriverFacts { version, is_confined, uncounted }));
    let have_opened = parallel::map(&Vec::from_iter(0..inventory.count()?), |index| {
        let facts = GpuFacts::read(inventory, *index, |gpu| {
            let record = context.spool.peek(&gpu.uuid).ok().flatten();
            let is_held = record.is_some_and(|record| !record.holders.is_empty());
            // A card in MIG mode has no record, though jobs may be working on it.
            let may_be_working = is_held || gpu.is_in_mig_mode().unwrap_or(true);
            let look = examiner.examine(gpu, may_be_working, &context.leftovers_on(gpu, &boot_id));
            readings.send(Reading::Examined(look.into()));
        });
        let has_opened = facts.uuid.is_some();
        readings.send(Reading::Gpu(facts.into()));
        has_opened
    });
    send_log();
    if have_opened.contains(&false) && !is_confined {
        readings.send(Reading::Kernel(inventory.kernel_cards().to_vec()));
    }
    Ok(())
}
