//! Finds the jobs that slurmd runs on this node, without asking the controller.

use std::collections::HashSet;
use std::fs;

use super::inspect::SlurmConf;
use crate::job::{JobId, JobOnNode};
use crate::os::host;

/// Jobs that start together on one GPU have no steps yet. The limit keeps each job's hook from
/// asking the controller about all of the other jobs.
const MOST_QUESTIONS: usize = 3;

/// Returns the first few jobs that have no step on this node. Such a job may be over, in its prolog
/// or between two steps, so only the controller can tell.
pub fn worth_asking_about(jobs: Vec<JobOnNode>) -> Vec<JobOnNode> {
    let Some(first) = jobs.first().cloned() else { return jobs };
    let Some(with_steps) = ids_with_steps(&first) else { return Vec::new() };
    let has_no_step =
        |job: &JobOnNode| job.cluster == first.cluster && !with_steps.contains(&job.id);
    jobs.into_iter().filter(has_no_step).take(MOST_QUESTIONS).collect()
}

/// Each slurmstepd listens in slurmd's spool, on a socket called NODE_JOB.STEP.
fn ids_with_steps(job: &JobOnNode) -> Option<HashSet<JobId>> {
    let conf = SlurmConf::read(&job.cluster).ok()?;
    let host = host::own_name();
    let folder = conf.get("SlurmdSpoolDir").unwrap_or("/var/spool/slurmd");
    let folder = folder.replace("%n", job.node_name.as_deref()?);
    let folder = folder.replace("%h", host.split('.').next()?);
    let id_in = |name: &str| name.rsplit_once('_')?.1.split_once('.')?.0.parse().ok();
    let files = fs::read_dir(folder).ok()?.flatten();
    Some(files.filter_map(|file| id_in(file.file_name().to_str()?)).collect())
}
