//! A node's GPUs as Slurm's features, weight and configuration lines.

pub mod conf_lines;
pub mod list;
pub mod scontrol;
pub mod settings;
pub mod weight;
