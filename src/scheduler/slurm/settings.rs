//! The `[slurm]` table of the configuration.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, de};

use crate::config::values::some_absolute_path;
use crate::gpu::GpuRef;
use crate::os::text;
use crate::scheduler::numbering::{Numbering, WrittenList};

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub gpu_order: GpuOrder,
    /// gpumode drains the node itself, with the cause as the reason, and resumes it.
    pub drain_reason: bool,
    /// How many nodes of the cluster gpumode may be rebooting at one time.
    pub reboots_at_once: u16,
    /// No hook and no command asks the controller about a job: whether it is over, which GPUs it has,
    /// where its output is, or which tasks an array has.
    pub spare_controller: bool,
    #[serde(deserialize_with = "some_absolute_path")]
    pub squeue: Option<PathBuf>,
    /// The keys are the names of partitions.
    pub prefer: BTreeMap<String, Preference>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            gpu_order: GpuOrder::Auto,
            drain_reason: true,
            reboots_at_once: 0,
            spare_controller: false,
            squeue: None,
            prefer: BTreeMap::new(),
        }
    }
}

/// Which card each of Slurm's GPU numbers stands for.
#[derive(Debug)]
pub enum GpuOrder {
    Auto,
    Numbered(Numbering),
    Listed(Vec<GpuRef>),
}

impl<'de> Deserialize<'de> for GpuOrder {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = WrittenList::deserialize(deserializer)?.into_text();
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

/// An expression over Slurm's node features.
#[derive(Debug, Deserialize)]
#[serde(try_from = "OneOrMore")]
pub struct Preference(pub String);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected features, such as \"a100\" or [\"a100\", \"ib\"]")]
enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl TryFrom<OneOrMore> for Preference {
    type Error = String;

    fn try_from(written: OneOrMore) -> Result<Self, String> {
        let written = match written {
            OneOrMore::One(expression) => expression,
            OneOrMore::More(features) => features.join("&"),
        };
        let features: Vec<&str> = written.split(['&', '|']).map(str::trim).collect();
        // Slurm's releases disagree on whether `&` or `|` binds tighter.
        let is_mixed = written.contains('&') && written.contains('|');
        if is_mixed || !features.iter().all(|feature| text::is_word(feature, "._-+:=")) {
            return Err(format!("{} is not features joined by & or by |", text::quoted(&written)));
        }
        Ok(Self(features.join(if written.contains('|') { "|" } else { "&" })))
    }
}
