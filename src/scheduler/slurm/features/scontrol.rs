//! Makes Slurm's record of a node agree with its GPUs.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::list;
use super::settings::Features;
use crate::config::Config;
use crate::gpu::GpuFacts;
use crate::os::host::NodeName;
use crate::os::program::{Program, ProgramError};

const USUAL_PLACES: [&str; 3] =
    ["/usr/bin/scontrol", "/usr/local/bin/scontrol", "/opt/slurm/bin/scontrol"];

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

/// What the controller says of a node.
struct Shown {
    available: Vec<String>,
    active: Vec<String>,
    weight: u32,
}

impl<'a> Scontrol<'a> {
    /// `slurm_conf` is for when the configuration names none. With neither, scontrol finds it.
    pub fn new(node: &'a NodeName, config: &'a Config, slurm_conf: Option<PathBuf>) -> Self {
        let slurm_conf = config.table::<Features>().slurm_conf.clone().or(slurm_conf);
        let program = Program {
            name: "scontrol",
            setting: ("features.scontrol", config.table::<Features>().scontrol.as_deref()),
            usual_places: USUAL_PLACES.map(PathBuf::from).into(),
            variables: slurm_conf
                .map(|path| ("SLURM_CONF".into(), path.into()))
                .into_iter()
                .collect(),
            admins: Vec::new(),
        };
        Self { program, node, config }
    }

    /// The `KEY=VALUE` words that are not yet so. Without `gpus`, those that withdraw our features.
    pub fn plan(&self, gpus: Option<&[GpuFacts]>) -> Result<Vec<String>, ScontrolError> {
        Ok(self.changes(&self.show()?, gpus))
    }

    fn show(&self) -> Result<Shown, ScontrolError> {
        // A node whose partitions are all hidden is shown only with --all.
        let printed = self.program.ask(&["--all", "show", "node", self.node.as_str()])?;
        Shown::read(&printed, self.node)
            .ok_or_else(|| ScontrolError::NotShown(self.node.to_string()))
    }

    fn changes(&self, shown: &Shown, gpus: Option<&[GpuFacts]>) -> Vec<String> {
        let ours = list::of(gpus.unwrap_or_default(), self.config);
        let active = self.with_ours(&shown.active, &ours);
        // Withdrawn features stay available, so that `scontrol show node` tells what is missing.
        let available = match gpus {
            Some(_) => self.with_ours(&shown.available, &ours),
            None => shown.available.clone(),
        };
        let mut changes = Vec::new();
        let available_differs = differ(&available, &shown.available);
        if available_differs {
            changes.push(format!("AvailableFeatures={}", available.join(",")));
        }
        // Given the available ones alone, Slurm would make them all active.
        if available_differs || differ(&active, &shown.active) {
            changes.push(format!("ActiveFeatures={}", active.join(",")));
        }
        // A node that lost a GPU keeps its weight: a lighter one would draw jobs to it.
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
        let wanted =
            self.with_ours(&shown.active, &list::of(gpus.unwrap_or_default(), self.config));
        let kept =
            Vec::from_iter(shown.active.iter().filter(|name| !wanted.contains(name)).cloned());
        match self.changes(&shown, gpus) {
            left if left.is_empty() => Ok(()),
            left if kept.is_empty() => Err(ScontrolError::NotTaken(left)),
            _ => Err(ScontrolError::Kept(kept)),
        }
    }

    fn with_ours(&self, present: &[String], ours: &[String]) -> Vec<String> {
        let theirs = present.iter().filter(|name| !list::is_ours(name, self.config));
        theirs.chain(ours).cloned().collect()
    }
}

/// The controller may reorder a list.
fn differ(one: &[String], other: &[String]) -> bool {
    BTreeSet::from_iter(one) != BTreeSet::from_iter(other)
}

impl Shown {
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
