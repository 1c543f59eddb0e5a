//! The configuration's table for each scheduler.

mod amount;
mod names;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, de};

pub use amount::Amount;
pub use names::{HostGroup, Preference};

use super::{any_case, some_absolute_path};
use crate::gpu::GpuRef;
use crate::request::Key;
use crate::text;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Slurm {
    pub gpu_order: GpuOrder,
    /// `check` and `recover` never ask the controller whether a job is over.
    pub spare_controller: bool,
    #[serde(deserialize_with = "some_absolute_path")]
    pub squeue: Option<PathBuf>,
    /// By partition.
    pub prefer: BTreeMap<String, Preference>,
}

/// The most of each resource that a job may have for a slot, on each kind of host.
pub type SlotLimits = BTreeMap<HostGroup, BTreeMap<String, Amount>>;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GridEngine {
    pub gpu_complex: String,
    pub mode_complex: String,
    pub power_complex: String,
    pub mps_complex: String,
    /// What a number in an RSMAP id means.
    #[serde(deserialize_with = "any_case")]
    pub gpu_numbers: Numbering,
    /// Those that gpumode may hand out where there is no RSMAP.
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

impl GridEngine {
    pub fn complex(&self, key: Key) -> &str {
        match key {
            Key::Mode => &self.mode_complex,
            Key::Power => &self.power_complex,
            Key::Mps => &self.mps_complex,
        }
    }
}

impl Default for GridEngine {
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

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pbs {
    #[serde(deserialize_with = "some_absolute_path")]
    pub home: Option<PathBuf>,
    /// What a number in a vnode's `gpu_id` means.
    #[serde(deserialize_with = "any_case")]
    pub gpu_numbers: Numbering,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Torque {
    #[serde(deserialize_with = "any_case")]
    pub gpu_numbers: Numbering,
    /// The mom was built with NVML, and so has set a mode before the prologue runs.
    pub mom_sets_mode: bool,
    /// This host's name in Torque.
    pub host: Option<String>,
    #[serde(deserialize_with = "some_absolute_path")]
    pub qstat: Option<PathBuf>,
}

impl Default for Torque {
    fn default() -> Self {
        Self { gpu_numbers: Numbering::Minor, mom_sets_mode: true, host: None, qstat: None }
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Numbering {
    #[default]
    Nvml,
    Minor,
}

/// Which card each of Slurm's GPU numbers stands for.
#[derive(Debug, Default)]
pub enum GpuOrder {
    #[default]
    Auto,
    Numbered(Numbering),
    Listed(Vec<GpuRef>),
}

/// A list of GPUs, as an array or in one string.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of GPUs")]
enum Written {
    Text(String),
    Index(u32),
    List(Vec<Written>),
}

impl Written {
    fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Index(index) => index.to_string(),
            Self::List(items) => {
                items.into_iter().map(Self::into_text).collect::<Vec<_>>().join(",")
            }
        }
    }
}

impl<'de> Deserialize<'de> for GpuOrder {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = Written::deserialize(deserializer)?.into_text();
        let problem = match (written.trim().to_lowercase().as_str(), GpuRef::parse_list(&written)) {
            ("auto", _) => return Ok(Self::Auto),
            ("nvml", _) => return Ok(Self::Numbered(Numbering::Nvml)),
            ("minor", _) => return Ok(Self::Numbered(Numbering::Minor)),
            (_, Ok(gpus)) if !gpus.is_empty() && !gpus.contains(&GpuRef::All) => {
                return Ok(Self::Listed(gpus));
            }
            (_, Ok(_)) => format!("{} gives no order", text::quoted(&written)),
            (_, Err(error)) => error.to_string(),
        };
        Err(de::Error::custom(format!(
            r#"use "auto", "nvml", "minor" or a list of GPUs: {problem}"#
        )))
    }
}

fn gpu_list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<GpuRef>, D::Error> {
    GpuRef::parse_list(&Written::deserialize(deserializer)?.into_text()).map_err(de::Error::custom)
}
