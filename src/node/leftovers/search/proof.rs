//! What proves that a finished job has left a process. By default, only such a process is ended.

use super::{Search, SearchTrigger};
use crate::job::{Cgroup, JobInCgroup};
use crate::node::spool::{Holder, Record, Sighting};
use crate::os::process::{self, Process};

/// A job that has held the GPU, and that its scheduler has declared over.
///
/// That another job has taken the GPU over is no such declaration. The old job may be suspended, or
/// gpumode may have mistaken the card of either job.
pub struct FinishedJob<'a> {
    holder: &'a Holder,
    uid: Option<u32>,
    /// When the job ended, on the clock of [`Process::start_time`]. Only its own epilog knows that.
    end: Option<u64>,
}

impl FinishedJob<'_> {
    fn has_cgroup(&self, scheduler: &str, job: &JobInCgroup) -> bool {
        self.holder.scheduler == scheduler
            && match job {
                JobInCgroup::Id(id) => self.holder.job == *id,
                JobInCgroup::Serial(serial) => self.holder.run.serial == Some(*serial),
            }
    }

    /// Whether the process is the owner's, and began during the job.
    fn may_have_started(&self, process: &Process) -> bool {
        let is_within =
            |(start, end)| process.start_time().is_some_and(|at| start < at && at <= end);
        self.uid == Some(process.uid)
            && self.holder.since_ticks.zip(self.end).is_some_and(is_within)
    }
}

impl Search<'_> {
    pub(super) fn finished_jobs<'a>(
        &self,
        record: &'a Record,
        trigger: SearchTrigger<'a>,
    ) -> Vec<FinishedJob<'a>> {
        match trigger {
            SearchTrigger::Epilog { job, holders }
            | SearchTrigger::MigEpilog { job, holders, .. } => {
                let finished = |holder: &'a Holder| {
                    // The epilog may be repeated, or be that of a later run or of a later job with the
                    // same id. The holder's job has then ended at some unknown time.
                    let is_timely = !holder.ended
                        && !holder.run.is_before(&job.run)
                        && (job.user.is_none() || job.user == holder.owner);
                    let end = process::own_start_time().filter(|_| is_timely);
                    FinishedJob { holder, uid: self.owner(holder), end }
                };
                let is_own = |holder: &&Holder| holder.is(job) && !job.run.is_before(&holder.run);
                holders.iter().filter(is_own).map(finished).collect()
            }
            SearchTrigger::Prolog { gone, .. } | SearchTrigger::Release { gone } => {
                let is_gone = |holder: &&Holder| {
                    holder.has_vanished || gone.iter().any(|gone| gone.is_same_hold(holder))
                };
                let finished = |holder| FinishedJob { holder, uid: None, end: None };
                record.holders.iter().filter(is_gone).map(finished).collect()
            }
            SearchTrigger::SecondLook(_) | SearchTrigger::Survey { .. } => Vec::new(),
        }
    }

    /// `job_is_over` says that no running job has the id in the process's `cgroup`. The `sighting` has
    /// what an earlier hook has proved, whose job is no longer on record.
    pub(super) fn is_proven(
        &self,
        process: &Process,
        (cgroup, job_is_over): (&Cgroup, bool),
        finished: &[FinishedJob],
        sighting: Option<&Sighting>,
    ) -> bool {
        let has_proof = |is_proof: &dyn Fn(&FinishedJob) -> bool| {
            sighting.is_some_and(|seen| seen.is_proven) || finished.iter().any(is_proof)
        };
        let is_left = match cgroup {
            Cgroup::OfJob(scheduler, job) => {
                job_is_over && has_proof(&|it| it.has_cgroup(scheduler, job))
            }
            Cgroup::Unclaimed => has_proof(&|it| it.may_have_started(process)),
            Cgroup::Other => false,
        };
        is_left && !self.is_in_running_task(process)
    }

    /// The spool does not know every job. One may have asked for no GPU, or be a requeued job's next
    /// run under the same id. What a finished job leaves is an orphan, and no child of the scheduler.
    fn is_in_running_task(&self, process: &Process) -> bool {
        Process::with_ancestors(process.parent_pid)
            .any(|it| (self.lookup.starts_tasks)(&it.command))
    }
}
