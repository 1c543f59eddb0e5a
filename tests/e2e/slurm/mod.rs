//! The cases that are particular to Slurm.

mod captures;
mod controller;
mod doctor;
mod drain;
mod evidence;
mod features;
mod few_cards;
mod harness;
mod hooks;
mod layouts;
mod rules;
mod service;
mod steps;
mod submission;
mod types;
