//! Makes Slurm's record of a node agree with its GPUs.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::list;
use super::settings::Features;
use crate::config::Config;
use crate::gpu::GpuFacts;
use crate::os::host::NodeName;
use crate::os::program::{Program, ProgramError};
use crate::scheduler::slurm::programs;

#[derive(Debug, thiserror::Error)]
pub enum ScontrolError {
    #[error(transparent)]
    Program(#[from] ProgramError),
    #[error("scontrol did not show the features and weight of {0}")]
    NotShown(String),
    #[error(
        "Slurm accepted the update, but still has {} active; with NodeFeaturesPlugins it drops no \
         active feature before scontrol reconfigure",
        .0.join(",")
    )]
    Kept(Vec<String>),
    #[error("Slurm accepted the update, but does not show {}", .0.join(" "))]
    NotTaken(Vec<String>),
}

pub struct Scontrol<'a> {
    program: Program<'a>,
    node: &'a NodeName,
    config: &'a Config,
}

struct NodeRecord {
    available: Vec<String>,
    active: Vec<String>,
    weight: u32,
}

impl<'a> Scontrol<'a> {
    /// The configuration's `slurm_conf` takes precedence over the argument.
    pub fn new(node: &'a NodeName, config: &'a Config, slurm_conf: Option<PathBuf>) -> Self {
        let slurm_conf = config.table::<Features>().slurm_conf.clone().or(slurm_conf);
        Self { program: programs::scontrol(config, slurm_conf.as_deref()), node, config }
    }

    /// Returns the `KEY=VALUE` changes to make. Without `gpus`, gpumode's features are withdrawn.
    pub fn plan(&self, gpus: Option<&[GpuFacts]>) -> Result<Vec<String>, ScontrolError> {
        Ok(self.changes(&self.show()?, gpus))
    }

    fn show(&self) -> Result<NodeRecord, ScontrolError> {
        // A node whose partitions are all hidden is shown only with --all.
        let printed = self.program.ask(&["--all", "show", "node", self.node.as_str()])?;
        NodeRecord::read(&printed, self.node)
            .ok_or_else(|| ScontrolError::NotShown(self.node.to_string()))
    }

    fn changes(&self, shown: &NodeRecord, gpus: Option<&[GpuFacts]>) -> Vec<String> {
        let active = self.desired(&shown.active, gpus);
        // Withdrawn features stay available, so that `scontrol show node` tells what is missing.
        let available = self.desired(&shown.available, gpus);
        let mut changes = Vec::new();
        let available_differs = gpus.is_some() && differ(&available, &shown.available);
        if available_differs {
            changes.push(format!("AvailableFeatures={}", available.join(",")));
        }
        // Given AvailableFeatures alone, Slurm would make every feature active.
        if available_differs || differ(&active, &shown.active) {
            changes.push(format!("ActiveFeatures={}", active.join(",")));
        }
        // A node that lost a GPU keeps its weight, because a lighter weight would draw jobs.
        let weight = self.config.table::<Features>().weight_mask.as_ref().zip(gpus);
        let weight = weight.map(|(mask, gpus)| mask.weigh(gpus)).filter(|new| *new != shown.weight);
        changes.extend(weight.map(|weight| format!("Weight={weight}")));
        changes
    }

    /// Makes the changes that were planned for `gpus`, and reads the node back.
    pub fn update(
        &self,
        changes: &[String],
        gpus: Option<&[GpuFacts]>,
    ) -> Result<(), ScontrolError> {
        let node = format!("NodeName={}", self.node);
        let mut arguments = vec!["update", &node];
        arguments.extend(changes.iter().map(String::as_str));
        self.program.ask(&arguments)?;

        let shown = self.show()?;
        let desired = self.desired(&shown.active, gpus);
        let mut kept = shown.active.clone();
        kept.retain(|name| !desired.contains(name));
        match self.changes(&shown, gpus) {
            left if left.is_empty() => Ok(()),
            left if kept.is_empty() => Err(ScontrolError::NotTaken(left)),
            _ => Err(ScontrolError::Kept(kept)),
        }
    }

    /// Returns the site's own features in `present`, and gpumode's features for `gpus`.
    fn desired(&self, present: &[String], gpus: Option<&[GpuFacts]>) -> Vec<String> {
        let theirs = present.iter().filter(|name| !list::is_ours(name, self.config)).cloned();
        theirs.chain(list::of(gpus.unwrap_or_default(), self.config)).collect()
    }
}

/// The controller may reorder a list.
fn differ(one: &[String], other: &[String]) -> bool {
    BTreeSet::from_iter(one) != BTreeSet::from_iter(other)
}

impl NodeRecord {
    /// Takes the first line of each kind, since a reason or a comment further down is free text.
    fn read(printed: &str, node: &NodeName) -> Option<Self> {
        let line = |start| printed.lines().find_map(|line| line.trim().strip_prefix(start));
        let list = |start| {
            let names = line(start)?.split(',');
            Some(names.filter(|name| !["", "(null)"].contains(name)).map(str::to_owned).collect())
        };
        if line("NodeName=")?.split(' ').next() != Some(node.as_str()) {
            return None;
        }
        let weight = line("State=")?.split(' ').find_map(|field| field.strip_prefix("Weight="))?;
        Some(Self {
            available: list("AvailableFeatures=")?,
            active: list("ActiveFeatures=")?,
            weight: weight.parse().ok()?,
        })
    }
}
