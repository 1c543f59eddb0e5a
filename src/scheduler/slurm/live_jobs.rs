//! Finds the jobs that slurmd runs on this node, without asking the controller.

use std::fs;

use super::inspect::SlurmConf;
use crate::job::JobOnNode;
use crate::os::host;

/// Jobs that start together on one GPU have no steps yet. The limit keeps each job's hook from
/// asking the controller about all of the other jobs.
const MOST_QUESTIONS: usize = 3;

/// Returns the first few jobs that have no step on this node. Such a job may be over, in its prolog
/// or between two steps, so only the controller can tell.
pub fn worth_asking_about(mut jobs: Vec<JobOnNode>) -> Vec<JobOnNode> {
    let Some(first) = jobs.first().cloned() else { return jobs };
    let Some(files) = files_in_slurmds_spool(&first) else { return Vec::new() };
    jobs.retain(|job| {
        // Each slurmstepd listens on a socket called NODE_JOB.STEP.
        let part_of_socket = format!("_{}.", job.id);
        job.cluster == first.cluster && !files.iter().any(|name| name.contains(&part_of_socket))
    });
    jobs.truncate(MOST_QUESTIONS);
    jobs
}

fn files_in_slurmds_spool(job: &JobOnNode) -> Option<Vec<String>> {
    let conf = SlurmConf::read(&job.cluster).ok()?;
    let host = host::own_name();
    let folder = conf.get("SlurmdSpoolDir").unwrap_or("/var/spool/slurmd");
    let folder = folder.replace("%n", job.node_name.as_deref()?);
    let folder = folder.replace("%h", host.split('.').next()?);
    let files = fs::read_dir(folder).ok()?.flatten();
    Some(files.map(|file| file.file_name().to_string_lossy().into_owned()).collect())
}
