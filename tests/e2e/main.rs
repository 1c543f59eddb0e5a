//! The real binary, through its real NVML code, against the simulated library. Needs no root.

#[path = "../support/mod.rs"]
mod support;

mod captures;
mod command_line;
mod config;
mod driver;
mod field_cases;
mod gridengine;
mod lifecycle;
mod logging;
mod node;
mod pbs;
mod pbs_hook;
mod policy;
mod scripts;
mod slurm;
mod slurm_layouts;
mod spool;
mod status;
mod torque;
mod trust;
