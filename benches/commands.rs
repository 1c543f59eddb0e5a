//! `cargo bench --bench commands`: what people type on one node, quiet and busy.
//!
//! It needs no root. GPUMODE chooses another binary than the one just built, such as the release.

#[allow(dead_code, reason = "this uses a part of it")]
mod common;

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::Command;
use std::time::UNIX_EPOCH;

use common::{Job, binary, output, race, uuid};
use serde_json::json;
use tempfile::TempDir;

const COMMANDS: [&str; 17] = [
    "status",
    "check",
    "metrics",
    "features",
    "probe",
    "doctor --scheduler manual",
    "validate",
    "setup slurm",
    "set --gpus all --power 400 --now",
    "recover",
    "usage --job running-1",
    "usage --job 1",
    "usage --since 7d --user user1",
    "history --job 1",
    "history --gpu 0",
    "history --since 1h",
    "history --totals",
];

struct Node(TempDir);

fn main() {
    let nodes = [Node::new(8, 500, 2_000), Node::new(500, 500_000, 100_000)];
    println!("{:34} {:>10} {:>10}", "Medians, in ms", "quiet", "busy");
    for words in COMMANDS {
        let times = race(5, nodes.each_ref().map(|node| node.command(words)));
        let [quiet, busy] = times.map(|[wall, _]| wall * 1000.0);
        println!("{words:34} {quiet:10.1} {busy:10.1}");
    }
}

impl Node {
    /// Eight GPUs, which the `running` jobs share. A job has finished every two minutes until now.
    fn new(running: u64, finished: u64, kernel_records: u64) -> Self {
        let node = Self(tempfile::tempdir_in("/dev/shm").unwrap());
        let path = |name: &str| node.0.path().join(name);
        let gpu = |minor: u64| {
            let pci = format!("00000000:{:02X}:00.0", 0x1a + minor);
            json!({"uuid": uuid(0, minor), "name": "H100", "pci": pci, "minor": minor})
        };
        let cards = json!({"boot_id": "first", "gpus": Vec::from_iter((0..8).map(gpu))});
        fs::write(path("node.json"), cards.to_string()).unwrap();
        fs::write(path("config.toml"), "shared_gpus = true\nusage.accounting = true").unwrap();
        // The simulator's log of calls is no part of a driver. A folder in its place turns it off.
        fs::create_dir(path("calls.log")).unwrap();
        let record = |number| format!("6,{number},{number}000,-;eth0: link becomes ready\n");
        fs::write(path("kmsg"), String::from_iter((0..kernel_records).map(record))).unwrap();

        let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
        let mut history = BufWriter::new(File::create(path("history.jsonl")).unwrap());
        for turn in 0..finished {
            let time = now - (finished - turn) * 120;
            let job = Job { id: finished - turn, node: 0, turn, time, seconds: 100 };
            writeln!(history, "{}\n{}", job.entry("prolog"), job.entry("epilog")).unwrap();
        }
        history.flush().unwrap();
        for job in 1..=running {
            let words = format!("prolog --job running-{job} --user user1 --gpus {}", job % 8);
            output(&mut node.command(&words));
        }
        node
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(binary());
        command.arg("--simulate").arg(self.0.path()).args(words.split(' '));
        command
    }
}
