//! The cases that are particular to Slurm.

mod captures;
mod doctor;
mod features;
mod hooks;
mod layouts;
mod steps;
mod submission;
