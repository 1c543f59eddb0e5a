//! Real jobs on a real Slurm cluster, whose hooks are the real binary. Only the GPUs are simulated.
//!
//! These need root and Slurm, so they show as ignored until asked for: see docs/testing.md.

#[allow(dead_code, reason = "each suite uses a part of it")]
#[path = "../support/mod.rs"]
mod support;

mod cgroups;
mod cluster;
mod jobs;
mod users;
