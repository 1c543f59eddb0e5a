//! Makes every read that gpumode has, for `gpumode probe`, and times each.
//!
//! The answers are meant to be sent to strangers. So they have no path, no name of a host, user or
//! process, and only the start of a UUID.

mod card;

use std::sync::mpsc;
use std::thread::{self, Builder, Scope};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Backend, Driver, DriverError, GpuUuid, Inventory, KernelCard, PciId, Vendor};
use crate::os::worker::{Deadline, Sender};

/// A GPU that has been idle takes up to this long to wake.
const LONGEST_TURN: Duration = Duration::from_secs(3);

/// One read. The worker sends it twice: before the call, and again with the outcome.
#[derive(Serialize, Deserialize)]
pub struct Read {
    /// The driver's index, for a read of one GPU.
    pub gpu: Option<u32>,
    pub read: String,
    pub answer: Value,
    pub error: Option<String>,
    /// `None` while the call has not returned.
    pub microseconds: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Recorder<'s> {
    sender: &'s Sender<'s, Read>,
    gpu: Option<u32>,
}

impl Recorder<'_> {
    /// Makes the call and records it. `show` picks the part of the answer that may be published.
    pub fn record<T, S: Serialize>(
        self,
        name: &str,
        call: impl FnOnce() -> Result<T, DriverError>,
        show: impl FnOnce(&T) -> S,
    ) -> Option<T> {
        let send = |answer, error, microseconds| {
            let (gpu, read) = (self.gpu, name.to_owned());
            self.sender.send(Read { gpu, read, answer, error, microseconds });
        };
        send(Value::Null, None, None);
        let start = Instant::now();
        let result = call();
        let time = Some(start.elapsed().as_micros() as u64);
        match &result {
            Ok(answer) => send(json!(show(answer)), None, time),
            Err(error) => send(Value::Null, Some(without_paths(error)), time),
        }
        result.ok()
    }

    /// Records a call whose whole answer may be published.
    fn plain<T: Serialize>(
        self,
        name: &str,
        call: impl FnOnce() -> Result<T, DriverError>,
    ) -> Option<T> {
        self.record(name, call, |answer| json!(answer))
    }
}

fn without_paths(error: &DriverError) -> String {
    match error {
        DriverError::NoLibrary(_) => "cannot load NVML; gpumode doctor says why".to_owned(),
        DriverError::UntrustedLibrary(_) => {
            "refusing the NVML library; gpumode doctor says why".to_owned()
        }
        other => other.to_string(),
    }
}

/// Reads the whole node. `read_more` makes the caller's own reads, which need no driver.
pub fn run(
    inventory: &Inventory,
    sender: &Sender<Read>,
    deadline: Deadline,
    read_more: impl FnOnce(Recorder) + Copy + Send,
) {
    let (backend, node) = (inventory.backend(), Recorder { sender, gpu: None });
    thread::scope(|scope| {
        let turn = deadline.share(8, LONGEST_TURN);
        in_turn(scope, turn, move || read_more(node));
        let kernel_cards = in_turn(scope, turn, move || read_kernel(backend, node));
        node.plain("library_name", || backend.library_name());
        if let Some(driver) = node.record("start_driver", || backend.start_driver(), |_| "ok") {
            read_driver(&*driver, &kernel_cards.flatten().unwrap_or_default(), node, deadline);
            let stop = || {
                drop(driver);
                Ok("ok")
            };
            node.plain("stop_driver", stop);
        }
    });
}

/// Waits up to `turn` for `work`, which then goes on in its own thread. So no call on a sound node
/// slows another, and a call that hangs does not hide the other GPUs.
fn in_turn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    turn: Duration,
    work: impl FnOnce() -> T + Copy + Send + 'scope,
) -> Option<T> {
    let (sender, result) = mpsc::channel();
    match Builder::new().spawn_scoped(scope, move || drop(sender.send(work()))) {
        Ok(_) => result.recv_timeout(turn).ok(),
        // A job's memory limit may leave no room for a stack.
        Err(_) => Some(work()),
    }
}

fn read_kernel(backend: &dyn Backend, node: Recorder) -> Option<Vec<KernelCard>> {
    match backend.vendor() {
        Vendor::Nvidia => drop(node.plain("has_nvidia_gpu", || Ok(backend.has_gpu()))),
        Vendor::Amd => {
            node.plain("instinct_cards", || Ok(backend.instinct_cards()));
            node.plain("render_nodes", || Ok(backend.render_nodes()));
        }
    }
    node.plain("gpus_in_kernel", || Ok(backend.gpus_in_kernel()));
    node.plain("hides_gpus", || Ok(backend.hides_gpus()));
    node.plain("is_in_first_pid_namespace", || Ok(backend.is_in_first_pid_namespace()));
    node.plain("kernel_module", || backend.kernel_module());
    let show = |card: &KernelCard| {
        json!({
            "pci": card.pci,
            "minor": card.minor,
            "uuid": card.uuid.as_ref().map(GpuUuid::short),
            "model": card.model,
            "has_mig_instances": card.has_mig_instances,
        })
    };
    let show_all = |cards: &Vec<KernelCard>| Vec::from_iter(cards.iter().map(show));
    node.record("kernel_cards", || Ok(backend.kernel_cards()), show_all)
}

fn read_driver(
    driver: &dyn Driver,
    kernel_cards: &[KernelCard],
    node: Recorder,
    deadline: Deadline,
) {
    node.plain("version", || driver.version());
    let count = node.plain("count", || driver.count()).unwrap_or_default();
    thread::scope(|scope| {
        let mut opened: Vec<PciId> = Vec::new();
        for index in 0..count {
            let turn = deadline.share((count - index).saturating_add(1), LONGEST_TURN);
            let read = move || card::read(driver, index, Recorder { gpu: Some(index), ..node });
            opened.extend(in_turn(scope, turn, read).flatten());
        }
        // Hooks open a GPU by the kernel's address for it, even if NVML no longer counts the GPU.
        for pci in kernel_cards.iter().map(|card| card.pci).filter(|pci| !opened.contains(pci)) {
            node.record(&format!("by_pci({pci})"), || driver.by_pci(pci), |_| "ok");
        }
    });
}
