//! The `[features]` table: what a node tells its scheduler.

use std::path::PathBuf;

use serde::Deserialize;

use super::weight::WeightMask;
use crate::config::values::some_absolute_path;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Features {
    /// Without a mask, gpumode leaves a node's weight alone.
    pub weight_mask: Option<WeightMask>,
    /// The site's own features whose names have the form of gpumode's features.
    pub keep: Vec<String>,
    #[serde(deserialize_with = "some_absolute_path")]
    pub scontrol: Option<PathBuf>,
    #[serde(deserialize_with = "some_absolute_path")]
    pub slurm_conf: Option<PathBuf>,
}
