//! Real jobs under Grid Engine. The cases import these names with `use super::*`.

mod amounts;
mod doubt;
mod harness;
mod jobs;
mod load;
mod load_sensor;
mod projects;
mod service;
mod settings;
mod setup;
mod submit;
mod usage;

use std::fs;

use serde_json::json;

use crate::support::*;
use harness::*;
