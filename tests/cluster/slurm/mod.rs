//! Real jobs under Slurm. The cases import these names with `use super::*`.

mod accounts;
mod amd;
mod amd_smi;
mod cgroups;
mod detection;
mod features;
mod harness;
mod health;
mod jobs;
mod leftovers;
mod load;
mod manual;
mod mistakes;
mod mps;
mod nested;
mod operator;
mod owner;
mod recording;
mod requeue;
mod service;
mod settings;
mod setup;
mod site;
mod spank;
mod submit;
mod types;
mod usage;
mod users;
mod wiring;

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::sandbox::{MINORS, Sandbox};
use crate::support::*;
use harness::*;
