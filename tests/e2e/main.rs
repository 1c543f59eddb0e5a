//! The real binary, through its real NVML code, against the simulated library. Needs no root.

#[path = "../support/mod.rs"]
mod support;

mod captures;
mod check;
mod command_line;
mod config;
mod config_mistakes;
mod doctor;
mod doubt;
mod driver;
mod energy;
mod features;
mod field_cases;
mod gridengine;
mod history;
mod kills;
mod late_hooks;
mod leftovers;
mod lifecycle;
mod logging;
mod manual;
mod metrics;
mod mps;
mod near_misses;
mod node;
mod pbs;
mod pbs_hook;
mod pbs_runs;
mod policy;
mod power;
mod qgpu;
mod scripts;
mod set;
mod setup;
mod slurm;
mod slurm_layouts;
mod spool;
mod status;
mod steps;
mod submit;
mod torque;
mod trust;
