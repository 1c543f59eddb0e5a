//! The `[usage]` table of the configuration.

use std::path::PathBuf;

use serde::Deserialize;

use crate::config::values::some_absolute_path;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// NVML's accounting mode is on while a job holds a GPU.
    pub accounting: bool,
    /// The job's owner gets the report.
    pub summary: bool,
    #[serde(deserialize_with = "some_absolute_path")]
    pub dcgm_exporter_dir: Option<PathBuf>,
    #[serde(deserialize_with = "some_absolute_path")]
    pub jobstats_dir: Option<PathBuf>,
    #[serde(deserialize_with = "some_absolute_path")]
    pub amd_exporter_dir: Option<PathBuf>,
}

impl Settings {
    pub fn has_job_maps(&self) -> bool {
        self.dcgm_exporter_dir.is_some()
            || self.jobstats_dir.is_some()
            || self.amd_exporter_dir.is_some()
    }

    /// Whether the site wants the figures that cost a hook more calls to the driver.
    pub fn is_on(&self) -> bool {
        self.accounting || self.summary
    }
}
