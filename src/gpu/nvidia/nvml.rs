//! NVIDIA's driver, through NVML.

use std::error::Error;
use std::path::Path;
use std::sync::OnceLock;

use nvml_wrapper::Nvml;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{self as wrapped, ComputeMode, MemoryError};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::FieldValueSample;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper_sys::bindings::NVML_NVLINK_STATE_SLEEP;

use super::unwrapped::{self, ARGUMENT_VERSION_MISMATCH};
use crate::gpu::{
    Device, Driver, DriverError, EccCounter, EccKind, Fabric, Field, Fields, InstanceIds, Mode,
    PciId, PowerRange, ProcessAccount, ProcessKind, Slowdown,
};
use crate::os::text;

// These return codes of NVML are newer than nvml-wrapper.
const DEPRECATED: u32 = 26;
const GPU_NOT_FOUND: u32 = 28;

const MOST_TRIES: usize = 5;

pub fn start(library: &Path) -> Result<Box<dyn Driver>, DriverError> {
    let nvml = Nvml::builder().lib_path(library.as_os_str()).init()?;
    unwrapped::look_up_newer_functions(library);
    Ok(Box::new(nvml))
}

impl Driver for Nvml {
    fn version(&self) -> Result<String, DriverError> {
        Ok(self.sys_driver_version()?)
    }

    fn count(&self) -> Result<u32, DriverError> {
        Ok(self.device_count()?)
    }

    fn by_index(&self, index: u32) -> Result<Box<dyn Device + '_>, DriverError> {
        Ok(Box::new(self.device_by_index(index)?))
    }

    fn by_pci(&self, pci: PciId) -> Result<Box<dyn Device + '_>, DriverError> {
        Ok(Box::new(self.device_by_pci_bus_id(pci.to_string())?))
    }
}

impl Device for nvml_wrapper::Device<'_> {
    fn uuid(&self) -> Result<String, DriverError> {
        Ok(self.uuid()?)
    }

    fn pci(&self) -> Result<String, DriverError> {
        Ok(self.pci_info()?.bus_id)
    }

    fn minor(&self) -> Result<u32, DriverError> {
        Ok(self.minor_number()?)
    }

    fn index(&self) -> Result<u32, DriverError> {
        Ok(self.index()?)
    }

    fn name(&self) -> Result<String, DriverError> {
        Ok(self.name()?)
    }

    fn mig_enabled(&self) -> Result<bool, DriverError> {
        Ok(self.mig_mode()?.current != 0)
    }

    fn mig_instances(&self) -> Result<Vec<String>, DriverError> {
        // NVML's count is only an upper bound. Like Slurm, stop at the first index that is unused.
        (0..self.mig_device_count()?)
            .map_while(|index| self.mig_device_by_index(index).ok())
            .map(|instance| Ok(instance.name()?))
            .collect()
    }

    fn mode(&self) -> Result<Mode, DriverError> {
        Ok(match self.compute_mode()? {
            ComputeMode::Default => Mode::Shared,
            ComputeMode::ExclusiveProcess | ComputeMode::ExclusiveThread => Mode::Exclusive,
            ComputeMode::Prohibited => Mode::Prohibited,
        })
    }

    fn set_mode(&mut self, mode: Mode) -> Result<(), DriverError> {
        Ok(self.set_compute_mode(match mode {
            Mode::Shared => ComputeMode::Default,
            Mode::Exclusive => ComputeMode::ExclusiveProcess,
            Mode::Prohibited => ComputeMode::Prohibited,
        })?)
    }

    fn memory_bytes(&self) -> Result<u64, DriverError> {
        Ok(self.memory_info()?.total)
    }

    fn used_memory_bytes(&self) -> Result<u64, DriverError> {
        Ok(self.memory_info()?.used)
    }

    fn serial(&self) -> Result<String, DriverError> {
        Ok(self.serial()?)
    }

    fn compute_capability(&self) -> Result<(u32, u32), DriverError> {
        let capability = self.cuda_compute_capability()?;
        Ok((capability.major.unsigned_abs(), capability.minor.unsigned_abs()))
    }

    fn is_persistent(&self) -> Result<bool, DriverError> {
        Ok(self.is_in_persistent_mode()?)
    }

    fn power_limit(&self) -> Result<u32, DriverError> {
        Ok(self.power_management_limit()?)
    }

    fn power_range(&self) -> Result<PowerRange, DriverError> {
        let range = self.power_management_limit_constraints()?;
        let default = self.power_management_limit_default()?;
        Ok(PowerRange { least: range.min_limit, most: range.max_limit, default })
    }

    fn set_power_limit(&mut self, milliwatts: u32) -> Result<(), DriverError> {
        Ok(self.set_power_management_limit(milliwatts)?)
    }

    fn energy(&self) -> Result<u64, DriverError> {
        Ok(self.total_energy_consumption()?)
    }

    fn ecc_errors(&self, kind: EccKind, counter: EccCounter) -> Result<u64, DriverError> {
        let kind = match kind {
            EccKind::Corrected => MemoryError::Corrected,
            EccKind::Uncorrected => MemoryError::Uncorrected,
        };
        Ok(self.total_ecc_errors(kind, counter.into())?)
    }

    fn clear_ecc_errors(&mut self, counter: EccCounter) -> Result<(), DriverError> {
        Ok(self.clear_ecc_error_counts(counter.into())?)
    }

    fn processes(&self, kind: ProcessKind) -> Result<Vec<u32>, DriverError> {
        let newest = match kind {
            ProcessKind::Compute => self.running_compute_processes(),
            ProcessKind::Graphics => self.running_graphics_processes(),
            ProcessKind::MpsClient => self.mps_running_compute_processes(),
        };
        // Driver 470 has only the older functions.
        let is_missing =
            matches!(newest, Err(NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound));
        let processes = match kind {
            ProcessKind::Compute if is_missing => self.running_compute_processes_v2(),
            ProcessKind::Graphics if is_missing => self.running_graphics_processes_v2(),
            _ => newest,
        };
        Ok(processes?.iter().map(|process| process.pid).collect())
    }

    fn mig_instance_uuids(&self) -> Result<Vec<String>, DriverError> {
        let instances =
            (0..self.mig_device_count()?).filter_map(|index| self.mig_device_by_index(index).ok());
        instances.map(|instance| Ok(instance.uuid()?)).collect()
    }

    fn mig_instance_ids(&self) -> Result<Vec<InstanceIds>, DriverError> {
        let ids = |instance: nvml_wrapper::Device| {
            let gpu_instance = unwrapped::gpu_instance_id(&instance).ok();
            Ok(InstanceIds { uuid: Some(instance.uuid()?), gpu_instance })
        };
        let instances =
            (0..self.mig_device_count()?).filter_map(|index| self.mig_device_by_index(index).ok());
        instances.map(ids).collect()
    }

    fn is_accounting(&self) -> Result<bool, DriverError> {
        Ok(self.is_accounting_enabled()?)
    }

    fn set_accounting(&mut self, is_on: bool) -> Result<(), DriverError> {
        Ok(self.set_accounting(is_on)?)
    }

    fn process_accounts(&self) -> Result<Vec<ProcessAccount>, DriverError> {
        let account = |pid| {
            let stats = self.accounting_stats_for(pid)?;
            Ok(ProcessAccount {
                start_microseconds: stats.start_time,
                milliseconds: (!stats.is_running).then_some(stats.time),
                busy_percent: stats.gpu_utilization,
                peak_bytes: stats.max_memory_usage,
            })
        };
        let read = || text::distinct(self.accounting_pids()?).into_iter().map(account).collect();
        // A process may start, or push the oldest record out, between two of these calls.
        let has_changed = |accounts: &Result<_, NvmlError>| {
            matches!(accounts, Err(NvmlError::InsufficientSize(_) | NvmlError::NotFound))
        };
        let mut tries = std::iter::repeat_with(read).take(MOST_TRIES);
        Ok(tries.find(|accounts| !has_changed(accounts)).unwrap_or(Err(NvmlError::Timeout))?)
    }

    /// nvml-wrapper translates each id into that of the installed driver. So a reply may carry another
    /// id than was asked for, and the replies are matched by position.
    fn fields(&self) -> Result<Fields, DriverError> {
        let replies = self.field_values_for(&Field::USUAL.map(|field| FieldId(field as u32)))?;
        let number = |(field, reply)| field_number(self.nvml(), field, reply);
        Ok(Fields(Field::USUAL.into_iter().zip(replies).map(number).collect()))
    }

    fn field(&self, field: Field) -> Result<u64, DriverError> {
        let reply = self.field_values_for(&[FieldId(field as u32)])?.pop();
        field_number(self.nvml(), field, reply.ok_or(DriverError::NotSupported)?)
    }

    /// The general bit for a hardware slowdown is left out, since any change of clocks can set it.
    fn slowdown(&self) -> Result<Slowdown, DriverError> {
        let reasons = self.current_throttle_reasons()?;
        Ok(Slowdown {
            for_heat: reasons.contains(ThrottleReasons::HW_THERMAL_SLOWDOWN),
            for_power: reasons.contains(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN),
        })
    }

    fn temperature(&self) -> Result<u32, DriverError> {
        Ok(self.temperature(wrapped::TemperatureSensor::Gpu)?)
    }

    fn slowdown_temperature(&self) -> Result<u32, DriverError> {
        Ok(self.temperature_threshold(wrapped::TemperatureThreshold::Slowdown)?)
    }

    fn pcie_width(&self) -> Result<u32, DriverError> {
        Ok(self.current_pcie_link_width()?)
    }

    fn is_pcie_asleep(&self) -> Result<bool, DriverError> {
        Ok(self.current_pcie_link_gen()? < self.max_pcie_link_gen()?)
    }

    fn is_nvlink_active(&self, link: u32) -> Result<bool, DriverError> {
        match self.link_wrapper_for(link).is_active() {
            Ok(true) | Err(NvmlError::UnexpectedVariant(NVML_NVLINK_STATE_SLEEP)) => Ok(true),
            Ok(false) => {
                Ok(matches!(unwrapped::nvlink_state(self, link), Ok(NVML_NVLINK_STATE_SLEEP)))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn exceeds_sram_threshold(&self) -> Result<bool, DriverError> {
        Ok(unwrapped::exceeds_sram_threshold(self)?)
    }

    fn has_unrepairable_memory(&self) -> Result<bool, DriverError> {
        Ok(unwrapped::has_unrepairable_memory(self)?)
    }

    fn fabric(&self) -> Result<Fabric, DriverError> {
        Ok(unwrapped::fabric(self)?)
    }
}

fn field_number(
    nvml: &Nvml,
    field: Field,
    reply: Result<FieldValueSample, NvmlError>,
) -> Result<u64, DriverError> {
    static DRIVER: OnceLock<String> = OnceLock::new();
    if !field.is_known_to(DRIVER.get_or_init(|| nvml.sys_driver_version().unwrap_or_default())) {
        return Err(DriverError::NotSupported);
    }
    match reply?.value? {
        SampleValue::U32(number) => Ok(number.into()),
        SampleValue::U64(number) => Ok(number),
        SampleValue::I64(number @ 0..) => Ok(number.unsigned_abs()),
        other => Err(DriverError::Other(format!("NVML: {other:?} is no count"))),
    }
}

impl From<EccCounter> for wrapped::EccCounter {
    fn from(counter: EccCounter) -> Self {
        match counter {
            EccCounter::Volatile => Self::Volatile,
            EccCounter::Aggregate => Self::Aggregate,
        }
    }
}

impl From<NvmlError> for DriverError {
    fn from(error: NvmlError) -> Self {
        match error {
            NvmlError::LibloadingError(error) => Self::NoLibrary(
                error.source().map_or_else(|| error.to_string(), ToString::to_string),
            ),
            NvmlError::LibraryNotFound => Self::NoLibrary(error.to_string()),
            NvmlError::DriverNotLoaded => Self::NotLoaded,
            NvmlError::LibRmVersionMismatch => Self::VersionMismatch,
            NvmlError::NotSupported
            | NvmlError::FunctionNotFound
            | NvmlError::FailedToLoadSymbol(_)
            | NvmlError::UnexpectedVariant(DEPRECATED | ARGUMENT_VERSION_MISMATCH) => {
                Self::NotSupported
            }
            NvmlError::InvalidArg => Self::BadValue,
            NvmlError::NoPermission => Self::NoPermission,
            NvmlError::GpuLost => Self::Lost,
            NvmlError::ResetRequired => Self::NeedsReset,
            NvmlError::NotFound | NvmlError::UnexpectedVariant(GPU_NOT_FOUND) => Self::NotFound,
            other => Self::Other(format!("NVML: {other}")),
        }
    }
}
