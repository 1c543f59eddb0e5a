//! `gpumode task-prolog`: the only Slurm hook whose words reach the user, and the only one that
//! can stop a job without draining the node.
//!
//! It runs as the user, in an environment of their choosing, so it only reads and prints. A user
//! who misleads it merely misses a message: the prolog has already changed nothing.

use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::unistd::getuid;

use super::FAILURE;
use crate::cli::SiteArgs;
use crate::environment::Environment;
use crate::job::JobId;
use crate::output;
use crate::scheduler::slurm;
use crate::site::Site;

pub fn run(site: &SiteArgs, environment: &Environment) -> u8 {
    // No problem of its own may fail a job.
    let refused = catch_unwind(AssertUnwindSafe(|| relay(&Site::open(site).ok()?, environment)));
    if matches!(refused, Ok(Some(true))) { FAILURE } else { 0 }
}

/// Prints what there is to tell, and says whether the job was refused.
fn relay(site: &Site, environment: &Environment) -> Option<bool> {
    let id: JobId = environment.text("SLURM_JOB_ID")?.parse().ok()?;
    // In a heterogeneous step every task is given the first component's id.
    let is_this_job = |scheduler: &str, job: &JobId, leader: &Option<JobId>| {
        scheduler == slurm::NAME && (*job == id || leader.as_ref() == Some(&id))
    };
    let uid = environment.number("SLURM_JOB_UID").unwrap_or(getuid().as_raw());
    let mut notes = site.spool.notes();
    notes.retain(|note| {
        is_this_job(&note.scheduler, &note.job, &note.leader)
            && note.uid.is_none_or(|owner| owner == uid)
    });

    // Every task says why it stops, since the first to fail may get the others killed.
    if let Some(refusal) = notes.iter().find_map(|note| note.refusal.as_ref()) {
        tell(refusal);
        return Some(true);
    }
    if environment.number("SLURM_LOCALID").unwrap_or(0) == 0 {
        notes.iter().flat_map(|note| &note.notices).for_each(|notice| tell(notice));
        // From the records, since a job that came later may be the cause.
        for record in site.spool.readable_records() {
            let holder = record
                .live_holders()
                .find(|holder| is_this_job(&holder.scheduler, &holder.job, &holder.leader));
            let wanted = holder.and_then(|holder| holder.wants.mode);
            if let Some(notice) = record.overruling(wanted, site.config.idle_mode) {
                tell(&notice);
            }
        }
    }
    Some(false)
}

/// Slurm reads each line as a command, so a message must never become two.
fn tell(message: &str) {
    output::print(format!("print {}", output::signed(message)));
}
