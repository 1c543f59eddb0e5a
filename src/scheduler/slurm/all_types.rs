//! Finds all of a job's GPUs on this node. A prolog hears of one type only.
//!
//! A step's variables name all of the GPUs, but come from the user. slurmstepd does not clean the
//! variables reliably when the step has no GPU. So only the controller is believed.

use std::time::Duration;

use super::inspect::SlurmConf;
use super::layout::ImaginedProlog;
use super::layout_error::LayoutError;
use super::programs;
use super::settings::Settings;
use crate::config::Config;
use crate::gpu::{GpuUuid, Inventory};
use crate::job::{JobOnNode, Run};
use crate::os::hostlist::Hostlist;
use crate::os::program::ProgramError;
use crate::os::wait;
use crate::os::worker::Deadline;
use crate::scheduler::Allocation;

const TIME_TO_ANSWER: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum AllocationError {
    #[error("slurm.spare_controller forbids asking the controller which GPUs the job has")]
    Spared,
    #[error(transparent)]
    Program(#[from] ProgramError),
    #[error("Slurm's controller did not answer in time")]
    Silent,
    #[error("scontrol does not show one list of the job's GPUs on this node")]
    NotShown,
    #[error(transparent)]
    Layout(#[from] LayoutError),
    #[error("Slurm's files do not show for certain which cards they are")]
    Ambiguous,
}

/// Returns the job's GPUs, or `None` if the node has only one type. `known` are the cards that the
/// prolog found, with their numbers.
pub fn allocation(
    job: &JobOnNode,
    run: Run,
    known: &[(GpuUuid, u32)],
    config: &Config,
    inventory: &Inventory,
    deadline: Deadline,
) -> Result<Option<Allocation>, AllocationError> {
    let conf = SlurmConf::read(&job.cluster).map_err(LayoutError::from)?;
    // Only a prolog's variables show whether slurmd detects its GPUs. So both kinds of prolog are
    // tried, and each kind that would have found the known cards is kept.
    let prologs = [true, false].map(|detects| ImaginedProlog {
        conf: &conf,
        node: job.node_name.as_deref().unwrap_or_default(),
        has_start_time: run.started.is_some(),
        has_sluid: run.serial.is_some(),
        detects,
        order: &config.table::<Settings>().gpu_order,
        inventory,
    });
    let known_numbers: Vec<u32> = known.iter().map(|(_, number)| *number).collect();
    let is_known = |(name, number): &(_, u32)| {
        inventory.find(name).is_ok_and(|gpu| known.contains(&(gpu.uuid, *number)))
    };
    let tried = prologs.iter().filter_map(|it| Some((it, it.allocation(&known_numbers).ok()?)));
    let possible = Vec::from_iter(tried.filter(|(_, found)| found.numbers.iter().all(is_known)));
    let (_, first) = possible.first().ok_or(AllocationError::Ambiguous)?;
    if first.partial_view.is_none() {
        return Ok(None);
    }

    let numbers = ask_for_numbers(job, config, deadline)?;
    let found = possible.iter().map(|(prolog, _)| prolog.allocation(&numbers));
    let mut found: Vec<Allocation> = found.collect::<Result<_, _>>()?;
    let cards = |allocation: &Allocation| -> Vec<_> {
        let card = |name| inventory.find(name).ok().map(|gpu| gpu.uuid);
        allocation.numbers.iter().map(|(name, number)| (card(name), *number)).collect()
    };
    found.dedup_by(|a, b| cards(a) == cards(b));
    if found.len() == 1 { Ok(found.pop()) } else { Err(AllocationError::Ambiguous) }
}

fn ask_for_numbers(
    job: &JobOnNode,
    config: &Config,
    deadline: Deadline,
) -> Result<Vec<u32>, AllocationError> {
    if config.table::<Settings>().spare_controller {
        return Err(AllocationError::Spared);
    }
    let squeue = programs::squeue(config, Some(&job.cluster));
    let mut scontrol = programs::scontrol(config, Some(&job.cluster));
    // scontrol would otherwise cut a long list of GPUs short.
    scontrol.variables.push(("SLURM_BITSTR_LEN".into(), "0".into()));
    let job = job.clone();
    let ask = move || {
        // The id 42 may stand for a whole array or heterogeneous job. A name such as 42_7 does not.
        let jobs = format!("--jobs={}", job.id);
        let listing = squeue.ask(&["--noheader", "--all", "--format=%A %i", &jobs])?;
        let own = format!("{} ", job.id);
        let name = listing.lines().find_map(|line| line.strip_prefix(&own));
        let name = name.ok_or(AllocationError::NotShown)?;
        let shown = scontrol.ask(&["--all", "--details", "show", "job", name])?;
        numbers_on_node(&shown, &job).ok_or(AllocationError::NotShown)
    };
    wait::within(deadline.share(2, TIME_TO_ANSWER), ask).ok_or(AllocationError::Silent)?
}

/// Reads a line such as `Nodes=n[1-2] CPU_IDs=0 Mem=0 GRES=gpu:a:1(IDX:0),gpu:b:2(IDX:2-3)`.
///
/// A job's name or comment can add such a line, but cannot remove the true line. So there must be
/// exactly one line for this node.
fn numbers_on_node(shown: &str, job: &JobOnNode) -> Option<Vec<u32>> {
    let node = job.node_name.as_deref()?;
    let records = shown.strip_prefix(&format!("JobId={} ", job.id))?;
    let mut lines = records.lines().filter_map(|line| {
        let (nodes, rest) = line.trim_start().strip_prefix("Nodes=")?.split_once(" CPU_IDs=")?;
        Hostlist::parse(nodes).ok()?.contains(node).then_some(rest)
    });
    let line = lines.next().filter(|_| lines.next().is_none())?;

    let mut numbers = Vec::new();
    for resource in line.split_once(" GRES=")?.1.split(')') {
        // A resource that is only a count has no brackets, and may stand before the GPUs.
        let Some((names, list)) = resource.split_once("(IDX:") else { continue };
        if names.rsplit(',').next()?.split(':').next() == Some("gpu") {
            let expanded = Hostlist::parse(&format!("[{list}]")).ok()?.expand().ok()?;
            numbers.extend(expanded.iter().filter_map(|number| number.parse::<u32>().ok()));
        }
    }
    numbers.sort_unstable();
    Some(numbers)
}
