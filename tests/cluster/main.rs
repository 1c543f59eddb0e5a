//! Real jobs under real schedulers, whose hooks are the real binary. Only the GPUs are simulated.
//!
//! These need root and the schedulers, so they show as ignored until asked for: see
//! docs/contributing/testing.md.

#[allow(dead_code, reason = "each suite uses a part of it")]
#[path = "../support/mod.rs"]
mod support;

mod crowd;
mod gridengine;
mod leftover;
mod sandbox;
mod slurm;
mod ssh;
mod usage;
