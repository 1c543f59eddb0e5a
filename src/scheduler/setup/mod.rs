//! The files of hooks/, as the binary carries them.

use super::Scheduler;
use super::installation::{Installation, WRAPPER};

#[derive(Clone, Copy)]
pub struct File {
    /// Its path within hooks/.
    pub name: &'static str,
    pub mode: u32,
    pub text: &'static str,
}

macro_rules! embed {
    ($($mode:literal $name:literal),* $(,)?) => {
        &[$(File { name: $name, mode: $mode, text: include_str!(concat!("../../../hooks/", $name)) }),*]
    };
}

const SLURM: &[File] = embed![
    0o644 "slurm/slurm.conf",
    0o755 "slurm/prolog.sh",
    0o755 "slurm/epilog.sh",
    0o755 "slurm/task-prolog.sh",
    0o755 "slurm/health-check.sh",
    0o644 "slurm/gpumode.lua",
    0o644 "slurm/job_submit.lua",
    0o644 "slurm/spank/Makefile",
    0o644 "slurm/spank/gpu_cmode.c",
    0o644 "slurm/spank/step.c",
    0o644 "slurm/spank/step.h",
    0o644 "slurm/spank/plugstack.conf",
];

const PBS: &[File] = embed![
    0o644 "pbs/install.qmgr",
    0o644 "pbs/gpumode_hook.py",
    0o644 "pbs/gpumode_submit.py",
];

const TORQUE: &[File] = embed![
    0o500 "torque/prologue",
    0o500 "torque/epilogue",
    0o500 "torque/prologue.parallel",
    0o500 "torque/epilogue.parallel",
    0o755 "torque/submit-filter",
];

const GRID_ENGINE: &[File] = embed![
    0o644 "gridengine/complexes",
    0o644 "gridengine/queue",
    0o755 "gridengine/jsv",
    0o644 "sensor/complexes",
    0o755 "sensor/load-sensor",
];

const EVERY_SCHEDULER: &[File] = embed![
    0o644 "systemd/gpumode-recover.service",
    0o644 "nhc/gpumode.nhc",
    0o440 "sudo/gpumode",
];

const WITH_CONFIG: File = File {
    name: WRAPPER,
    mode: 0o755,
    text: "#!/bin/sh\n\
           # For slurm.conf, which takes a path but no arguments.\n\
           exec /usr/bin/gpumode \"$@\"\n",
};

pub fn files(scheduler: Scheduler, installation: &Installation) -> Vec<File> {
    let own = match scheduler {
        Scheduler::Slurm => SLURM,
        Scheduler::Pbs => PBS,
        Scheduler::Torque => TORQUE,
        Scheduler::GridEngine => GRID_ENGINE,
    };
    let needs_wrapper = scheduler == Scheduler::Slurm && installation.config.is_some();
    own.iter().chain(EVERY_SCHEDULER).copied().chain(needs_wrapper.then_some(WITH_CONFIG)).collect()
}

/// The lines of one of them, without its comments, as they must read on this site.
pub fn settings(scheduler: Scheduler, name: &str, installation: &Installation) -> Vec<String> {
    let file = files(scheduler, installation).into_iter().find(|file| file.name == name);
    let text = installation.adapt(name, file.map_or("", |file| file.text));
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(Into::into).collect()
}
