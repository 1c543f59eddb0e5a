//! `gpumode` gives each batch job its NVIDIA GPUs in the compute mode it asked for, and puts
//! them back afterwards.
//!
//! docs/architecture.md is the map of the modules.

mod cap;
mod cli;
mod commands;
mod config;
mod dispatch;
mod doctor;
mod environment;
mod facts;
mod files;
mod gpu;
mod groups;
mod job;
mod limits;
mod mode;
mod node;
mod output;
mod parallel;
mod policy;
mod program;
mod remote;
mod report;
mod request;
mod scheduler;
mod site;
mod spool;
mod submit;
mod sys;
mod syslog;
mod text;
mod trust;
mod worker;

use std::process::ExitCode;

fn main() -> ExitCode {
    ExitCode::from(dispatch::run())
}
