//! The cases that are particular to Grid Engine.

mod doctor;
mod gpus;
pub mod harness;
mod hooks;
pub mod jsv_harness;
mod load_sensor;
mod service;
mod slot_limits;
mod stamp;
mod submission;
