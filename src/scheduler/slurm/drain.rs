//! Drains and resumes a node through scontrol. The reason alone shows whose drain it is, since the
//! spool does not outlast a reboot.

use super::features::settings::Features;
use super::inspect::SlurmConf;
use super::settings::Settings;
use super::{ScriptContext, doctor, programs};
use crate::config::Config;
use crate::os::environment::Environment;
use crate::os::host::{self, NodeName};
use crate::os::program::Program;
use crate::os::text;
use crate::scheduler::drain::{Drain, DrainResult};

const SIGNATURE: &str = "gpumode:";
const LONGEST_CAUSE: usize = 200;

pub const DRAIN: Drain = Drain { is_enabled, drain, drained_nodes, resume };

#[derive(Debug, thiserror::Error)]
enum DrainError {
    #[error("SLURMD_NODENAME is not set")]
    NoNodeName,
    #[error("scontrol did not show the node {0}")]
    NotShown(String),
}

/// A simulated node must not reach the real Slurm by accident.
fn is_enabled(config: &Config, is_simulated: bool) -> bool {
    config.table::<Settings>().drain_reason
        && (!is_simulated || config.table::<Features>().scontrol.is_some())
}

fn drain(cause: &str, config: &Config, environment: &Environment) -> DrainResult<()> {
    // A hook that a person runs inside a job fails nothing, so it must drain nothing.
    if !matches!(ScriptContext::of(environment), Some(ScriptContext::Node(_))) {
        return Ok(());
    }
    let name = environment.text("SLURMD_NODENAME").ok_or(DrainError::NoNodeName)?;
    let node = SlurmNode::new(&name, config, environment)?;
    // An earlier reason of gpumode's stays too, because the first fault is the likeliest cause.
    if node.reason()?.is_some() {
        return Ok(());
    }
    let reason = format!("Reason={SIGNATURE} {}", text::one_line(cause, LONGEST_CAUSE));
    node.update(&["State=DRAIN", &reason])
}

fn drained_nodes(config: &Config, environment: &Environment) -> DrainResult<Vec<String>> {
    let mut drained = Vec::new();
    for name in own_names(config, environment)? {
        if SlurmNode::new(&name, config, environment)?.has_own_reason()? {
            drained.push(name);
        }
    }
    Ok(drained)
}

fn resume(name: &str, config: &Config, environment: &Environment) -> DrainResult<bool> {
    let node = SlurmNode::new(name, config, environment)?;
    let is_own = node.has_own_reason()?;
    if is_own {
        node.update(&["State=RESUME"])?;
    }
    Ok(is_own)
}

/// slurm.conf may give a host another name, or several. A dynamic node is in no file.
fn own_names(config: &Config, environment: &Environment) -> DrainResult<Vec<String>> {
    if let Some(name) = environment.text("SLURMD_NODENAME") {
        return Ok(vec![name]);
    }
    let configured = config.table::<Features>().slurm_conf.clone();
    let path = configured.or_else(|| (doctor::CHECK.locate)(config, environment));
    let listed = path.and_then(|path| {
        SlurmConf::read(&path).and_then(|conf| conf.nodes_called(&host::own_name())).ok()
    });
    match listed.filter(|names| !names.is_empty()) {
        Some(names) => Ok(names),
        None => Ok(vec![NodeName::of_this_host()?.without_domain().to_string()]),
    }
}

struct SlurmNode {
    name: NodeName,
    scontrol: Program<'static>,
}

impl SlurmNode {
    fn new(name: &str, config: &Config, environment: &Environment) -> DrainResult<Self> {
        let configured = config.table::<Features>().slurm_conf.clone();
        let slurm_conf = configured.or_else(|| environment.path("SLURM_CONF"));
        let scontrol = programs::scontrol(config, slurm_conf.as_deref());
        Ok(Self { name: name.parse()?, scontrol })
    }

    fn reason(&self) -> DrainResult<Option<String>> {
        // A node whose partitions are all hidden is shown only with --all.
        let printed = self.scontrol.ask(&["--all", "show", "node", self.name.as_str()])?;
        if printed.split_whitespace().next() != Some(&format!("NodeName={}", self.name)) {
            return Err(DrainError::NotShown(self.name.to_string()).into());
        }
        // These two fields follow the reason, and their free text may look like one.
        let is_free_text = |line: &str| line.starts_with("Comment=") || line.starts_with("Extra=");
        let mut lines = printed.lines().map(str::trim).take_while(|line| !is_free_text(line));
        Ok(lines.find_map(|line| line.strip_prefix("Reason=")).map(str::to_owned))
    }

    fn has_own_reason(&self) -> DrainResult<bool> {
        Ok(self.reason()?.is_some_and(|reason| reason.starts_with(SIGNATURE)))
    }

    fn update(&self, changes: &[&str]) -> DrainResult<()> {
        let node = format!("NodeName={}", self.name);
        self.scontrol.ask(&[&["update", &node], changes].concat())?;
        Ok(())
    }
}
