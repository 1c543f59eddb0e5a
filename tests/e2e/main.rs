//! The real binary, through its real NVML code, against the simulated library. Needs no root.

#[path = "../support/mod.rs"]
mod support;

mod ceilings;
mod check;
mod command_line;
mod config;
mod config_mistakes;
mod doctor;
mod doubt;
mod driver;
mod field_cases;
mod gpu_names;
mod grammar;
mod gridengine;
mod harness;
mod health;
mod history;
mod job_maps;
mod kills;
mod late_hooks;
mod leftovers;
mod lifecycle;
mod logging;
mod manual;
mod metrics;
mod mig_jobs;
mod mps;
mod names;
mod near_misses;
mod node_sections;
mod observe;
mod owner;
mod pbs;
mod policy;
mod power;
mod privacy;
mod probe;
mod qgpu;
mod real_cards;
mod scripts;
mod set;
mod setup;
mod shared_defaults;
mod site;
mod slurm;
mod spool;
mod status;
mod surprises;
mod torque;
mod trust;
mod usage;
mod validate;
mod verdict;

use harness::node;
