//! The `[pbs]` table of the configuration.

use std::path::PathBuf;

use serde::Deserialize;

use crate::config::values::{any_case, some_absolute_path};
use crate::scheduler::numbering::Numbering;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "some_absolute_path")]
    pub home: Option<PathBuf>,
    /// What a number in a vnode's `gpu_id` means.
    #[serde(deserialize_with = "any_case")]
    pub gpu_numbers: Numbering,
}
