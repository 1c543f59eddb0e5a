//! The cases that are particular to Torque.

mod doctor;
mod harness;
mod hooks;
mod submission;
