//! NVIDIA's driver, through NVML.

use std::ffi::CString;
use std::path::Path;

use nvml_wrapper_sys::bindings as header;

use super::calls::{self, Card, Nvml, Plain, function};
use super::failure::Failure;
use crate::gpu::{
    Device, Driver, DriverError, EccCounter, EccKind, Fabric, Field, Fields, InstanceIds, Mode,
    PciId, PowerRange, ProcessAccount, ProcessKind, Slowdown,
};
use crate::os::text;

const SHARED: u32 = header::nvmlComputeMode_enum_NVML_COMPUTEMODE_DEFAULT;
const EXCLUSIVE: u32 = header::nvmlComputeMode_enum_NVML_COMPUTEMODE_EXCLUSIVE_PROCESS;
const EXCLUSIVE_THREAD: u32 = header::nvmlComputeMode_enum_NVML_COMPUTEMODE_EXCLUSIVE_THREAD;
const PROHIBITED: u32 = header::nvmlComputeMode_enum_NVML_COMPUTEMODE_PROHIBITED;

const MOST_TRIES: usize = 5;

/// This driver moved the fields from 251 to 255 up by 18.
const FIRST_WITH_MOVED_FIELDS: [u32; 2] = [580, 82];

struct StartedDriver {
    nvml: Nvml,
    has_moved_fields: bool,
}

struct OpenCard<'n> {
    card: Card<'n>,
    has_moved_fields: bool,
}

pub fn start(library: &Path) -> Result<Box<dyn Driver>, DriverError> {
    let nvml = Nvml::start(library)?;
    let version = nvml.version().unwrap_or_default();
    let numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    Ok(Box::new(StartedDriver { nvml, has_moved_fields: numbers.ge(FIRST_WITH_MOVED_FIELDS) }))
}

impl Driver for StartedDriver {
    fn version(&self) -> Result<String, DriverError> {
        Ok(self.nvml.version()?)
    }

    fn count(&self) -> Result<u32, DriverError> {
        Ok(self.nvml.count()?)
    }

    fn by_index(&self, index: u32) -> Result<Box<dyn Device + '_>, DriverError> {
        Ok(Box::new(OpenCard {
            card: self.nvml.by_index(index)?,
            has_moved_fields: self.has_moved_fields,
        }))
    }

    fn by_pci(&self, pci: PciId) -> Result<Box<dyn Device + '_>, DriverError> {
        let id = CString::new(pci.to_string()).map_err(|_| DriverError::BadValue)?;
        Ok(Box::new(OpenCard {
            card: self.nvml.by_pci(&id)?,
            has_moved_fields: self.has_moved_fields,
        }))
    }
}

impl Device for OpenCard<'_> {
    fn uuid(&self) -> Result<String, DriverError> {
        Ok(self.card.get_text(function!(nvmlDeviceGetUUID))?)
    }

    fn pci(&self) -> Result<String, DriverError> {
        Ok(calls::to_string(&self.card.get(function!(nvmlDeviceGetPciInfo_v3))?.busId))
    }

    fn minor(&self) -> Result<u32, DriverError> {
        Ok(self.card.get(function!(nvmlDeviceGetMinorNumber))?)
    }

    fn index(&self) -> Result<u32, DriverError> {
        Ok(self.card.get(function!(nvmlDeviceGetIndex))?)
    }

    fn name(&self) -> Result<String, DriverError> {
        Ok(self.card.get_text(function!(nvmlDeviceGetName))?)
    }

    fn mig_enabled(&self) -> Result<bool, DriverError> {
        let (current, _pending) = self.card.get_pair(function!(nvmlDeviceGetMigMode))?;
        Ok(current != 0)
    }

    fn mig_instances(&self) -> Result<Vec<String>, DriverError> {
        // Like Slurm, stop at the first index that is unused.
        let instances = self.places_for_instances()?.map_while(Result::ok);
        instances.map(|instance| Ok(instance.get_text(function!(nvmlDeviceGetName))?)).collect()
    }

    fn mode(&self) -> Result<Mode, DriverError> {
        match self.card.get(function!(nvmlDeviceGetComputeMode))? {
            SHARED => Ok(Mode::Shared),
            EXCLUSIVE | EXCLUSIVE_THREAD => Ok(Mode::Exclusive),
            PROHIBITED => Ok(Mode::Prohibited),
            other => Err(DriverError::Other(format!("NVML: {other} is no known compute mode"))),
        }
    }

    fn set_mode(&mut self, mode: Mode) -> Result<(), DriverError> {
        let number = match mode {
            Mode::Shared => SHARED,
            Mode::Exclusive => EXCLUSIVE,
            Mode::Prohibited => PROHIBITED,
        };
        Ok(self.card.set(function!(nvmlDeviceSetComputeMode), number)?)
    }

    fn memory_bytes(&self) -> Result<u64, DriverError> {
        type Memory = header::nvmlMemory_v2_t;
        let asked = Memory { version: version_of::<Memory>(2), ..Plain::zeroed() };
        Ok(self.card.get_versioned(function!(nvmlDeviceGetMemoryInfo_v2), asked)?.total)
    }

    fn compute_capability(&self) -> Result<(u32, u32), DriverError> {
        let (major, minor) = self.card.get_pair(function!(nvmlDeviceGetCudaComputeCapability))?;
        Ok((major.unsigned_abs(), minor.unsigned_abs()))
    }

    fn is_persistent(&self) -> Result<bool, DriverError> {
        is_on(self.card.get(function!(nvmlDeviceGetPersistenceMode))?)
    }

    fn power_limit(&self) -> Result<u32, DriverError> {
        Ok(self.card.get(function!(nvmlDeviceGetPowerManagementLimit))?)
    }

    fn power_range(&self) -> Result<PowerRange, DriverError> {
        let (least, most) =
            self.card.get_pair(function!(nvmlDeviceGetPowerManagementLimitConstraints))?;
        let default = self.card.get(function!(nvmlDeviceGetPowerManagementDefaultLimit))?;
        Ok(PowerRange { least, most, default })
    }

    fn set_power_limit(&mut self, milliwatts: u32) -> Result<(), DriverError> {
        Ok(self.card.set(function!(nvmlDeviceSetPowerManagementLimit), milliwatts)?)
    }

    fn energy(&self) -> Result<u64, DriverError> {
        Ok(self.card.get(function!(nvmlDeviceGetTotalEnergyConsumption))?)
    }

    fn ecc_errors(&self, kind: EccKind, counter: EccCounter) -> Result<u64, DriverError> {
        let kind = match kind {
            EccKind::Corrected => header::nvmlMemoryErrorType_enum_NVML_MEMORY_ERROR_TYPE_CORRECTED,
            EccKind::Uncorrected => {
                header::nvmlMemoryErrorType_enum_NVML_MEMORY_ERROR_TYPE_UNCORRECTED
            }
        };
        Ok(self.card.ecc_count(kind, number_of(counter))?)
    }

    fn clear_ecc_errors(&mut self, counter: EccCounter) -> Result<(), DriverError> {
        Ok(self.card.set(function!(nvmlDeviceClearEccErrorCounts), number_of(counter))?)
    }

    fn processes(&self, kind: ProcessKind) -> Result<Vec<u32>, DriverError> {
        let newest = self.card.get_list(match kind {
            ProcessKind::Compute => function!(nvmlDeviceGetComputeRunningProcesses_v3),
            ProcessKind::Graphics => function!(nvmlDeviceGetGraphicsRunningProcesses_v3),
            ProcessKind::MpsClient => function!(nvmlDeviceGetMPSComputeRunningProcesses_v3),
        });
        // Driver 470 has only the older functions.
        let processes = match (newest, kind) {
            (Err(Failure::FUNCTION_NOT_FOUND), ProcessKind::Compute) => {
                self.card.get_list(function!(nvmlDeviceGetComputeRunningProcesses_v2))
            }
            (Err(Failure::FUNCTION_NOT_FOUND), ProcessKind::Graphics) => {
                self.card.get_list(function!(nvmlDeviceGetGraphicsRunningProcesses_v2))
            }
            (processes, _) => processes,
        };
        Ok(processes?.iter().map(|process| process.pid).collect())
    }

    fn mig_instance_uuids(&self) -> Result<Vec<String>, DriverError> {
        let instances = self.places_for_instances()?.flatten();
        instances.map(|instance| Ok(instance.get_text(function!(nvmlDeviceGetUUID))?)).collect()
    }

    fn mig_instance_ids(&self) -> Result<Vec<InstanceIds>, DriverError> {
        let ids = |instance: Card| {
            let gpu_instance = instance.get(function!(nvmlDeviceGetGpuInstanceId)).ok();
            let uuid = instance.get_text(function!(nvmlDeviceGetUUID))?;
            Ok(InstanceIds { uuid: Some(uuid), gpu_instance })
        };
        self.places_for_instances()?.flatten().map(ids).collect()
    }

    fn is_accounting(&self) -> Result<bool, DriverError> {
        is_on(self.card.get(function!(nvmlDeviceGetAccountingMode))?)
    }

    fn set_accounting(&mut self, is_on: bool) -> Result<(), DriverError> {
        Ok(self.card.set(function!(nvmlDeviceSetAccountingMode), is_on.into())?)
    }

    fn process_accounts(&self) -> Result<Vec<ProcessAccount>, DriverError> {
        let account = |pid| {
            let stats = self.card.get_of(function!(nvmlDeviceGetAccountingStats), pid)?;
            // NVML gives -1 for a value that is not available.
            Ok(ProcessAccount {
                start_microseconds: stats.startTime,
                milliseconds: (stats.isRunning == 0).then_some(stats.time),
                busy_percent: Some(stats.gpuUtilization).filter(|percent| *percent != u32::MAX),
                peak_bytes: Some(stats.maxMemoryUsage).filter(|bytes| *bytes != u64::MAX),
            })
        };
        let pids = || self.card.get_list(function!(nvmlDeviceGetAccountingPids));
        let read = || text::distinct(pids()?).into_iter().map(account).collect();
        // A process may start, or push the oldest record out, between two of these calls.
        let has_changed = |accounts: &Result<_, Failure>| {
            matches!(accounts, Err(Failure::INSUFFICIENT_SIZE | Failure::NOT_FOUND))
        };
        let mut tries = std::iter::repeat_with(read).take(MOST_TRIES);
        Ok(tries.find(|accounts| !has_changed(accounts)).unwrap_or(Err(Failure::TIMEOUT))?)
    }

    fn fields(&self) -> Result<Fields, DriverError> {
        let answers = self.card.field_values(&Field::USUAL.map(|field| self.id_of(field)))?;
        Ok(Fields(answers.into_iter().map(|answer| answer.ok()?).collect()))
    }

    fn field(&self, field: Field) -> Result<u64, DriverError> {
        let answer = self.card.field_values(&[self.id_of(field)])?.pop();
        let count = answer.ok_or(DriverError::NotSupported)??;
        count.ok_or_else(|| DriverError::Other("NVML: the value is no count".to_owned()))
    }

    /// The general bit for a hardware slowdown is left out, since any change of clocks can set it.
    fn slowdown(&self) -> Result<Slowdown, DriverError> {
        let reasons = self.card.get(function!(nvmlDeviceGetCurrentClocksThrottleReasons))?;
        let has = |bit: u32| reasons & u64::from(bit) != 0;
        Ok(Slowdown {
            for_heat: has(header::nvmlClocksThrottleReasonHwThermalSlowdown),
            for_power: has(header::nvmlClocksThrottleReasonHwPowerBrakeSlowdown),
        })
    }

    fn temperature(&self) -> Result<u32, DriverError> {
        let sensor = header::nvmlTemperatureSensors_enum_NVML_TEMPERATURE_GPU;
        Ok(self.card.get_of(function!(nvmlDeviceGetTemperature), sensor)?)
    }

    fn slowdown_temperature(&self) -> Result<u32, DriverError> {
        let threshold = header::nvmlTemperatureThresholds_enum_NVML_TEMPERATURE_THRESHOLD_SLOWDOWN;
        Ok(self.card.get_of(function!(nvmlDeviceGetTemperatureThreshold), threshold)?)
    }

    fn pcie_width(&self) -> Result<u32, DriverError> {
        Ok(self.card.get(function!(nvmlDeviceGetCurrPcieLinkWidth))?)
    }

    fn is_nvlink_active(&self, link: u32) -> Result<bool, DriverError> {
        is_on(self.card.get_of(function!(nvmlDeviceGetNvLinkState), link)?)
    }

    fn exceeds_sram_threshold(&self) -> Result<bool, DriverError> {
        type Status = header::nvmlEccSramErrorStatus_t;
        let asked = Status { version: version_of::<Status>(1), ..Plain::zeroed() };
        let status = self.card.get_versioned(function!(nvmlDeviceGetSramEccErrorStatus), asked)?;
        Ok(status.bThresholdExceeded != 0)
    }

    fn fabric(&self) -> Result<Fabric, DriverError> {
        // Version 2 of the structure is the start of version 3.
        let ask = |version| {
            let asked = header::nvmlGpuFabricInfo_v3_t { version, ..Plain::zeroed() };
            self.card.get_versioned(function!(nvmlDeviceGetGpuFabricInfoV), asked)
        };
        let info = match ask(version_of::<header::nvmlGpuFabricInfo_v3_t>(3)) {
            Err(Failure::ARGUMENT_VERSION_MISMATCH) => {
                ask(version_of::<header::nvmlGpuFabricInfo_v2_t>(2))
            }
            answer => answer,
        }?;
        Ok(Fabric { state: info.state, status: info.status, health: info.healthSummary })
    }
}

impl OpenCard<'_> {
    /// NVML counts how many MIG instances the card could have, so some places are empty.
    fn places_for_instances(
        &self,
    ) -> Result<impl Iterator<Item = Result<Card<'_>, Failure>>, Failure> {
        let most = self.card.get(function!(nvmlDeviceGetMaxMigDeviceCount))?;
        Ok((0..most).map(|index| self.card.mig_instance(index)))
    }

    fn id_of(&self, field: Field) -> u32 {
        match field as u32 {
            id @ 251..=255 if self.has_moved_fields => id + 18,
            id => id,
        }
    }
}

fn is_on(state: u32) -> Result<bool, DriverError> {
    match state {
        header::nvmlEnableState_enum_NVML_FEATURE_DISABLED => Ok(false),
        header::nvmlEnableState_enum_NVML_FEATURE_ENABLED => Ok(true),
        other => Err(DriverError::Other(format!("NVML: {other} is neither on nor off"))),
    }
}

fn number_of(counter: EccCounter) -> u32 {
    match counter {
        EccCounter::Volatile => header::nvmlEccCounterType_enum_NVML_VOLATILE_ECC,
        EccCounter::Aggregate => header::nvmlEccCounterType_enum_NVML_AGGREGATE_ECC,
    }
}

/// NVML wants a structure's size and version in its first field.
const fn version_of<T>(version: u32) -> u32 {
    size_of::<T>() as u32 | version << 24
}
