//! The cases that are particular to Slurm.

mod captures;
mod doctor;
mod drain;
mod evidence;
mod features;
mod few_cards;
mod harness;
mod hooks;
mod layouts;
mod rules;
mod steps;
mod submission;
mod types;
