//! All of a job's GPUs on this node, of which a prolog hears of one type only.
//!
//! A step's variables name them all, but a step's environment comes from its user, and slurmstepd
//! does not clean it reliably when the step has no GPU. So only the controller is believed.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::features::settings::Features;
use super::hostlist::Hostlist;
use super::inspect::SlurmConf;
use super::layout;
use super::layout_error::LayoutError;
use super::settings::Settings;
use crate::config::Config;
use crate::gpu::{GpuUuid, Inventory};
use crate::job::{JobOnNode, Run};
use crate::os::environment::Environment;
use crate::os::program::{Program, ProgramError};
use crate::os::wait;
use crate::os::worker::Deadline;
use crate::scheduler::Allocation;

const TIME_TO_ANSWER: Duration = Duration::from_secs(10);
const USUAL_FOLDERS: [&str; 3] = ["/usr/bin", "/usr/local/bin", "/opt/slurm/bin"];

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

/// The job's GPUs, or `None` if the node has only one type. `known` are the cards that the prolog
/// found, with their numbers.
pub fn allocation(
    job: &JobOnNode,
    run: Run,
    known: &[(GpuUuid, u32)],
    config: &Config,
    inventory: &Inventory,
    deadline: Deadline,
) -> Result<Option<Allocation>, AllocationError> {
    let conf = SlurmConf::read(&job.cluster).map_err(LayoutError::from)?;
    let claim_of = |numbers: &[u32], detects: bool| {
        let numbers: Vec<String> = numbers.iter().map(u32::to_string).collect();
        let environment = Environment::imagined([
            ("SLURM_CONF", job.cluster.clone().into()),
            ("SLURM_CLUSTER_NAME", conf.get("ClusterName").unwrap_or_default().into()),
            ("SLURMD_NODENAME", job.node_name.clone().unwrap_or_default().into()),
            // These two only show the release, by whether they are set.
            ("SLURM_JOB_START_TIME", if run.started.is_some() { "set" } else { "" }.into()),
            ("SLURM_JOB_SLUID", if run.serial.is_some() { "set" } else { "" }.into()),
            ("SLURM_JOB_GPUS", numbers.join(",").into()),
            ("ROCR_VISIBLE_DEVICES", if detects { "".into() } else { numbers.join(",").into() }),
        ]);
        layout::allocation(&environment, &config.table::<Settings>().gpu_order, inventory)
    };
    // Only a prolog's variables show whether slurmd detects its GPUs. So try both possibilities,
    // and keep each that would have given the prolog its cards.
    let known_numbers: Vec<u32> = known.iter().map(|(_, number)| *number).collect();
    let possibilities = [true, false].into_iter().filter_map(|detects| {
        let claim = claim_of(&known_numbers, detects).ok()?;
        let is_known = |(name, number): &(_, u32)| {
            inventory.find(name).is_ok_and(|gpu| known.contains(&(gpu.uuid, *number)))
        };
        claim.numbers.iter().all(is_known).then_some((detects, claim.partial_view.is_some()))
    });
    let possibilities: Vec<(bool, bool)> = possibilities.collect();
    match possibilities.first() {
        None => return Err(AllocationError::Ambiguous),
        Some((_, false)) => return Ok(None),
        Some(_) => {}
    }

    let numbers = ask_for_numbers(job, config, deadline)?;
    let claims = possibilities.iter().map(|(detects, _)| claim_of(&numbers, *detects));
    let mut claims: Vec<Allocation> = claims.collect::<Result<_, _>>()?;
    let cards = |claim: &Allocation| -> Vec<_> {
        let card = |name| inventory.find(name).ok().map(|gpu| gpu.uuid);
        claim.numbers.iter().map(|(name, number)| (card(name), *number)).collect()
    };
    claims.dedup_by(|a, b| cards(a) == cards(b));
    if claims.len() == 1 { Ok(claims.pop()) } else { Err(AllocationError::Ambiguous) }
}

fn ask_for_numbers(
    job: &JobOnNode,
    config: &Config,
    deadline: Deadline,
) -> Result<Vec<u32>, AllocationError> {
    if config.table::<Settings>().spare_controller {
        return Err(AllocationError::Spared);
    }
    let (job, squeue, scontrol) = (
        job.clone(),
        config.table::<Settings>().squeue.clone(),
        config.table::<Features>().scontrol.clone(),
    );
    let ask = move || {
        let program = |name, key, path| Program {
            name,
            setting: (key, path),
            usual_places: USUAL_FOLDERS.map(|folder| Path::new(folder).join(name)).into(),
            // Slurm would otherwise cut a long list of GPUs short.
            variables: [
                ("SLURM_CONF", job.cluster.clone()),
                ("SLURM_BITSTR_LEN", PathBuf::from("0")),
            ]
            .map(|(name, value)| (name.into(), value.into()))
            .into(),
            admins: Vec::new(),
        };
        // The id 42 may stand for a whole array or heterogeneous job. A name such as 42_7 does not.
        let jobs = format!("--jobs={}", job.id);
        let listing = program("squeue", "slurm.squeue", squeue.as_deref()).ask(&[
            "--noheader",
            "--all",
            "--format=%A %i",
            &jobs,
        ])?;
        let own = format!("{} ", job.id);
        let name = listing.lines().find_map(|line| line.strip_prefix(&own));
        let shown = program("scontrol", "features.scontrol", scontrol.as_deref()).ask(&[
            "--all",
            "--details",
            "show",
            "job",
            name.ok_or(AllocationError::NotShown)?,
        ])?;
        numbers_on_node(&shown, &job).ok_or(AllocationError::NotShown)
    };
    wait::within(deadline.share(2, TIME_TO_ANSWER), ask).ok_or(AllocationError::Silent)?
}

/// From a line such as `Nodes=n[1-2] CPU_IDs=0 Mem=0 GRES=gpu:a:1(IDX:0),gpu:b:2(IDX:2-3)`.
///
/// A job's name or comment can add such a line, but cannot remove the true one. So there must be
/// exactly one for this node.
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
        // A resource that is only a count has no brackets, and may stand before this one.
        let Some((names, list)) = resource.split_once("(IDX:") else { continue };
        if names.rsplit(',').next()?.split(':').next() == Some("gpu") {
            let expanded = Hostlist::parse(&format!("[{list}]")).ok()?.expand().ok()?;
            numbers.extend(expanded.iter().filter_map(|number| number.parse::<u32>().ok()));
        }
    }
    numbers.sort_unstable();
    Some(numbers)
}
