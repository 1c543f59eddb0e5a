//! The cases that are particular to Torque.

mod doctor;
pub mod harness;
mod hooks;
mod node_check;
mod submission;
