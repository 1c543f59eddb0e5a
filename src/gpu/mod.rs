//! The node's GPUs: one set of traits, with NVML and a simulator behind it.

mod facts;
mod id;
mod inventory;
mod mode;
pub mod names;
mod nvidia;
mod open;
mod simulator;

pub use facts::{GpuFacts, Problem};
pub use id::{BadGpuName, GpuList, GpuRef, GpuUuid, PciId};
pub use inventory::Inventory;
pub use mode::Mode;
pub use nvidia::{NvidiaBackend, is_barred};
pub use open::{Gpu, GpuError};
pub use simulator::{SimulatedNode, SimulatorError};

/// A computer that may have NVIDIA GPUs.
pub trait Backend: Sync {
    fn start_driver(&self) -> Result<Box<dyn Driver>, DriverError>;
    /// Whether anything but the driver's library shows an NVIDIA GPU.
    fn has_nvidia_gpu(&self) -> bool;
    fn has_driver_library(&self) -> bool;
    /// How many GPUs the kernel has given to NVIDIA's driver and shows to this process.
    fn gpus_in_kernel(&self) -> usize;
    /// Empty if the kernel does not say.
    fn kernel_cards(&self) -> Vec<KernelCard>;
    /// Whether a device cgroup keeps this process from some of the GPUs.
    fn hides_gpus(&self) -> bool;
    fn boot_id(&self) -> std::io::Result<String>;
}

/// Only ever a hint: the GPU that it leads to is checked through NVML.
pub struct KernelCard {
    pub pci: PciId,
    pub minor: u32,
    /// Unknown until the GPU is first used.
    pub uuid: Option<GpuUuid>,
    pub model: String,
    pub has_mig_instances: bool,
}

pub trait Driver: Send + Sync {
    fn version(&self) -> Result<String, DriverError>;
    fn count(&self) -> Result<u32, DriverError>;
    fn by_index(&self, index: u32) -> Result<Box<dyn Device + '_>, DriverError>;
    fn by_pci(&self, pci: PciId) -> Result<Box<dyn Device + '_>, DriverError>;
}

pub trait Device: Send {
    fn uuid(&self) -> Result<String, DriverError>;
    fn pci(&self) -> Result<String, DriverError>;
    fn minor(&self) -> Result<u32, DriverError>;
    fn name(&self) -> Result<String, DriverError> {
        Err(DriverError::NotSupported)
    }
    fn mig_enabled(&self) -> Result<bool, DriverError>;
    /// The names of its MIG instances, which end in their profiles.
    fn mig_instances(&self) -> Result<Vec<String>, DriverError>;
    fn mode(&self) -> Result<Mode, DriverError>;
    fn set_mode(&mut self, mode: Mode) -> Result<(), DriverError>;
    fn memory_bytes(&self) -> Result<u64, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// Major and minor.
    fn compute_capability(&self) -> Result<(u32, u32), DriverError> {
        Err(DriverError::NotSupported)
    }
    fn is_persistent(&self) -> Result<bool, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// In milliwatts: the one that was set, which may not be the one enforced.
    fn power_limit(&self) -> Result<u32, DriverError>;
    fn power_range(&self) -> Result<PowerRange, DriverError>;
    fn set_power_limit(&mut self, milliwatts: u32) -> Result<(), DriverError>;
    /// In millijoules, since the driver was loaded.
    fn energy(&self) -> Result<u64, DriverError>;
    fn ecc_errors(&self, _kind: EccKind, _counter: EccCounter) -> Result<u64, DriverError> {
        Err(DriverError::NotSupported)
    }
    fn clear_ecc_errors(&mut self, _counter: EccCounter) -> Result<(), DriverError> {
        Err(DriverError::NotSupported)
    }
    /// The ids of those that compute on it.
    fn processes(&self) -> Result<Vec<u32>, DriverError>;
}

/// In milliwatts.
#[derive(Clone, Copy)]
pub struct PowerRange {
    pub least: u32,
    pub most: u32,
    pub default: u32,
}

#[derive(Clone, Copy)]
pub enum EccKind {
    Corrected,
    Uncorrected,
}

#[derive(Clone, Copy, PartialEq)]
pub enum EccCounter {
    /// Since the driver was loaded.
    Volatile,
    /// Over the card's life.
    Aggregate,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DriverError {
    #[error("cannot load NVML: {0}")]
    NoLibrary(String),
    #[error("refusing the NVML library: {0}")]
    UntrustedLibrary(String),
    #[error("the NVIDIA kernel module is not loaded")]
    NotLoaded,
    #[error("NVML and the NVIDIA kernel module are of different versions")]
    VersionMismatch,
    /// By the card, or by a driver too old to have the function.
    #[error("not supported by this GPU or its driver")]
    NotSupported,
    #[error("no permission (it takes root, and access to the device)")]
    NoPermission,
    #[error("the GPU is lost (it has fallen off the bus, or needs a reset)")]
    Lost,
    #[error("the driver does not accept that value")]
    BadValue,
    #[error("no such GPU on this node (gpumode status lists them)")]
    NotFound,
    #[error("{0}")]
    Other(String),
}

/// Turns "not supported" into `None`.
fn if_supported<T>(result: Result<T, DriverError>) -> Result<Option<T>, DriverError> {
    match result {
        Err(DriverError::NotSupported) => Ok(None),
        other => other.map(Some),
    }
}
