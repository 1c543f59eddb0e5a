//! The backend for `--simulate DIR`, which answers from the simulator instead of NVML.

mod accounting;
mod health;
mod model;
mod quirks;

use std::io;
use std::path::{Path, PathBuf};

use serde_json::json;

use model::{Card, CardState, ComputeMode, Failure, Node, STATE_FILE, Simulator};

use super::mode::Mode;
use super::{
    Backend, Device, Driver, DriverError, EccCounter, EccKind, Fabric, Field, Fields, InstanceIds,
    KernelCard, PciId, PowerRange, ProcessAccount, ProcessKind, Slowdown,
};
use crate::os::host;
use crate::os::trust::{self, TrustError};

#[derive(Debug, thiserror::Error)]
pub enum SimulatorError {
    #[error("refusing the simulator's folder: {0}")]
    Untrusted(#[from] TrustError),
    #[error("cannot use the simulated node {}: {source}", .path.display())]
    Unusable { path: PathBuf, source: io::Error },
}

#[derive(Clone)]
pub struct SimulatedNode(Simulator);

impl SimulatedNode {
    /// Opens the simulated node in `folder`. If the folder has no node, makes a node with four
    /// GPUs.
    pub fn open(folder: &Path) -> Result<Self, SimulatorError> {
        let path = folder.join(STATE_FILE);
        let unusable = |source| SimulatorError::Unusable { path: path.clone(), source };
        trust::make_folder(folder, 0o755)?;
        let simulator = Simulator { folder: folder.to_owned(), is_hidden: |_| false };
        if !path.exists() {
            let _lock = simulator.lock().map_err(unusable)?;
            if !path.exists() {
                node_with_four_gpus().and_then(|node| simulator.save(&node)).map_err(unusable)?;
                let _ = std::fs::File::create_new(folder.join("kmsg"));
            }
        }
        // `load` would keep the file open, and the worker process would close that file.
        simulator.read().map_err(unusable)?;
        Ok(Self(simulator))
    }
}

fn node_with_four_gpus() -> io::Result<Node> {
    let describe = |(minor, (id, bus)): (u32, (&str, u8))| {
        json!({
            "uuid": format!("GPU-{id}-5c1e-4a6b-9d20-00000000000{minor}"),
            "name": "Simulated H100",
            "pci": format!("00000000:{bus:02X}:00.0"),
            "minor": minor,
        })
    };
    let ids_and_buses =
        [("a1f3c9d0", 0x17), ("b27e5d14", 0x3b), ("c8d94a62", 0x86), ("d40b7e98", 0xaf)];
    let gpus: Vec<_> = (0..).zip(ids_and_buses).map(describe).collect();
    Ok(serde_json::from_value(json!({"boot_id": "first", "gpus": gpus}))?)
}

impl Backend for SimulatedNode {
    fn start_driver(&self) -> Result<Box<dyn Driver>, DriverError> {
        self.0.call("nvmlInit_v2", None)?;
        Ok(Box::new(self.0.clone()))
    }

    fn has_gpu(&self) -> bool {
        self.0.load().is_ok_and(|node| !node.gpus.is_empty())
    }

    fn has_driver_library(&self) -> bool {
        self.has_gpu()
    }

    fn gpus_in_kernel(&self) -> usize {
        self.0.load().map_or(0, |node| node.gpus.len())
    }

    fn kernel_cards(&self) -> Vec<KernelCard> {
        let kernel_entry = |card: Card| {
            Some(KernelCard {
                pci: card.pci.parse().ok()?,
                minor: card.minor,
                uuid: card.uuid.try_into().ok(),
                model: card.name,
                has_mig_instances: !card.mig.is_empty(),
            })
        };
        self.0
            .load()
            .ok()
            .and_then(|node| node.gpus.iter().cloned().map(kernel_entry).collect())
            .unwrap_or_default()
    }

    fn hides_gpus(&self) -> bool {
        self.0.load().is_ok_and(|node| {
            node.gpus.iter().any(|card| matches!(card.state, CardState::Hidden | CardState::Denied))
        })
    }

    fn is_in_first_pid_namespace(&self) -> bool {
        self.0.load().is_ok_and(|node| !node.in_container)
    }

    fn uptime(&self) -> io::Result<f64> {
        self.0.load()?.uptime_seconds.map_or_else(host::uptime, Ok)
    }

    fn driver_load(&self) -> Option<u64> {
        Some(self.0.load().ok()?.driver_reloads)
    }

    fn boot_id(&self) -> io::Result<String> {
        Ok(self.0.load()?.boot_id.clone())
    }
}

impl Driver for Simulator {
    fn version(&self) -> Result<String, DriverError> {
        Ok(self.call("nvmlSystemGetDriverVersion", None)?.driver.clone())
    }

    fn count(&self) -> Result<u32, DriverError> {
        Ok(self.count()?)
    }

    fn by_index(&self, index: u32) -> Result<Box<dyn Device + '_>, DriverError> {
        Ok(Box::new(SimulatedDevice { simulator: self, gpu: self.by_index(index)? }))
    }

    fn by_pci(&self, pci: PciId) -> Result<Box<dyn Device + '_>, DriverError> {
        Ok(Box::new(SimulatedDevice { simulator: self, gpu: self.by_pci(&pci.to_string())? }))
    }
}

struct SimulatedDevice<'s> {
    simulator: &'s Simulator,
    gpu: usize,
}

impl SimulatedDevice<'_> {
    fn ask(&self, call: &str) -> Result<Card, Failure> {
        self.simulator.ask(call, self.gpu)
    }

    fn health<T>(
        &self,
        call: &str,
        pick: impl FnOnce(&health::Health) -> Option<T>,
    ) -> Result<T, DriverError> {
        pick(&self.ask(call)?.health).ok_or(DriverError::NotSupported)
    }

    fn field_values<const N: usize>(
        &self,
        fields: [Field; N],
    ) -> Result<[Option<u64>; N], Failure> {
        let card = self.ask("nvmlDeviceGetFieldValues")?;
        let driver = self.simulator.load().map_err(|_| Failure::Unknown)?.driver.clone();
        Ok(fields.map(|field| {
            let number = field as u32;
            let has_moved = number > 250 && health::is_at_least(&driver, [580, 82]);
            let value = card.field(if has_moved { number + 18 } else { number }, &driver);
            value.filter(|_| field.is_known_to(&driver))
        }))
    }
}

impl Device for SimulatedDevice<'_> {
    fn uuid(&self) -> Result<String, DriverError> {
        Ok(self.ask("nvmlDeviceGetUUID")?.uuid)
    }

    fn pci(&self) -> Result<String, DriverError> {
        Ok(self.ask("nvmlDeviceGetPciInfo_v3")?.pci)
    }

    fn minor(&self) -> Result<u32, DriverError> {
        Ok(self.ask("nvmlDeviceGetMinorNumber")?.minor)
    }

    fn index(&self) -> Result<u32, DriverError> {
        Ok(self.simulator.index_of(self.gpu)?)
    }

    fn name(&self) -> Result<String, DriverError> {
        Ok(self.ask("nvmlDeviceGetName")?.name)
    }

    fn mig_enabled(&self) -> Result<bool, DriverError> {
        Ok(!self.ask("nvmlDeviceGetMigMode")?.mig.is_empty())
    }

    fn mig_instances(&self) -> Result<Vec<String>, DriverError> {
        let card = self.ask("nvmlDeviceGetMaxMigDeviceCount")?;
        Ok(card.mig.iter().map(|profile| card.instance_name(profile)).collect())
    }

    fn mode(&self) -> Result<Mode, DriverError> {
        Ok(match self.ask("nvmlDeviceGetComputeMode")?.mode {
            ComputeMode::Shared => Mode::Shared,
            ComputeMode::Exclusive => Mode::Exclusive,
            ComputeMode::Prohibited => Mode::Prohibited,
        })
    }

    fn set_mode(&mut self, mode: Mode) -> Result<(), DriverError> {
        let mode = match mode {
            Mode::Shared => ComputeMode::Shared,
            Mode::Exclusive => ComputeMode::Exclusive,
            Mode::Prohibited => ComputeMode::Prohibited,
        };
        Ok(self.simulator.set_mode(self.gpu, mode)?)
    }

    fn memory_bytes(&self) -> Result<u64, DriverError> {
        Ok(self.ask("nvmlDeviceGetMemoryInfo_v2")?.memory_mib << 20)
    }

    fn used_memory_bytes(&self) -> Result<u64, DriverError> {
        Ok(self.ask("nvmlDeviceGetMemoryInfo_v2")?.used_memory_mib << 20)
    }

    fn serial(&self) -> Result<String, DriverError> {
        Ok(self.ask("nvmlDeviceGetSerial")?.serial())
    }

    fn compute_capability(&self) -> Result<(u32, u32), DriverError> {
        Ok(self.ask("nvmlDeviceGetCudaComputeCapability")?.compute_capability)
    }

    fn is_persistent(&self) -> Result<bool, DriverError> {
        Ok(self.ask("nvmlDeviceGetPersistenceMode")?.persistence)
    }

    fn power_limit(&self) -> Result<u32, DriverError> {
        Ok(self.ask("nvmlDeviceGetPowerManagementLimit")?.power.limit * 1000)
    }

    fn power_range(&self) -> Result<PowerRange, DriverError> {
        let power = self.ask("nvmlDeviceGetPowerManagementLimitConstraints")?.power;
        Ok(PowerRange {
            least: power.least * 1000,
            most: power.most * 1000,
            default: power.default * 1000,
        })
    }

    fn set_power_limit(&mut self, milliwatts: u32) -> Result<(), DriverError> {
        Ok(self.simulator.set_power_limit(self.gpu, milliwatts)?)
    }

    fn energy(&self) -> Result<u64, DriverError> {
        Ok(self.ask("nvmlDeviceGetTotalEnergyConsumption")?.energy_millijoules)
    }

    fn ecc_errors(&self, kind: EccKind, counter: EccCounter) -> Result<u64, DriverError> {
        let uncorrected = matches!(kind, EccKind::Uncorrected);
        Ok(self.simulator.ecc_errors(self.gpu, uncorrected, counter == EccCounter::Aggregate)?)
    }

    fn clear_ecc_errors(&mut self, counter: EccCounter) -> Result<(), DriverError> {
        Ok(self.simulator.clear_ecc_errors(self.gpu, counter == EccCounter::Aggregate)?)
    }

    fn processes(&self, kind: ProcessKind) -> Result<Vec<u32>, DriverError> {
        let call = match kind {
            ProcessKind::Compute => model::COMPUTE_PROCESSES,
            ProcessKind::Graphics => model::GRAPHICS_PROCESSES,
            ProcessKind::MpsClient => model::MPS_PROCESSES,
        };
        Ok(self.ask(call)?.live_processes(call))
    }

    fn mig_instance_uuids(&self) -> Result<Vec<String>, DriverError> {
        let card = self.ask("nvmlDeviceGetMaxMigDeviceCount")?;
        Ok((0..card.mig.len()).map(|place| card.instance_uuid(place)).collect())
    }

    fn mig_instance_ids(&self) -> Result<Vec<InstanceIds>, DriverError> {
        let card = self.ask("nvmlDeviceGetMaxMigDeviceCount")?;
        let ids = |place| InstanceIds {
            uuid: Some(card.instance_uuid(place)),
            gpu_instance: Some(Card::gpu_instance_id(place)),
        };
        Ok((0..card.mig.len()).map(ids).collect())
    }

    fn is_accounting(&self) -> Result<bool, DriverError> {
        Ok(self.simulator.is_accounting(self.gpu)?)
    }

    fn set_accounting(&mut self, is_on: bool) -> Result<(), DriverError> {
        Ok(self.simulator.set_accounting(self.gpu, is_on)?)
    }

    fn process_accounts(&self) -> Result<Vec<ProcessAccount>, DriverError> {
        let records = self.simulator.accounts("nvmlDeviceGetAccountingPids", self.gpu)?;
        let account = |record: accounting::Account| ProcessAccount {
            start_microseconds: record.start_microseconds,
            milliseconds: record.milliseconds,
            busy_percent: record.busy_percent,
            peak_bytes: record.peak_mib.map(|mib| mib << 20),
        };
        Ok(records.into_iter().map(account).collect())
    }

    fn fields(&self) -> Result<Fields, DriverError> {
        let values = self.field_values(Field::USUAL)?;
        Ok(Fields(values.map(|value| value.ok_or(DriverError::NotSupported)).into()))
    }

    fn field(&self, field: Field) -> Result<u64, DriverError> {
        let [value] = self.field_values([field])?;
        value.ok_or(DriverError::NotSupported)
    }

    fn slowdown(&self) -> Result<Slowdown, DriverError> {
        let bits = self.simulator.clock_reasons(self.gpu)?;
        Ok(Slowdown { for_heat: bits & 0x40 != 0, for_power: bits & 0x80 != 0 })
    }

    fn temperature(&self) -> Result<u32, DriverError> {
        self.health("nvmlDeviceGetTemperature", |health| health.temperature)
    }

    fn slowdown_temperature(&self) -> Result<u32, DriverError> {
        self.health("nvmlDeviceGetTemperatureThreshold", |health| health.slowdown_temperature)
    }

    fn pcie_width(&self) -> Result<u32, DriverError> {
        self.health("nvmlDeviceGetCurrPcieLinkWidth", |health| health.pcie_width)
    }

    fn is_pcie_asleep(&self) -> Result<bool, DriverError> {
        let generations =
            self.health("nvmlDeviceGetCurrPcieLinkGeneration", |health| health.pcie_generation);
        generations.map(|[present, highest]| present < highest)
    }

    fn has_unrepairable_memory(&self) -> Result<bool, DriverError> {
        self.health("nvmlDeviceGetUnrepairableMemoryFlag_v1", |health| health.unrepairable_memory)
    }

    fn is_nvlink_active(&self, link: u32) -> Result<bool, DriverError> {
        self.health("nvmlDeviceGetNvLinkState", |health| {
            Some(health.is_nvlink_active(link)? || health.nvlinks_sleep)
        })
    }

    fn exceeds_sram_threshold(&self) -> Result<bool, DriverError> {
        self.health("nvmlDeviceGetSramEccErrorStatus", |health| health.sram_threshold_exceeded)
    }

    fn fabric(&self) -> Result<Fabric, DriverError> {
        self.health("nvmlDeviceGetGpuFabricInfoV", |health| {
            let (state, status, summary) = health.fabric?;
            Some(Fabric::new(state, status, summary, health.fabric_mask))
        })
    }
}

impl From<Failure> for DriverError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NotSupported => Self::NotSupported,
            Failure::NoPermission => Self::NoPermission,
            Failure::NotFound => Self::NotFound,
            Failure::DriverNotLoaded => Self::NotLoaded,
            Failure::GpuLost => Self::Lost,
            Failure::ResetRequired => Self::NeedsReset,
            Failure::VersionMismatch => Self::VersionMismatch,
            Failure::InvalidArgument => Self::BadValue,
            Failure::Unknown => Self::Other(format!("NVML: {failure:?}")),
        }
    }
}
