//! A Slurm installation for `doctor` to examine.

use std::fs::{self, File};
use std::process::Command;
use std::time::SystemTime;

use crate::harness::doctor::gpumode;
use crate::node::*;

pub const FILES: &str = "Name=gpu File=/dev/nvidia[0-3]";

/// Slurm 23.11 with NVML, whose hooks are one script for the node's configuration.
pub fn newly_installed() -> Node {
    let node = Node::with_minors(&[2, 3, 0, 1]);
    make_folder(&node.path("plugins"));
    write(&node.path("plugins/gres_gpu.so"), "");
    write(&node.path("plugins/gpu_nvml.so"), "");
    node.script("slurmd", "echo slurm 23.11.4");
    node.script("hook", &format!("exec {} \"$@\"", gpumode(&node)));
    node.script("health", &format!("exec {}", gpumode(&node)));
    node.script("scontrol", "echo NodeName=$4");
    configure(&node, "", FILES);
    node
}

/// The same, after a job with a GPU has shown that the script runs gpumode.
pub fn installed() -> Node {
    let node = newly_installed();
    run_job_through(&node, "hook", "0");
    node
}

/// Runs `script` as Slurm runs the prolog and the epilog of a job with these GPUs.
pub fn run_job_through(node: &Node, script: &str, gpus: &str) {
    for context in ["prolog_slurmd", "epilog_slurmd"] {
        let mut hook = Command::new(node.path(script));
        hook.env_clear().env("PATH", "/usr/bin:/bin").envs(node.slurm_job(9, gpus).variables);
        run(hook.env("SLURM_SCRIPT_CONTEXT", context)).exits(0);
    }
}

/// In `lines`, `@` is the node's folder. They replace the usual line for the same key.
pub fn configure(node: &Node, lines: &str, gres_conf: &str) {
    let usual = [
        "Prolog=@/hook",
        "Epilog=@/hook",
        "TaskProlog=@/hook",
        "HealthCheckProgram=@/health",
        "HealthCheckInterval=300",
        "NodeName=n[1-2] Gres=gpu:4",
    ];
    let is_kept =
        |line: &&str| !lines.lines().any(|other| other.split('=').next() == line.split('=').next());
    let usual = usual.into_iter().filter(is_kept).collect::<Vec<_>>().join("\n");
    let conf = format!("ClusterName=Test\nPluginDir=@/plugins\n{usual}\n{lines}\n");
    node.slurm_files(&conf.replace('@', node.folder.to_str().unwrap()), gres_conf);
    // Some of these files let no job run, so the runs so far are dated after the change.
    for hook in ["prolog", "epilog"] {
        if let Ok(stamp) = File::open(node.path(&format!("spool/tallies/slurm.{hook}"))) {
            stamp.set_modified(SystemTime::now()).unwrap();
        }
    }
}

/// Runs the script `health` as Slurm runs its HealthCheckProgram.
fn run_health_check(node: &Node) -> Ran {
    name_scontrol(node);
    run(Command::new(node.path("health")).env_clear().env("SLURMD_NODENAME", "n1"))
}

/// No result may depend on whether this host has Slurm.
fn name_scontrol(node: &Node) {
    let config = fs::read_to_string(node.path("site.toml")).unwrap();
    if !config.contains("features.scontrol") {
        let line = format!("features.scontrol = {:?}\n", node.path("scontrol"));
        write(&node.path("site.toml"), line + &config);
    }
}

/// The health check runs first, unless it has run before.
pub fn doctor(node: &Node, words: &str) -> Ran {
    if !node.path("spool/tallies/slurm.check").exists() {
        run_health_check(node).exits(0);
    }
    name_scontrol(node);
    let mut command = node.command(&format!("doctor {words}"));
    run(command.env("PATH", &node.folder).env("SLURM_CONF", node.path("slurm.conf")))
}

pub fn with(node: &Node, lines: &str) -> Ran {
    configure(node, lines, FILES);
    doctor(node, "--node n1")
}
