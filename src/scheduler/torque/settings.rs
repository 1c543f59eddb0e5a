//! The `[torque]` table of the configuration.

use std::path::PathBuf;

use serde::Deserialize;

use crate::config::values::{any_case, some_absolute_path};
use crate::scheduler::numbering::Numbering;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "any_case")]
    pub gpu_numbers: Numbering,
    /// The mom was built with NVML, and so has set a mode before the prologue runs.
    pub mom_sets_mode: bool,
    /// This host's name in Torque.
    pub host: Option<String>,
    #[serde(deserialize_with = "some_absolute_path")]
    pub qstat: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { gpu_numbers: Numbering::Minor, mom_sets_mode: true, host: None, qstat: None }
    }
}
