//! The node's GPUs, behind one set of traits that NVML, amdgpu's files and a simulator implement.

pub mod amd;
mod facts;
mod field;
mod host;
mod id;
mod inventory;
mod kernel;
mod mig;
mod mode;
pub mod names;
mod nvidia;
mod open;
pub mod probe;
mod simulator;
mod vendor;

use std::collections::BTreeMap;
use std::time::Duration;

pub use amd::{Activity, BadPages, Part, RenderNodes, Ticks};
pub use facts::{GpuFacts, Problem};
pub use field::{Field, Fields};
pub use host::{real_backend, simulated_backend};
pub use id::{BadGpuName, CardId, GpuList, GpuRef, GpuUuid, InstanceIds, MigInstance, PciId};
pub use inventory::Inventory;
pub use kernel::is_barred;
pub use mig::InstanceCards;
pub use mode::Mode;
pub use open::{Gpu, GpuError, NoAccounts};
pub use simulator::SimulatorError;
pub use vendor::{Vendor, device_file};

/// The driver of a data-centre card samples the clock reasons, the ECC counts and the temperature
/// this often. In between, NVML repeats its last answer. The settings are not sampled.
pub const USUAL_SAMPLE_PERIOD: Duration = Duration::from_millis(100);
/// Other cards are sampled less often, and a parameter of the kernel module allows up to this.
pub const LONGEST_SAMPLE_PERIOD: Duration = Duration::from_secs(1);

/// Access to a node's driver and to its kernel's list of GPUs. The node may have no GPU.
pub trait Backend: Send + Sync {
    fn vendor(&self) -> Vendor {
        Vendor::Nvidia
    }
    fn start_driver(&self) -> Result<Box<dyn Driver>, DriverError>;
    /// Whether anything but the driver's library shows one of the vendor's GPUs.
    fn has_gpu(&self) -> bool;
    fn has_driver_library(&self) -> bool;
    /// How many GPUs the kernel has for the vendor's driver, and shows to this process.
    fn gpus_in_kernel(&self) -> usize;
    /// The GPUs that the kernel lists. The list is empty if the kernel gives no details.
    fn kernel_cards(&self) -> Vec<KernelCard>;
    /// Whether a device cgroup keeps this process from some of the GPUs.
    fn hides_gpus(&self) -> bool;
    /// Whether this process is outside every container's PID namespace.
    fn is_in_first_pid_namespace(&self) -> bool {
        crate::os::host::is_in_first_pid_namespace()
    }
    fn boot_id(&self) -> std::io::Result<String> {
        crate::os::host::boot_id("/".as_ref())
    }
    /// The seconds since the boot, by a clock that cannot be set.
    fn uptime(&self) -> std::io::Result<f64> {
        crate::os::host::uptime()
    }
    /// A number that changes whenever the kernel module is loaded anew.
    fn driver_load(&self) -> Option<u64> {
        None
    }
    /// The version and the kind of the kernel module, such as `580.65.06 open`.
    fn kernel_module(&self) -> Result<String, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// The name of the library's file, which ends in its version. It has no folder.
    fn library_name(&self) -> Result<String, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// The PCI ids of the GPUs on each Instinct card, by the card's own id.
    fn instinct_cards(&self) -> BTreeMap<PciId, Vec<PciId>> {
        BTreeMap::new()
    }
    fn render_nodes(&self) -> RenderNodes {
        RenderNodes::default()
    }
}

/// A GPU as the kernel lists it. The entry is only a hint, which gpumode checks through NVML.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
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

/// A method that only reads takes `&self`, and needs a line in `probe/card.rs`.
pub trait Device: Send + Sync {
    fn uuid(&self) -> Result<String, DriverError>;
    fn pci(&self) -> Result<String, DriverError>;
    fn minor(&self) -> Result<u32, DriverError>;
    /// A device cgroup changes the index. See [`Inventory::index_on_node`].
    fn index(&self) -> Result<u32, DriverError> {
        Err(DriverError::NotSupported)
    }
    fn name(&self) -> Result<String, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// What to put in [`Vendor::visible_variable`] for this GPU, if that is not always its UUID.
    fn runtime_name(&self) -> Result<String, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// A GPU that is a whole card does not support this.
    fn part(&self) -> Result<Part, DriverError> {
        Err(DriverError::NotSupported)
    }
    fn mig_enabled(&self) -> Result<bool, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// The names of the GPU's MIG instances. Each name ends in the instance's profile.
    fn mig_instances(&self) -> Result<Vec<String>, DriverError> {
        Err(DriverError::NotSupported)
    }
    fn mode(&self) -> Result<Mode, DriverError> {
        Err(DriverError::NotSupported)
    }
    fn set_mode(&mut self, _mode: Mode) -> Result<(), DriverError> {
        Err(DriverError::NotSupported)
    }
    fn memory_bytes(&self) -> Result<u64, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// This leaves out the memory that the driver reserves for itself.
    fn used_memory_bytes(&self) -> Result<u64, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// The number on the board's label. Two GPUs on one board share it.
    fn serial(&self) -> Result<String, DriverError> {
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
    /// The ids of the processes that use the GPU in this way.
    fn processes(&self, _kind: ProcessKind) -> Result<Vec<u32>, DriverError> {
        Err(DriverError::NotSupported)
    }
    fn mig_instance_uuids(&self) -> Result<Vec<String>, DriverError> {
        Err(DriverError::NotSupported)
    }
    fn mig_instance_ids(&self) -> Result<Vec<InstanceIds>, DriverError> {
        Err(DriverError::NotSupported)
    }
    fn is_accounting(&self) -> Result<bool, DriverError> {
        Err(DriverError::NotSupported)
    }
    fn set_accounting(&mut self, _is_on: bool) -> Result<(), DriverError> {
        Err(DriverError::NotSupported)
    }
    /// The driver's accounting records. While accounting is off, the list is empty.
    fn process_accounts(&self) -> Result<Vec<ProcessAccount>, DriverError> {
        Err(DriverError::NotSupported)
    }
    fn fields(&self) -> Result<Fields, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// One field alone, with the reason if the driver does not give it.
    fn field(&self, _field: Field) -> Result<u64, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// Why the hardware is holding the clocks down at this moment.
    fn slowdown(&self) -> Result<Slowdown, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// In degrees Celsius.
    fn temperature(&self) -> Result<u32, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// The temperature at which the card slows itself down.
    fn slowdown_temperature(&self) -> Result<u32, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// The number of PCIe lanes in use.
    fn pcie_width(&self) -> Result<u32, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// Whether the PCIe link is below its highest generation, as on an idle card that saves power.
    fn is_pcie_asleep(&self) -> Result<bool, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// A link that only sleeps counts as active.
    fn is_nvlink_active(&self, _link: u32) -> Result<bool, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// Whether the card has had more SRAM errors than NVIDIA allows over its life.
    fn exceeds_sram_threshold(&self) -> Result<bool, DriverError> {
        Err(DriverError::NotSupported)
    }
    fn has_unrepairable_memory(&self) -> Result<bool, DriverError> {
        Err(DriverError::NotSupported)
    }
    fn fabric(&self) -> Result<Fabric, DriverError> {
        Err(DriverError::NotSupported)
    }
    fn activity(&self) -> Result<Activity, DriverError> {
        Err(DriverError::NotSupported)
    }
    fn bad_pages(&self) -> Result<BadPages, DriverError> {
        Err(DriverError::NotSupported)
    }
    fn xgmi_links_down(&self) -> Result<u32, DriverError> {
        Err(DriverError::NotSupported)
    }
    /// The version of AMD's `gpu_metrics`, such as `1.9`.
    fn metrics_version(&self) -> Result<String, DriverError> {
        Err(DriverError::NotSupported)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProcessKind {
    Compute,
    Graphics,
    MpsClient,
}

/// What the driver's accounting has on one process.
#[derive(Clone, Copy)]
pub struct ProcessAccount {
    /// Since 1970.
    pub start_microseconds: u64,
    /// How long the process ran. `None` while it still runs.
    pub milliseconds: Option<u64>,
    /// The share of the process's life in which it had a kernel running.
    pub busy_percent: Option<u32>,
    pub peak_bytes: Option<u64>,
}

impl ProcessAccount {
    pub fn end_microseconds(&self) -> Option<u64> {
        Some(self.start_microseconds.saturating_add(self.milliseconds?.saturating_mul(1000)))
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Slowdown {
    pub for_heat: bool,
    /// The power supply has pulled the card's brake.
    pub for_power: bool,
}

/// A card's place in an NVSwitch fabric, in NVML's numbers.
pub struct Fabric {
    /// 0 without a fabric, 1 before registration, 2 during it, and 3 after it.
    pub state: u8,
    /// The result of the registration. 0 is success.
    pub status: u32,
    /// 1 is healthy, 2 unhealthy and 3 limited. A driver that does not say gives 0.
    pub health: u8,
}

impl Fabric {
    /// Without a `summary`, the health is worked out from NVML's `mask`. The mask has two bits each for
    /// degraded bandwidth, a route in recovery, an unhealthy route and an access timeout.
    fn new(state: u8, status: u32, summary: u8, mask: u32) -> Self {
        let is_true = |condition: u32| mask >> (2 * condition) & 0b11 == 1;
        let health = match summary {
            0 if is_true(2) || is_true(3) => 2,
            0 if is_true(0) || is_true(1) => 3,
            summary => summary,
        };
        Self { state, status, health }
    }
}

/// The power limits that a GPU accepts, in milliwatts.
#[derive(Clone, Copy)]
pub struct PowerRange {
    pub least: u32,
    pub most: u32,
    pub default: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum EccKind {
    Corrected,
    Uncorrected,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EccCounter {
    /// Counts the errors since the driver was loaded.
    Volatile,
    /// Counts the errors over the GPU's whole life.
    Aggregate,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum DriverError {
    #[error("cannot load NVML: {0}")]
    NoLibrary(String),
    #[error("refusing the NVML library: {0}")]
    UntrustedLibrary(String),
    #[error("the NVIDIA kernel module is not loaded")]
    NotLoaded,
    #[error("NVML and the NVIDIA kernel module are of different versions")]
    VersionMismatch,
    #[error("amdgpu drives none of the node's Instinct cards")]
    NoAmdgpu,
    #[error("the GPU is busy with a reset")]
    Busy,
    /// The GPU lacks the feature, or the driver is too old to have the function.
    #[error("not supported by this GPU or its driver")]
    NotSupported,
    #[error("no permission (it takes root, and access to the device)")]
    NoPermission,
    #[error("the GPU is lost (it has fallen off the bus)")]
    Lost,
    #[error("the GPU answers nothing until it is reset")]
    NeedsReset,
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
