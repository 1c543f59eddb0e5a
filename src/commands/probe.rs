//! `gpumode probe`: what the node answers to each read, in a form that a site can publish.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use serde::Serialize;
use serde_json::{Value, json};

use super::FAILURE;
use crate::gpu::probe::{self, Read, Recorder};
use crate::gpu::{Backend, DriverError, Vendor};
use crate::node::context::RunContext;
use crate::node::health::kernel_log;
use crate::node::spool::{Excerpt, Logged};
use crate::os::output::{self, or_dash};
use crate::os::text;
use crate::os::worker::WorkerError;

const LONGEST_ANSWER: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = "\
It changes nothing, and prints no path and no name of a host, user or process.

Examples:
  gpumode probe
  gpumode probe --json >probe.json")]
pub struct Args {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Probe {
    gpumode: &'static str,
    kernel: Option<String>,
    architecture: &'static str,
    as_root: bool,
    simulated: bool,
    configuration_has_mistake: bool,
    /// Why the probe did not finish, if it did not.
    unfinished: Option<String>,
    reads: Vec<Read>,
}

pub fn run(args: &Args, context: &RunContext) -> u8 {
    let (log, backend) = (context.kernel_log(true), &**context.backend());
    let (events, finished) = context.with_inventory(|inventory, sender| {
        probe::run(inventory, sender, context.deadline, |node| {
            read_kernel_log(log.path(), backend, node)
        });
    });
    let reads = last_of_each(events);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease");
    let probe = Probe {
        gpumode: env!("CARGO_PKG_VERSION"),
        kernel: kernel.ok().map(|release| release.trim().to_owned()),
        architecture: std::env::consts::ARCH,
        as_root: nix::unistd::geteuid().is_root(),
        simulated: context.is_simulated(),
        configuration_has_mistake: context.config_error.is_some(),
        unfinished: finished.err().map(|error| explain(error, &reads)),
        reads,
    };
    if args.json {
        output::print(serde_json::to_string_pretty(&probe).unwrap_or_default());
    } else {
        print_table(&probe);
    }
    probe.unfinished.map(output::complain).map_or(0, |()| FAILURE)
}

fn read_kernel_log(path: Option<&Path>, backend: &dyn Backend, node: Recorder) {
    // Only the system's own errors are free of paths.
    let without_path = |error: io::Error| match error.raw_os_error() {
        Some(_) => error.to_string(),
        None => "refusing the file; gpumode doctor says why".to_owned(),
    };
    let read = || {
        kernel_log::read(path.ok_or("health.kernel_log is empty")?, backend).map_err(without_path)
    };
    let count = |log: &Excerpt| {
        let mut cards = BTreeMap::<String, BTreeMap<String, u64>>::new();
        for (_, record) in &log.records {
            let (pci, name) = match record {
                Logged::Xid { pci, number, .. } => (pci, number.to_string()),
                Logged::OfAmdgpu(pci, event) => (pci, format!("{event:?}")),
                _ => continue,
            };
            *cards.entry(pci.to_string()).or_default().entry(name).or_default() += 1;
        }
        match backend.vendor() {
            Vendor::Nvidia => json!({"xids": cards}),
            Vendor::Amd => json!({"events": cards}),
        }
    };
    node.record("kernel_log", || read().map_err(DriverError::Other), count);
}

/// Keeps each read's outcome, or its start if it has no outcome. The GPUs come after the node.
fn last_of_each(events: Vec<Read>) -> Vec<Read> {
    let mut reads: Vec<Read> = Vec::new();
    for event in events {
        match reads.iter_mut().rfind(|read| read.gpu == event.gpu && read.read == event.read) {
            Some(started) => *started = event,
            None => reads.push(event),
        }
    }
    reads.sort_by_key(|read| read.gpu);
    for read in reads.iter_mut().filter(|read| read.microseconds.is_none()) {
        read.error = Some("the call did not return".to_owned());
    }
    reads
}

fn explain(error: WorkerError, reads: &[Read]) -> String {
    let name = |read: &Read| match read.gpu {
        Some(index) => format!("{} of GPU {index}", read.read),
        None => read.read.clone(),
    };
    let open = Vec::from_iter(reads.iter().filter(|read| read.microseconds.is_none()).map(name));
    let awaited = open.join(", ");
    match error {
        // A panic's message has the path of a source file.
        WorkerError::Failed(_) => WorkerError::Failed(format!("an internal error in {awaited}")),
        error if open.is_empty() => error,
        WorkerError::TimedOut { limit, .. } => {
            WorkerError::TimedOut { awaited: vec![awaited], limit }
        }
        WorkerError::Died { signal, .. } => WorkerError::Died { awaited: vec![awaited], signal },
        error @ WorkerError::Io(_) => error,
    }
    .to_string()
}

fn print_table(probe: &Probe) {
    let kernel = or_dash(probe.kernel.as_deref().map(text::escaped));
    output::print(format!(
        "gpumode {} on Linux {kernel} {}, {}{}",
        probe.gpumode,
        probe.architecture,
        if probe.as_root { "as root" } else { "without root" },
        if probe.simulated { ", simulated" } else { "" },
    ));
    if probe.configuration_has_mistake {
        output::print("The configuration has a mistake, which gpumode validate shows.");
    }
    let mut rows = vec![["GPU", "READ", "TIME", "ANSWER"].map(String::from).to_vec()];
    for read in &probe.reads {
        let time = read.microseconds.map(|time| format!("{:.3} ms", time as f64 / 1000.0));
        let mut start = vec![or_dash(read.gpu), read.read.clone(), or_dash(time)];
        for line in answer_lines(read) {
            rows.push([start, vec![text::one_line(&line, LONGEST_ANSWER)]].concat());
            start = vec![String::new(); 3];
        }
    }
    output::aligned(&rows).into_iter().for_each(output::print);
}

/// A list of cards gets a line for each.
fn answer_lines(read: &Read) -> Vec<String> {
    match (&read.error, &read.answer) {
        (Some(error), _) => vec![format!("error: {error}")],
        (_, Value::String(answer)) => vec![answer.clone()],
        (_, Value::Array(items)) if items.first().is_some_and(Value::is_object) => {
            items.iter().map(Value::to_string).collect()
        }
        (_, answer) => vec![answer.to_string()],
    }
}
