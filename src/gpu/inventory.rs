//! What a scheduler's adapter may learn of the node, to work out what its GPU numbers mean.

use super::{DriverError, GpuError, GpuFacts, Machine};
use crate::parallel;

pub trait Inventory {
    /// `false` if it is plain, without starting the driver, that there is no NVIDIA GPU.
    fn may_be_nvidia(&self) -> bool;
    /// Tells a node without NVIDIA GPUs (`false`) from one whose driver is broken (an error).
    /// The former may well have the library, from a system image that all nodes share.
    fn is_nvidia(&self) -> Result<bool, GpuError>;
    /// A device cgroup hides some GPUs, so that NVML's indexes may not be the node's.
    fn is_confined(&self) -> bool;
    /// NVML has lost count of a GPU, so that those after it have moved up.
    fn has_uncounted_gpu(&self) -> Result<bool, GpuError>;
    /// Their minor numbers in ascending order, if it is plain without opening any that the GPUs
    /// are all of one model, and whole.
    fn identical_gpus(&self) -> Result<Option<Vec<u32>>, GpuError>;
    /// How many the kernel has, even those that a device cgroup hides. 0 if it does not say.
    fn gpus_in_kernel(&self) -> usize;
    /// The minor number of the GPU at an NVML index.
    fn minor_at(&self, index: u32) -> Result<Option<u32>, GpuError>;
    /// How many NVML counts.
    fn gpu_count(&self) -> Result<usize, GpuError>;
    /// Every GPU, in NVML's order. It wakes them all.
    fn survey(&self) -> Result<Vec<GpuFacts>, GpuError>;
}

impl Inventory for Machine {
    fn may_be_nvidia(&self) -> bool {
        self.hardware.has_nvidia_gpu() || self.hardware.has_driver_library()
    }

    fn is_nvidia(&self) -> Result<bool, GpuError> {
        use DriverError::{NoLibrary, NotLoaded};
        match self.count() {
            Ok(0) | Err(GpuError::Driver(NoLibrary(_) | NotLoaded))
                if !self.hardware.has_nvidia_gpu() =>
            {
                Ok(false)
            }
            count => count.map(|_| true),
        }
    }

    fn is_confined(&self) -> bool {
        self.hardware.hides_gpus()
    }

    fn has_uncounted_gpu(&self) -> Result<bool, GpuError> {
        Ok(self.uncounted()? > 0)
    }

    fn identical_gpus(&self) -> Result<Option<Vec<u32>>, GpuError> {
        let cards = self.kernel_cards();
        let are_alike =
            cards.iter().all(|card| card.model == cards[0].model && !card.has_mig_instances);
        let mut minors: Vec<u32> = cards.iter().map(|card| card.minor).collect();
        minors.sort_unstable();
        Ok((are_alike && !cards.is_empty() && cards.len() == self.gpu_count()?).then_some(minors))
    }

    fn gpus_in_kernel(&self) -> usize {
        self.hardware.gpus_in_kernel()
    }

    fn minor_at(&self, index: u32) -> Result<Option<u32>, GpuError> {
        Ok(self.at(index)?.minor)
    }

    fn gpu_count(&self) -> Result<usize, GpuError> {
        Ok(self.count()? as usize)
    }

    fn survey(&self) -> Result<Vec<GpuFacts>, GpuError> {
        let indexes: Vec<u32> = (0..self.count()?).collect();
        Ok(parallel::map(&indexes, |index| GpuFacts::identify(self, *index)))
    }
}
