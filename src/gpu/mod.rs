//! The node's GPUs, behind one set of traits that both NVML and a simulator implement.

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

/// Access to a node's driver and to its kernel's list of GPUs. The node may have no GPU.
pub trait Backend: Sync {
    fn start_driver(&self) -> Result<Box<dyn Driver>, DriverError>;
    /// Whether anything but the driver's library shows an NVIDIA GPU.
    fn has_nvidia_gpu(&self) -> bool;
    fn has_driver_library(&self) -> bool;
    /// How many GPUs the kernel has given to NVIDIA's driver and shows to this process.
    fn gpus_in_kernel(&self) -> usize;
    /// The GPUs that the kernel lists. The list is empty if the kernel gives no details.
    fn kernel_cards(&self) -> Vec<KernelCard>;
    /// Whether a device cgroup keeps this process from some of the GPUs.
    fn hides_gpus(&self) -> bool;
    fn boot_id(&self) -> std::io::Result<String>;
}

/// A GPU as the kernel lists it. The entry is only a hint, which gpumode checks through NVML.
pub struct KernelCard {
    pub pci: PciId,
    pub minor: u32,
    /// The kernel does not know the UUID until the GPU is first used.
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
    /// The names of the GPU's MIG instances. Each name ends in the instance's profile.
    fn mig_instances(&self) -> Result<Vec<String>, DriverError>;
    fn mode(&self) -> Result<Mode, DriverError>;
    fn set_mode(&mut self, mode: Mode) -> Result<(), DriverError>;
    fn memory_bytes(&self) -> Result<u64, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// The major and the minor version, such as `(9, 0)`.
    fn compute_capability(&self) -> Result<(u32, u32), DriverError> {
        Err(DriverError::NotSupported)
    }
    fn is_persistent(&self) -> Result<bool, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// The limit that was set, in milliwatts. The driver may enforce a different limit.
    fn power_limit(&self) -> Result<u32, DriverError>;
    fn power_range(&self) -> Result<PowerRange, DriverError>;
    fn set_power_limit(&mut self, milliwatts: u32) -> Result<(), DriverError>;
    /// The energy used since the driver was loaded, in millijoules.
    fn energy(&self) -> Result<u64, DriverError>;
    fn ecc_errors(&self, _kind: EccKind, _counter: EccCounter) -> Result<u64, DriverError> {
        Err(DriverError::NotSupported)
    }
    fn clear_ecc_errors(&mut self, _counter: EccCounter) -> Result<(), DriverError> {
        Err(DriverError::NotSupported)
    }
    /// The ids of the processes that compute on the GPU.
    fn processes(&self) -> Result<Vec<u32>, DriverError>;
}

/// The power limits that a GPU accepts, in milliwatts.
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
    /// Counts the errors since the driver was loaded.
    Volatile,
    /// Counts the errors over the GPU's whole life.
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
    /// The GPU lacks the feature, or the driver is too old to have the function.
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
