//! The cases that are particular to PBS.

mod doctor;
mod harness;
mod hooks;
mod mom_hook;
mod runs;
mod submission;
