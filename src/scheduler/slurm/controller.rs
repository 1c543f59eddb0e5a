//! Asks the controller which jobs are no longer on this node.

use std::time::Duration;

use nix::unistd::geteuid;

use super::programs;
use super::settings::Settings;
use crate::config::Config;
use crate::job::JobOnNode;
use crate::os::hostlist::Hostlist;
use crate::os::program::{Program, ProgramError};
use crate::os::worker::Deadline;
use crate::os::{parallel, wait};

const TIME_TO_ANSWER: Duration = Duration::from_secs(3);
/// The states of a job that has no node. After a prolog, only a requeue makes a job pending.
const STATES_WITHOUT_NODES: &str = "PENDING REQUEUED REQUEUE_FED REQUEUE_HOLD SPECIAL_EXIT \
    BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT";

/// Returns the jobs that are over, requeued or on other nodes. Silence proves nothing.
pub fn ended(jobs: Vec<JobOnNode>, config: &Config, deadline: Deadline) -> Vec<JobOnNode> {
    // PrivateData makes other users' jobs look unknown to anyone but root.
    if config.table::<Settings>().spare_controller || !geteuid().is_root() {
        return Vec::new();
    }
    let time = deadline.share(3, TIME_TO_ANSWER);
    let answers = parallel::map(&jobs, |job| {
        // Only the job's own cluster knows the job.
        let (job, squeue) = (job.clone(), programs::squeue(config, Some(&job.cluster)));
        wait::within(time, move || has_ended(&job, &squeue).then_some(job))
    });
    answers.into_iter().flatten().flatten().collect()
}

fn has_ended(job: &JobOnNode, squeue: &Program) -> bool {
    let id = &job.id;
    // For a single id the controller sends that job alone, not its whole queue.
    let jobs = format!("--jobs={id}");
    match squeue.ask(&["--noheader", "--all", "--states=all", "--format=%A %T %N", &jobs]) {
        Ok(listing) => {
            let own = format!("{id} ");
            let mut states = listing.lines().filter_map(|line| line.strip_prefix(&own)).peekable();
            states.peek().is_some() && states.all(|state| is_off_node(job, state))
        }
        Err(ProgramError::Failed { said, .. }) if said.contains("Invalid job id specified") => true,
        Err(error) => {
            log::debug!("cannot tell whether job {id} is over: {error}");
            false
        }
    }
}

/// Reads text such as `RUNNING gpu[01-04]`. A COMPLETING job lists the nodes whose epilogs have not
/// ended.
fn is_off_node(job: &JobOnNode, state_and_nodes: &str) -> bool {
    let (state, nodes) = state_and_nodes.split_once(' ').unwrap_or((state_and_nodes, ""));
    let is_elsewhere = |node: &str| {
        !nodes.trim().is_empty() && Hostlist::parse(nodes).is_ok_and(|nodes| !nodes.contains(node))
    };
    STATES_WITHOUT_NODES.split(' ').any(|name| name == state)
        || job.node_name.as_deref().is_some_and(is_elsewhere)
}
