//! The real binary, through its real NVML code, against the simulated library. Needs no root.

#[path = "../support/mod.rs"]
mod support;

mod captures;
mod command_line;
mod config;
mod doctor;
mod driver;
mod features;
mod field_cases;
mod gridengine;
mod lifecycle;
mod logging;
mod node;
mod pbs;
mod pbs_hook;
mod policy;
mod qgpu;
mod scripts;
mod setup;
mod slurm;
mod slurm_layouts;
mod spool;
mod status;
mod submit;
mod torque;
mod trust;
