//! The cases that are particular to PBS.

mod doctor;
pub mod harness;
mod hooks;
mod mom_hook;
mod runs;
mod service;
mod submission;
