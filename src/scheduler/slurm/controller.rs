//! Asks the controller which jobs are over. Only an operator's command does, and never a hook.

use std::path::Path;
use std::time::Duration;

use nix::unistd::geteuid;

use crate::config::Slurm as Settings;
use crate::job::JobId;
use crate::program::{Program, ProgramError};
use crate::spool::Holder;
use crate::worker::Deadline;
use crate::{parallel, patience};

const TIME_TO_ANSWER: Duration = Duration::from_secs(3);
/// Not COMPLETING, whose epilog is still to come, nor PENDING, which may start at any moment.
const FINAL_STATES: [&str; 9] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
];

/// Those of `holders` that the controller says are over. No answer proves nothing.
pub fn gone(
    holders: impl Iterator<Item = Holder>,
    settings: &Settings,
    deadline: Deadline,
) -> Vec<Holder> {
    // PrivateData makes other users' jobs look unknown to anyone but root.
    if settings.spare_controller || !geteuid().is_root() {
        return Vec::new();
    }
    let mut holders: Vec<Holder> = holders.filter(|holder| holder.slurm_conf.is_some()).collect();
    let mut jobs: Vec<(JobId, _)> = Vec::new();
    for job in holders.iter().map(|holder| (holder.job.clone(), holder.slurm_conf.clone())) {
        jobs.extend(Some(job).filter(|job| !jobs.contains(job)));
    }
    let time = deadline.share(3, TIME_TO_ANSWER);
    let over = parallel::map(&jobs, |job| {
        let ((id, conf), squeue) = (job.clone(), settings.squeue.clone());
        let ask = move || conf.is_some_and(|conf| is_over(&id, &conf, squeue.as_deref()));
        (patience::within(time, ask) == Some(true)).then(|| job.clone())
    });
    holders.retain(|holder| over.contains(&Some((holder.job.clone(), holder.slurm_conf.clone()))));
    holders
}

fn is_over(id: &JobId, slurm_conf: &Path, squeue: Option<&Path>) -> bool {
    let squeue = Program {
        name: "squeue",
        setting: ("slurm.squeue", squeue),
        usual_places: vec!["/usr/bin/squeue".into(), "/usr/local/bin/squeue".into()],
        // The job's own cluster: any other would not know it.
        variables: vec![("SLURM_CONF".into(), slurm_conf.into())],
        admins: Vec::new(),
    };
    // For a single id the controller sends that job alone, not its whole queue.
    let jobs = format!("--jobs={id}");
    match squeue.ask(&["--noheader", "--all", "--states=all", "--format=%A %T", &jobs]) {
        Ok(listing) => {
            let own = format!("{id} ");
            let mut states = listing.lines().filter_map(|line| line.strip_prefix(&own)).peekable();
            states.peek().is_some() && states.all(|state| FINAL_STATES.contains(&state.trim()))
        }
        Err(ProgramError::Failed { said, .. }) if said.contains("Invalid job id specified") => true,
        Err(error) => {
            log::debug!("cannot tell whether job {id} is over: {error}");
            false
        }
    }
}
