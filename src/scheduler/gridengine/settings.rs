//! The `[gridengine]` table of the configuration.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, de};

use super::amount::Amount;
use crate::config::values::{any_case, some_absolute_path};
use crate::gpu::GpuRef;
use crate::os::text;
use crate::scheduler::numbering::{Numbering, WrittenList};
use crate::setting::Key;

/// The most of each resource that a job may have for a slot, on each kind of host.
pub type SlotLimits = BTreeMap<HostGroup, BTreeMap<String, Amount>>;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub gpu_complex: String,
    pub mode_complex: String,
    pub power_complex: String,
    pub mps_complex: String,
    /// What a number in an RSMAP id means.
    #[serde(deserialize_with = "any_case")]
    pub gpu_numbers: Numbering,
    /// The GPUs that gpumode may hand out where there is no RSMAP.
    #[serde(deserialize_with = "gpu_list")]
    pub gpus: Vec<GpuRef>,
    #[serde(deserialize_with = "some_absolute_path")]
    pub qstat: Option<PathBuf>,
    #[serde(deserialize_with = "some_absolute_path")]
    pub qconf: Option<PathBuf>,
    /// Every job has been through `gpumode jsv` at the qmaster, and cannot be altered after it.
    pub server_jsv: bool,
    pub slot_limits: SlotLimits,
}

impl Settings {
    pub fn complex(&self, key: Key) -> &str {
        match key {
            Key::Mode => &self.mode_complex,
            Key::Power => &self.power_complex,
            Key::Mps => &self.mps_complex,
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            gpu_complex: "gpu".to_owned(),
            mode_complex: "gpu_mode".to_owned(),
            power_complex: "gpu_power".to_owned(),
            mps_complex: "gpu_mps".to_owned(),
            gpu_numbers: Numbering::Nvml,
            gpus: vec![GpuRef::All],
            qstat: None,
            qconf: None,
            server_jsv: false,
            slot_limits: SlotLimits::new(),
        }
    }
}

/// The name of a host group, with its `@`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct HostGroup(String);

impl HostGroup {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for HostGroup {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        match written.strip_prefix('@') {
            Some(name) if text::is_word(name, "._-+") => Ok(Self(written)),
            _ => Err(format!("{} is not a host group such as \"@amd\"", text::quoted(&written))),
        }
    }
}

fn gpu_list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<GpuRef>, D::Error> {
    GpuRef::parse_list(&WrittenList::deserialize(deserializer)?.into_text())
        .map_err(de::Error::custom)
}
