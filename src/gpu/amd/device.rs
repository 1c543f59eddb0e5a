//! amdgpu and its GPUs, through their files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use super::metrics::{self, Metrics};
use super::model::Model;
use super::ras::{self, Errors};
use super::sysfs;
use super::topology::{Card, Entry, KFD, Topology, number_after};
use crate::gpu::{
    Activity, BadPages, Device, Driver, DriverError, EccCounter, EccKind, Part, PciId, PowerRange,
    ProcessKind,
};
use crate::os::{files, wait};

/// One run waits this long in all for resets to end, before it gives up on a power limit.
const TIME_FOR_RESET: Duration = Duration::from_secs(5);
/// The driver takes a limit of less than a watt as an order to change nothing.
const LEAST_MILLIWATTS: u32 = 1000;

pub struct Amdgpu {
    kfd: PathBuf,
    topology: Topology,
    version: Result<String, DriverError>,
    first_seen_busy: OnceLock<Instant>,
}

struct AmdDevice<'d> {
    driver: &'d Amdgpu,
    index: usize,
    gpu: &'d Entry,
    /// Each read of these counts polls the hardware, so health and usage share one.
    errors: OnceLock<Result<Errors, DriverError>>,
    bad_pages: OnceLock<Result<BadPages, DriverError>>,
}

impl Amdgpu {
    pub fn new(root: &Path, topology: Topology, version: Result<String, DriverError>) -> Self {
        Self { kfd: root.join(KFD), topology, version, first_seen_busy: OnceLock::new() }
    }

    /// Any job's hang can reset every card of a node, and that must not cost this job its cap.
    fn after_reset<T>(&self, call: impl Fn() -> Result<T, DriverError>) -> Result<T, DriverError> {
        let is_busy = |result: &Result<T, _>| matches!(result, Err(DriverError::Busy));
        let mut result = call();
        if is_busy(&result) {
            let waited = self.first_seen_busy.get_or_init(Instant::now).elapsed();
            wait::until(TIME_FOR_RESET.saturating_sub(waited), || {
                result = call();
                !is_busy(&result)
            });
        }
        result
    }

    /// Reads one of a card's power limits. The second half of an MI250 gives 0 for its limit.
    fn milliwatts(&self, card: &Card, name: &str) -> Result<u32, DriverError> {
        let file = sensor(card, name)?;
        let microwatts: u64 = self.after_reset(|| sysfs::number(&file))?;
        u32::try_from(microwatts / 1000).map_err(|_| DriverError::NotSupported)
    }
}

impl Driver for Amdgpu {
    fn version(&self) -> Result<String, DriverError> {
        self.version.clone()
    }

    fn count(&self) -> Result<u32, DriverError> {
        Ok(self.topology.gpus.len() as u32)
    }

    fn by_index(&self, index: u32) -> Result<Box<dyn Device + '_>, DriverError> {
        let index = index as usize;
        match self.topology.gpus.get(index).ok_or(DriverError::NotFound)? {
            gpu if gpu.is_denied => Err(DriverError::NoPermission),
            gpu => Ok(Box::new(AmdDevice {
                driver: self,
                index,
                gpu,
                errors: OnceLock::new(),
                bad_pages: OnceLock::new(),
            })),
        }
    }

    fn by_pci(&self, pci: PciId) -> Result<Box<dyn Device + '_>, DriverError> {
        let index = self.topology.gpus.iter().position(|gpu| gpu.pci == pci);
        self.by_index(index.ok_or(DriverError::NotFound)? as u32)
    }
}

pub fn name_of(card: &Card) -> String {
    let written = sysfs::text(&card.folder.join("product_name")).ok();
    written.filter(|name| !name.is_empty()).unwrap_or_else(|| card.model.name().to_owned())
}

fn sensor(card: &Card, name: &str) -> Result<PathBuf, DriverError> {
    Ok(files::entries(card.folder.join("hwmon")).min().ok_or(DriverError::NotSupported)?.join(name))
}

fn read_metrics(card: &Card) -> Result<Metrics, DriverError> {
    metrics::decode(&sysfs::bytes(&card.folder.join("gpu_metrics"))?)
        .ok_or(DriverError::NotSupported)
}

impl AmdDevice<'_> {
    /// The GPUs that have one power limit and one energy counter with this one. The first has the files.
    /// Returns `None` if they are not known.
    fn with_neighbours(&self) -> Option<Vec<&Entry>> {
        let Topology { gpus, has_hidden, .. } = &self.driver.topology;
        if self.gpu.card.model != Model::HalfOfMi250 {
            let of_card = gpus.iter().filter(|other| other.card.pci == self.gpu.card.pci);
            return (!(self.gpu.is_partition && *has_hidden)).then(|| of_card.collect());
        }
        // No file names the other half. So two halves count as a pair only if the one with the limit comes
        // just before the one without, both on the bus and among the render nodes.
        let start = self.index.checked_sub(usize::from(!self.is_first_half(self.gpu)?))?;
        let [first, second] = gpus.get(start..)?.first_chunk()?;
        let is_pair = self.is_first_half(first)?
            && !self.is_first_half(second)?
            && second.minor.checked_sub(first.minor) == Some(1);
        is_pair.then(|| vec![first, second])
    }

    fn is_first_half(&self, gpu: &Entry) -> Option<bool> {
        let limit = self.driver.milliwatts(&gpu.card, "power1_cap_default").ok()?;
        (gpu.card.model == Model::HalfOfMi250).then_some(limit > 0)
    }

    /// Only a card's first partition stands for the card's limit, so that only one record has it.
    fn limit(&self, name: &str) -> Result<u32, DriverError> {
        let is_first = self.gpu.pci == self.gpu.card.pci;
        let limit = if is_first { self.driver.milliwatts(&self.gpu.card, name)? } else { 0 };
        Some(limit).filter(|limit| *limit > 0).ok_or(DriverError::NotSupported)
    }

    fn degrees(&self, name: &str) -> Result<u32, DriverError> {
        Ok(sysfs::number::<u32>(&sensor(&self.gpu.card, name)?)? / 1000)
    }

    /// A process has a file for each GPU that it may use, so only memory or a queue there counts.
    fn is_used_by(process: &Path, gpu_id: u32) -> bool {
        let has_queue = |queue: PathBuf| sysfs::number(&queue.join("gpuid")) == Ok(gpu_id);
        sysfs::number(&process.join(format!("vram_{gpu_id}"))).is_ok_and(|bytes: u64| bytes > 0)
            || files::entries(process.join("queues")).any(has_queue)
    }
}

impl Device for AmdDevice<'_> {
    fn uuid(&self) -> Result<String, DriverError> {
        Ok(self.gpu.uuid.to_string())
    }

    fn pci(&self) -> Result<String, DriverError> {
        Ok(self.gpu.pci.to_string())
    }

    fn minor(&self) -> Result<u32, DriverError> {
        Ok(self.gpu.minor)
    }

    fn index(&self) -> Result<u32, DriverError> {
        Ok(self.index as u32)
    }

    fn name(&self) -> Result<String, DriverError> {
        Ok(name_of(&self.gpu.card))
    }

    fn runtime_name(&self) -> Result<String, DriverError> {
        let place = self.driver.topology.by_runtime.iter().position(|it| *it == self.gpu.minor);
        match place {
            _ if self.gpu.has_own_uuid => self.uuid(),
            Some(number) => Ok(number.to_string()),
            None => Err(DriverError::NotSupported),
        }
    }

    fn part(&self) -> Result<Part, DriverError> {
        if !self.gpu.is_partition && self.gpu.card.model != Model::HalfOfMi250 {
            return Err(DriverError::NotSupported);
        }
        let minors = self.with_neighbours().map(|all| all.iter().map(|gpu| gpu.minor).collect());
        Ok(Part { minors })
    }

    fn memory_bytes(&self) -> Result<u64, DriverError> {
        // The file has the memory of the whole card.
        match self.gpu.is_partition {
            true => Err(DriverError::NotSupported),
            false => sysfs::number(&self.gpu.card.folder.join("mem_info_vram_total")),
        }
    }

    fn serial(&self) -> Result<String, DriverError> {
        let serial = sysfs::text(&self.gpu.card.folder.join("serial_number"))?;
        Some(serial).filter(|serial| !serial.is_empty()).ok_or(DriverError::NotSupported)
    }

    fn power_limit(&self) -> Result<u32, DriverError> {
        self.limit("power1_cap")
    }

    fn power_range(&self) -> Result<PowerRange, DriverError> {
        // A virtual machine mostly may not change the limit.
        let file = fs::metadata(sensor(&self.gpu.card, "power1_cap")?);
        if !file.is_ok_and(|file| file.permissions().mode() & 0o200 != 0) {
            return Err(DriverError::NotSupported);
        }
        let (default, most) = (self.limit("power1_cap_default")?, self.limit("power1_cap_max")?);
        let least = self.limit("power1_cap_min").unwrap_or(0).max(LEAST_MILLIWATTS);
        Ok(PowerRange { least, most, default })
    }

    fn set_power_limit(&mut self, milliwatts: u32) -> Result<(), DriverError> {
        let file = sensor(&self.gpu.card, "power1_cap")?;
        self.driver.after_reset(|| sysfs::write(&file, u64::from(milliwatts) * 1000))
    }

    /// The parts of a card each get an equal share of its energy, so that their sum is true.
    fn energy(&self) -> Result<u64, DriverError> {
        let parts = self.with_neighbours().ok_or(DriverError::NotSupported)?;
        // An MI100 counts in 32 bits, and may start again any number of times under one job.
        let first = parts.first().filter(|first| first.card.model != Model::Mi100);
        let units = read_metrics(&first.ok_or(DriverError::NotSupported)?.card)?.energy;
        let units = u128::from(units.ok_or(DriverError::NotSupported)?);
        Ok(((units * 1000) >> 16) as u64 / parts.len() as u64)
    }

    /// The card has only the counts since the driver was loaded, so they serve for both counters.
    fn ecc_errors(&self, kind: EccKind, _: EccCounter) -> Result<u64, DriverError> {
        let errors = self.errors.get_or_init(|| ras::errors(&self.gpu.card.folder)).clone()?;
        Ok(match kind {
            EccKind::Corrected => errors.corrected,
            EccKind::Uncorrected => errors.uncorrected,
        })
    }

    fn processes(&self, kind: ProcessKind) -> Result<Vec<u32>, DriverError> {
        let gpu_id = self.gpu.gpu_id.filter(|_| kind == ProcessKind::Compute);
        let gpu_id = gpu_id.ok_or(DriverError::NotSupported)?;
        let processes = files::entries(self.driver.kfd.join("proc"));
        let users = processes.filter(|process| Self::is_used_by(process, gpu_id));
        Ok(users.filter_map(|process| number_after("", &process)).collect())
    }

    /// The second sensor is at the chip's hottest spot.
    fn temperature(&self) -> Result<u32, DriverError> {
        self.degrees("temp2_input")
    }

    fn slowdown_temperature(&self) -> Result<u32, DriverError> {
        self.degrees("temp2_crit")
    }

    /// The device's own `current_link_width` is that of a bridge inside the card.
    fn pcie_width(&self) -> Result<u32, DriverError> {
        let lanes = read_metrics(&self.gpu.card)?.pcie_width;
        lanes.filter(|lanes| *lanes <= 16).ok_or(DriverError::NotSupported)
    }

    fn activity(&self) -> Result<Activity, DriverError> {
        let Activity { busy_sum, ticks } = read_metrics(&self.gpu.card)?.activity;
        // A slow card slows all its partitions, but its busy time may be any partition's.
        Ok(Activity { busy_sum: busy_sum.filter(|_| !self.gpu.is_partition), ticks })
    }

    fn bad_pages(&self) -> Result<BadPages, DriverError> {
        self.bad_pages.get_or_init(|| ras::bad_pages(&self.gpu.card.folder)).clone()
    }

    fn xgmi_links_down(&self) -> Result<u32, DriverError> {
        read_metrics(&self.gpu.card)?.links_down.ok_or(DriverError::NotSupported)
    }

    fn metrics_version(&self) -> Result<String, DriverError> {
        match sysfs::bytes(&self.gpu.card.folder.join("gpu_metrics"))?[..] {
            [_, _, format, content, ..] => Ok(format!("{format}.{content}")),
            _ => Err(DriverError::NotSupported),
        }
    }
}
