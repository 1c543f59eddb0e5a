//! Reads all that the driver says of the node's GPUs, once and under the deadline.

use serde::{Deserialize, Serialize};

use crate::gpu::{GpuError, GpuFacts, Inventory, Problem};
use crate::node::site::Site;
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
}

#[derive(Serialize, Deserialize)]
pub struct DriverFacts {
    pub version: Option<String>,
    /// A device cgroup hides some GPUs from this process.
    pub is_confined: bool,
    /// How many more GPUs the kernel has than NVML counts.
    pub uncounted: usize,
}

/// A reason to think that the node lacks a GPU.
#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error("{0}")]
    Fault(String),
    #[error("a GPU is lost: the kernel has more than NVML counts")]
    Uncounted,
    #[error("expected_gpus is {expected}, but the driver shows {found}")]
    TooFew { expected: usize, found: usize },
    /// This says nothing about the node, only about where gpumode was run.
    #[error("some of the node's GPUs are hidden from this process; run it outside any job")]
    Confined,
}

/// The worker sends each reading at once, so that a GPU that hangs does not hide the others.
#[derive(Serialize, Deserialize)]
enum Reading {
    Boot(String),
    Driver(DriverFacts),
    Gpu(Box<GpuFacts>),
    Problem(Problem),
}

impl Cards {
    pub fn read(site: &Site) -> Self {
        let (readings, finished) = site.with_inventory(|inventory, readings| {
            read_all(inventory, readings)
                .unwrap_or_else(|error| readings.send(Reading::Problem(error.into())));
        });
        let mut cards = Self::default();
        for reading in readings {
            match reading {
                Reading::Boot(id) => cards.boot_id = Some(id),
                Reading::Driver(driver) => cards.driver = Some(driver),
                Reading::Gpu(gpu) => cards.gpus.push(*gpu),
                Reading::Problem(problem) => cards.problem = Some(problem),
            }
        }
        cards.gpus.sort_by_key(|gpu| gpu.index);
        if let Err(error) = finished {
            cards.has_hung = matches!(error, WorkerError::TimedOut { .. });
            let (text, remedy) = (error.to_string(), HANG_REMEDY.to_owned());
            cards.problem = Some(Problem { text, remedy, is_denial: false });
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

    pub fn trouble(&self, expected: Option<usize>) -> Option<Trouble> {
        let (expected, found) = (expected.unwrap_or(0), self.gpus.len());
        let of_card = self.gpus.iter().find_map(|gpu| gpu.problem.as_ref());
        match self.problem.as_ref().or(of_card) {
            _ if self.is_confined() && self.problem.is_none() => Some(Trouble::Confined),
            Some(problem) => Some(Trouble::Fault(problem.to_string())),
            None if self.uncounted() > 0 => Some(Trouble::Uncounted),
            // A card that was gone at boot is missing from the kernel's count as well.
            None => (found < expected).then_some(Trouble::TooFew { expected, found }),
        }
    }
}

fn read_all(inventory: &Inventory, readings: &Sender<Reading>) -> Result<(), GpuError> {
    readings.send(Reading::Boot(inventory.boot_id()?));
    if inventory.is_nvidia()? {
        let (is_confined, uncounted) = (inventory.is_confined(), inventory.uncounted()?);
        let version = inventory.driver_version().ok();
        readings.send(Reading::Driver(DriverFacts { version, is_confined, uncounted }));
        let indexes = Vec::from_iter(0..inventory.count()?);
        parallel::map(&indexes, |index| {
            readings.send(Reading::Gpu(GpuFacts::read(inventory, *index).into()))
        });
    }
    Ok(())
}
