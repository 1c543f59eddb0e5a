//! AMD's Instinct cards, as the real binary sees them in a made-up sysfs tree.

mod caps;
mod commands;
mod harness;
mod health;
mod kills;
mod leftovers;
mod schedulers;
mod slurm;
mod usage;
