//! `gpumode` gives each batch job its NVIDIA GPUs as it asked for them, and puts them back
//! afterwards.
//!
//! The interface is the command line. This library exists only so that the binary, the manuals
//! and the fuzzer can share the code. docs/contributing/architecture.md is the map of the folders.

mod commands;
mod config;
mod gpu;
mod job;
mod node;
mod os;
mod scheduler;
mod setting;
#[cfg(any(test, fuzzing))]
mod testing;

#[doc(hidden)]
pub use commands::dispatch::run;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub use testing::fuzz;

/// The command line's definition, for the man pages and completions.
#[cfg(feature = "manuals")]
#[doc(hidden)]
pub fn command_line() -> clap::Command {
    commands::cli::definition()
}

/// The same for `qgpumode` and `qgpureset`.
#[cfg(feature = "manuals")]
#[doc(hidden)]
pub fn torque_command_lines() -> [clap::Command; 2] {
    commands::qgpu::definitions()
}
