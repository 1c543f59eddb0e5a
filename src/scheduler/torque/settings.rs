//! The `[torque]` table of the configuration.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer};

use crate::config::values::{any_case, some_absolute_path};
use crate::os::program::Program;
use crate::scheduler::numbering::Numbering;

const USUAL_QSTATS: [&str; 3] = ["/usr/local/bin/qstat", "/usr/bin/qstat", "/opt/torque/bin/qstat"];

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Unset, Torque's release says.
    #[serde(deserialize_with = "some_numbering")]
    pub gpu_numbers: Option<Numbering>,
    /// The mom was built with NVML, and so has set a mode before the prologue runs.
    pub mom_sets_mode: bool,
    /// This host's name in Torque.
    pub host: Option<String>,
    #[serde(deserialize_with = "some_absolute_path")]
    pub qstat: Option<PathBuf>,
}

impl Settings {
    pub fn qstat(&self) -> Program<'_> {
        Program {
            name: "qstat",
            setting: ("torque.qstat", self.qstat.as_deref()),
            usual_places: USUAL_QSTATS.map(PathBuf::from).to_vec(),
            variables: Vec::new(),
            admins: Vec::new(),
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self { gpu_numbers: None, mom_sets_mode: true, host: None, qstat: None }
    }
}

fn some_numbering<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Numbering>, D::Error> {
    any_case(deserializer).map(Some)
}
