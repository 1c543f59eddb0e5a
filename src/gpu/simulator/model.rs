//! Keeps a node's GPUs in a JSON file, and answers calls as NVML would.
//!
//! This file is built twice: into gpumode for `--simulate`, and into the `libnvidia-ml.so.1` that
//! the tests load. So this file imports only its sibling files, and uses NVML's numbers.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use serde::{Deserialize, Serialize};

use super::accounting::{Account, Accounting};
use super::health::Health;
pub use super::quirks::Failure;
use super::quirks::{Effect, Quirk};

pub const STATE_FILE: &str = "node.json";
pub const COMPUTE_PROCESSES: &str = "nvmlDeviceGetComputeRunningProcesses_v3";
pub const GRAPHICS_PROCESSES: &str = "nvmlDeviceGetGraphicsRunningProcesses_v3";
pub const MPS_PROCESSES: &str = "nvmlDeviceGetMPSComputeRunningProcesses_v3";
const CALL_LOG: &str = "calls.log";
const LOCK_FILE: &str = "node.lock";

/// Values of `nvmlComputeMode_t`.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ComputeMode {
    #[default]
    Shared = 0,
    Prohibited = 2,
    Exclusive = 3,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    #[serde(default)]
    pub boot_id: String,
    #[serde(default = "default_driver")]
    pub driver: String,
    #[serde(default)]
    pub driver_reloads: u64,
    /// Left out, it is the real node's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uptime_seconds: Option<f64>,
    /// The GPUs are listed in NVML's order.
    pub gpus: Vec<Card>,
    #[serde(default)]
    pub quirks: Vec<Quirk>,
    /// Callers count as outside the first PID namespace, and so see no finished process's record.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_container: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Card {
    pub uuid: String,
    pub name: String,
    pub pci: String,
    pub minor: u32,
    #[serde(default)]
    pub mode: ComputeMode,
    #[serde(default)]
    pub state: CardState,
    /// The profiles of the GPU's MIG instances. A GPU with any instance is in MIG mode.
    #[serde(default)]
    pub mig: Vec<String>,
    #[serde(default = "default_memory")]
    pub memory_mib: u64,
    #[serde(default)]
    pub used_memory_mib: u64,
    #[serde(default = "default_capability")]
    pub compute_capability: (u32, u32),
    #[serde(default = "default_persistence")]
    pub persistence: bool,
    #[serde(default)]
    pub power: Power,
    #[serde(default)]
    pub energy_millijoules: u64,
    #[serde(default)]
    pub ecc: Ecc,
    /// The ids of the processes on the GPU. A process that has ended is not reported.
    #[serde(default)]
    pub processes: Vec<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub graphics_processes: Vec<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mps_processes: Vec<u32>,
    /// These compute processes are reported even though they have ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stale_processes: Vec<u32>,
    #[serde(default, skip_serializing_if = "Health::is_usual")]
    pub health: Health,
    #[serde(default, skip_serializing_if = "Accounting::is_usual")]
    pub accounting: Accounting,
}

fn default_driver() -> String {
    "580.65.06".to_owned()
}

fn default_memory() -> u64 {
    81_559
}

fn default_capability() -> (u32, u32) {
    (9, 0)
}

fn default_persistence() -> bool {
    true
}

/// A GPU's power limits, in watts.
#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Power {
    pub limit: u32,
    pub default: u32,
    pub least: u32,
    pub most: u32,
}

impl Default for Power {
    fn default() -> Self {
        Self { limit: 700, default: 700, least: 200, most: 700 }
    }
}

/// Each array holds the count of corrected errors, then the count of uncorrected errors.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ecc {
    pub volatile: [u64; 2],
    pub aggregate: [u64; 2],
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CardState {
    #[default]
    Ok,
    Lost,
    /// The GPU is lost, and NVML no longer counts it.
    Vanished,
    /// The GPU is outside the caller's device cgroup, and NVML gives it no index.
    Hidden,
    /// The GPU is outside the caller's device cgroup, but NVML still counts it.
    Denied,
}

impl Card {
    /// The live ones among the processes that an NVML function lists.
    pub fn live_processes(&self, call: &str) -> Vec<u32> {
        let listed = match call {
            GRAPHICS_PROCESSES => &self.graphics_processes,
            MPS_PROCESSES => &self.mps_processes,
            _ => &self.processes,
        };
        // A zombie has no `VmSize` line. It has released its GPU, unless its other threads live.
        let is_alive = |pid: &u32| {
            let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
            let threads = || fs::read_dir(format!("/proc/{pid}/task")).map_or(0, Iterator::count);
            String::from_utf8_lossy(&status).contains("\nVmSize:") || threads() > 1
        };
        let stale = self.stale_processes.iter().filter(|_| call == COMPUTE_PROCESSES);
        listed.iter().copied().filter(is_alive).chain(stale.copied()).collect()
    }

    pub fn field(&self, number: u32, driver: &str) -> Option<u64> {
        self.health.field(number, driver, self.ecc.volatile, !self.mig.is_empty())
    }

    /// Each card gets a number of its own from its UUID.
    pub fn serial(&self) -> String {
        format!(
            "165{:010}",
            self.uuid.bytes().fold(0_u32, |sum, byte| sum.wrapping_mul(31) ^ u32::from(byte))
        )
    }

    pub fn instance_uuid(&self, place: usize) -> String {
        format!("MIG-{place}{}", self.uuid.get("GPU-a".len()..).unwrap_or_default())
    }

    /// As on a real card, the id is not the instance's place.
    pub fn gpu_instance_id(place: usize) -> u32 {
        place as u32 + 1
    }

    pub fn instance_name(&self, profile: &str) -> String {
        format!("{} MIG {profile}", self.name)
    }
}

impl Node {
    fn card(&self, gpu: usize) -> Result<Card, Failure> {
        let card = self.gpus.get(gpu).cloned().ok_or(Failure::InvalidArgument)?;
        match card.state {
            CardState::Ok => Ok(card),
            CardState::Lost | CardState::Vanished => Err(Failure::GpuLost),
            CardState::Hidden | CardState::Denied => Err(Failure::NoPermission),
        }
    }

    fn effects(&self, call: &str, gpu: Option<usize>) -> Vec<Effect> {
        self.quirks.iter().filter_map(|quirk| quirk.effect_on(call, gpu)).collect()
    }
}

/// Simulates the node in a folder. Every call checks the file, so processes see each other's
/// changes.
#[derive(Clone)]
pub struct Simulator {
    pub folder: PathBuf,
    /// Whether something outside the file, such as a real cgroup, hides this minor number.
    pub is_hidden: fn(u32) -> bool,
}

impl Simulator {
    /// Reads the file only if it has changed, so that a call costs about as much as a system call.
    pub fn load(&self) -> io::Result<Arc<Node>> {
        /// The file stays open, so that no newer file can reuse its inode.
        static CACHE: Mutex<Option<(File, Stamp, Arc<Node>)>> = Mutex::new(None);
        type Stamp = (u64, u64, i64, i64);
        let stamp = |file: Metadata| (file.ino(), file.len(), file.mtime(), file.mtime_nsec());

        let current = stamp(self.folder.join(STATE_FILE).metadata()?);
        let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, _, node)) = cache.as_ref().filter(|(_, cached, _)| *cached == current) {
            return Ok(node.clone());
        }
        let (file, node) = self.read()?;
        let (cached, node) = (stamp(file.metadata()?), Arc::new(node));
        *cache = Some((file, cached, node.clone()));
        Ok(node)
    }

    pub fn read(&self) -> io::Result<(File, Node)> {
        let file = File::open(self.folder.join(STATE_FILE))?;
        let node = serde_json::from_str(&io::read_to_string(&file)?)?;
        Ok((file, node))
    }

    pub fn save(&self, node: &Node) -> io::Result<()> {
        let draft = self.folder.join("node.draft");
        fs::write(&draft, serde_json::to_string_pretty(node)? + "\n")?;
        fs::rename(draft, self.folder.join(STATE_FILE))
    }

    /// Takes the lock that guards changes to the node. Dropping the file releases the lock.
    pub fn lock(&self) -> io::Result<File> {
        let file = File::create(self.folder.join(LOCK_FILE))?;
        file.lock()?;
        Ok(file)
    }

    /// Logs one call, and applies the call's quirks.
    pub fn call(&self, call: &str, gpu: Option<usize>) -> Result<Arc<Node>, Failure> {
        // The node is read first, so that a test which waits for this call and then changes the
        // node cannot change the call's outcome.
        let node = self.load().map_err(|_| Failure::Unknown);

        // Users who may only read the folder still get answers.
        static LOG: OnceLock<io::Result<File>> = OnceLock::new();
        let open = || File::options().create(true).append(true).open(self.folder.join(CALL_LOG));
        if let Ok(mut log) = LOG.get_or_init(open).as_ref() {
            let line = gpu.map_or_else(|| format!("{call}\n"), |gpu| format!("{call} {gpu}\n"));
            let _ = log.write_all(line.as_bytes());
        }

        let node = node?;
        for effect in node.effects(call, gpu) {
            effect.begin(call)?;
        }
        Ok(node)
    }

    /// Makes a call about one GPU, and returns that GPU's values.
    pub fn ask(&self, call: &str, gpu: usize) -> Result<Card, Failure> {
        self.call(call, Some(gpu))?.card(gpu)
    }

    /// Makes a call for a number that the driver samples from time to time.
    fn sample(
        &self,
        call: &str,
        gpu: usize,
        pick: impl FnOnce(Card) -> Option<u64>,
    ) -> Result<u64, Failure> {
        let node = self.call(call, Some(gpu))?;
        let present = pick(node.card(gpu)?).ok_or(Failure::NotSupported)?;
        let stale = node.effects(call, Some(gpu)).into_iter().find_map(Effect::stale_sample);
        Ok(stale.unwrap_or(present))
    }

    pub fn count(&self) -> Result<u32, Failure> {
        Ok(self.counted_gpus(self.call("nvmlDeviceGetCount_v2", None)?).len() as u32)
    }

    pub fn by_index(&self, index: u32) -> Result<usize, Failure> {
        let counted = self.counted_gpus(self.load().map_err(|_| Failure::Unknown)?);
        let (gpu, _) = counted.get(index as usize).ok_or(Failure::InvalidArgument)?;
        self.ask("nvmlDeviceGetHandleByIndex_v2", *gpu).map(|_| *gpu)
    }

    pub fn index_of(&self, gpu: usize) -> Result<u32, Failure> {
        self.ask("nvmlDeviceGetIndex", gpu)?;
        let counted = self.counted_gpus(self.load().map_err(|_| Failure::Unknown)?);
        let index = counted.iter().position(|(position, _)| *position == gpu);
        Ok(index.ok_or(Failure::NotFound)? as u32)
    }

    pub fn by_pci(&self, pci: &str) -> Result<usize, Failure> {
        let digits = |id: &str| id.trim_start_matches('0').to_uppercase();
        let counted = self.counted_gpus(self.load().map_err(|_| Failure::Unknown)?);
        let found = counted.iter().find(|(_, card)| digits(&card.pci) == digits(pci));
        let (gpu, _) = found.ok_or(Failure::NotFound)?;
        self.ask("nvmlDeviceGetHandleByPciBusId_v2", *gpu).map(|_| *gpu)
    }

    pub fn set_mode(&self, gpu: usize, mode: ComputeMode) -> Result<(), Failure> {
        let check =
            |card: &Card| if card.mig.is_empty() { Ok(()) } else { Err(Failure::NotSupported) };
        self.change("nvmlDeviceSetComputeMode", gpu, check, |card| card.mode = mode)
    }

    pub fn set_power_limit(&self, gpu: usize, milliwatts: u32) -> Result<(), Failure> {
        let watts = milliwatts / 1000;
        let check = |card: &Card| {
            let is_in_range = (card.power.least..=card.power.most).contains(&watts);
            if is_in_range { Ok(()) } else { Err(Failure::InvalidArgument) }
        };
        self.change("nvmlDeviceSetPowerManagementLimit", gpu, check, |card| {
            card.power.limit = watts
        })
    }

    pub fn is_accounting(&self, gpu: usize) -> Result<bool, Failure> {
        let card = self.ask("nvmlDeviceGetAccountingMode", gpu)?;
        card.mig.is_empty().then_some(card.accounting.on).ok_or(Failure::NotSupported)
    }

    pub fn set_accounting(&self, gpu: usize, on: bool) -> Result<(), Failure> {
        let check = |card: &Card| card.mig.is_empty().then_some(()).ok_or(Failure::NotSupported);
        self.change("nvmlDeviceSetAccountingMode", gpu, check, |card| card.accounting.turn(on))
    }

    pub fn accounts(&self, call: &str, gpu: usize) -> Result<Vec<Account>, Failure> {
        let in_container = self.load().is_ok_and(|node| node.in_container);
        Ok(self.ask(call, gpu)?.accounting.listed(in_container))
    }

    pub fn clock_reasons(&self, gpu: usize) -> Result<u64, Failure> {
        let call = "nvmlDeviceGetCurrentClocksThrottleReasons";
        self.sample(call, gpu, |card| card.health.clock_reasons)
    }

    pub fn ecc_errors(
        &self,
        gpu: usize,
        uncorrected: bool,
        aggregate: bool,
    ) -> Result<u64, Failure> {
        self.sample("nvmlDeviceGetTotalEccErrors", gpu, |Card { ecc, .. }| {
            Some(if aggregate { ecc.aggregate } else { ecc.volatile }[usize::from(uncorrected)])
        })
    }

    pub fn clear_ecc_errors(&self, gpu: usize, aggregate: bool) -> Result<(), Failure> {
        let clear = |card: &mut Card| {
            *if aggregate { &mut card.ecc.aggregate } else { &mut card.ecc.volatile } = [0, 0]
        };
        self.change("nvmlDeviceClearEccErrorCounts", gpu, |_| Ok(()), clear)
    }

    fn change(
        &self,
        call: &str,
        gpu: usize,
        check: impl FnOnce(&Card) -> Result<(), Failure>,
        edit: impl FnOnce(&mut Card),
    ) -> Result<(), Failure> {
        check(&self.ask(call, gpu)?)?;
        // Only a user who may write the folder can lock it, as only root may set a real GPU.
        let _lock = self.lock().map_err(|_| Failure::NoPermission)?;
        let mut node = Node::clone(&*self.load().map_err(|_| Failure::Unknown)?);
        if !node.effects(call, Some(gpu)).contains(&Effect::Ignore) {
            edit(node.gpus.get_mut(gpu).ok_or(Failure::InvalidArgument)?);
        }
        self.save(&node).map_err(|_| Failure::Unknown)
    }

    /// Returns the GPUs that have an NVML index, each with its position in the file.
    fn counted_gpus(&self, node: Arc<Node>) -> Vec<(usize, Card)> {
        let is_counted = |card: &Card| {
            !matches!(card.state, CardState::Hidden | CardState::Vanished)
                && !(self.is_hidden)(card.minor)
        };
        node.gpus.iter().cloned().enumerate().filter(|(_, card)| is_counted(card)).collect()
    }
}
