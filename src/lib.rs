//! `gpumode` gives each batch job its NVIDIA GPUs as it asked for them, and puts them back
//! afterwards.
//!
//! The interface is the command line: this library exists only so that the binary, the manuals
//! and the fuzzer can share the code. docs/architecture.md is the map of the modules.

mod accounts;
#[cfg(test)]
mod arbitrary;
mod audit;
mod cap;
mod cli;
mod commands;
mod config;
mod dispatch;
mod doctor;
mod environment;
mod facts;
mod files;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod gpu;
mod groups;
mod history;
mod job;
mod limits;
mod meter;
mod mode;
mod mps;
mod node;
mod output;
mod parallel;
mod patience;
mod policy;
mod process;
mod program;
mod remote;
mod report;
mod request;
mod scheduler;
mod setting;
mod site;
mod spool;
mod submit;
mod survey;
mod sys;
mod syslog;
mod text;
mod trust;
mod worker;

#[doc(hidden)]
pub use dispatch::run;

/// For the man pages and completions.
#[cfg(feature = "manuals")]
#[doc(hidden)]
pub fn command_line() -> clap::Command {
    <cli::Cli as clap::CommandFactory>::command()
}
