//! Asks the controller which GPUs a job has on this node.
//!
//! scontrol prints a job's name and comment as they are, so a user can add any line to the answer.
//! But a user cannot remove a true line. So a line is believed only if it is the only one of its kind.

use std::time::Duration;

use super::gres::is_mig_profile;
use super::{job_name, programs};
use crate::config::Config;
use crate::job::{JobOnNode, Run};
use crate::os::hostlist::Hostlist;
use crate::os::program::ProgramError;
use crate::os::wait;
use crate::os::worker::Deadline;

const TIME_TO_ANSWER: Duration = Duration::from_secs(5);
const STATES_WITH_GPUS: [&str; 3] = ["RUNNING", "CONFIGURING", "SUSPENDED"];

#[derive(Debug, thiserror::Error)]
pub enum AnswerError {
    #[error(transparent)]
    Program(#[from] ProgramError),
    #[error("Slurm's controller did not answer in time")]
    Silent,
    #[error("Slurm's controller does not show this run of the job on this node")]
    NotRunning,
    #[error("scontrol does not show one list of the job's GPUs on this node")]
    NotShown,
}

#[derive(Default)]
pub struct JobGpus {
    /// Slurm's numbers for the GPUs, in ascending order. A shard or a part of `mps` is not listed.
    pub numbers: Vec<u32>,
    /// How many of the GPUs have a MIG profile as their type.
    pub mig_instances: usize,
}

pub fn ask(
    job: JobOnNode,
    run: Run,
    config: &Config,
    deadline: Deadline,
) -> Result<JobGpus, AnswerError> {
    let squeue = programs::squeue(config, Some(&job.cluster));
    let mut scontrol = programs::scontrol(config, Some(&job.cluster));
    // scontrol would otherwise cut a long list of GPUs short, and print times in the local zone.
    scontrol.variables.push(("SLURM_BITSTR_LEN".into(), "0".into()));
    scontrol.variables.push(("SLURM_TIME_FORMAT".into(), "%s".into()));
    let ask = move || {
        let name = job_name::unambiguous(&job.id, &squeue)?.ok_or(AnswerError::NotRunning)?;
        let shown = scontrol.ask(&["--all", "--details", "show", "job", &name])?;
        let node = job.node_name.as_deref().ok_or(AnswerError::NotShown)?;
        let shown = shown.strip_prefix(&format!("JobId={} ", job.id));
        let shown = shown.ok_or(AnswerError::NotShown)?;
        check_run(shown, node, run)?;
        gpus_on_node(shown, node).ok_or(AnswerError::NotShown)
    };
    wait::within(deadline.share(5, TIME_TO_ANSWER), ask).ok_or(AnswerError::Silent)?
}

/// A prolog may be so late that its job is pending again, or runs elsewhere. No true line then lists
/// GPUs on this node, and a forged line would be the only one.
fn check_run(shown: &str, node: &str, run: Run) -> Result<(), AnswerError> {
    let value = |key: &str| {
        let values = shown.lines().filter_map(|line| line.strip_prefix("   ")?.strip_prefix(key));
        only(values).and_then(|rest| rest.split(' ').next()).ok_or(AnswerError::NotShown)
    };
    let (state, nodes, start) = (value("JobState=")?, value("NodeList=")?, value("StartTime=")?);
    let is_this_run = STATES_WITH_GPUS.contains(&state)
        && Hostlist::parse(nodes).is_ok_and(|nodes| nodes.contains(node))
        && run.started.is_none_or(|started| start.parse() == Ok(started));
    if is_this_run { Ok(()) } else { Err(AnswerError::NotRunning) }
}

/// Reads a line such as `Nodes=n[1-2] CPU_IDs=0 Mem=0 GRES=gpu:a:1(IDX:0),gpu:b:2(IDX:2-3)`.
fn gpus_on_node(shown: &str, node: &str) -> Option<JobGpus> {
    let line = only(shown.lines().filter_map(|line| {
        let (nodes, rest) = line.trim_start().strip_prefix("Nodes=")?.split_once(" CPU_IDs=")?;
        Hostlist::parse(nodes).ok()?.contains(node).then_some(rest)
    }))?;

    let mut gpus = JobGpus::default();
    for resource in line.split_once(" GRES=")?.1.split(')') {
        // A resource that is only a count has no brackets, and may stand before the GPUs.
        let Some((names, list)) = resource.split_once("(IDX:") else { continue };
        let mut fields = names.rsplit(',').next()?.split(':');
        if fields.next() == Some("gpu") {
            let numbers = Hostlist::parse(&format!("[{list}]")).ok()?.expand().ok()?;
            if fields.any(is_mig_profile) {
                gpus.mig_instances += numbers.len();
            }
            for number in numbers {
                gpus.numbers.push(number.parse().ok()?);
            }
        }
    }
    gpus.numbers.sort_unstable();
    gpus.numbers.dedup();
    Some(gpus)
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
