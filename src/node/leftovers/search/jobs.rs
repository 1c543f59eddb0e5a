//! The jobs that a process on a GPU may belong to.

use super::{Search, SearchTrigger};
use crate::job::{Job, JobId, JobInCgroup};
use crate::node::spool::{Holder, Record};
use crate::os::accounts;
use crate::os::process::Process;

/// A job that may be running on the node.
pub struct LiveJob {
    /// The scheduler's name and the id, which a record that cannot be read does not give.
    pub name: Option<(String, JobId)>,
    /// `None` if the owner is unknown, and so could be any user.
    pub uid: Option<u32>,
    pub holds_this_gpu: bool,
}

impl Search<'_> {
    /// The scheduler's name and the id of the job whose cgroup the process is in.
    pub(super) fn job_of(
        &self,
        process: &Process,
        record: &Record,
        trigger: SearchTrigger,
    ) -> Option<(&'static str, JobId)> {
        let (scheduler, serial) = match (self.job_of_cgroup)(&process.cgroups())? {
            (scheduler, JobInCgroup::Id(id)) => return Some((scheduler, id)),
            (scheduler, JobInCgroup::Serial(serial)) => (scheduler, Some(serial)),
        };
        // Only the hook's own job and the jobs on record show which id goes with a serial number.
        let own = if let SearchTrigger::Prolog(job) = trigger { job } else { trigger.ending_job() };
        let own = own.filter(|job| job.scheduler == scheduler && job.run.serial == serial);
        let on_record = || {
            let others = self.spool.readable_records().flat_map(|other| other.holders);
            let mut holders = record.holders.iter().cloned().chain(others);
            holders.find(|holder| holder.scheduler == scheduler && holder.run.serial == serial)
        };
        Some((scheduler, own.map(|job| job.id.clone()).or_else(|| Some(on_record()?.job))?))
    }

    /// Without device cgroups, a job on one GPU often leaves a stray context on another, so the
    /// jobs of the whole node count. Those that `here` marks as ended do not.
    pub(super) fn live_jobs(&self, here: &Record, trigger: SearchTrigger) -> Vec<LiveJob> {
        let absent =
            if let SearchTrigger::Prolog(job) = trigger { job } else { trigger.ending_job() };
        let is_over = |holder: &Holder| {
            let mut own = here.holders.iter().filter(|other| other.is_same_job(holder)).peekable();
            absent.is_some_and(|job| holder.is(job) && !job.run.is_before(&holder.run))
                || (own.peek().is_some()
                    && own.all(|own| own.ended && !own.run.is_before(&holder.run)))
        };
        let jobs_in = |record: &Record, holds_this_gpu| -> Vec<LiveJob> {
            let job = |holder: &Holder| LiveJob {
                name: Some((holder.scheduler.clone(), holder.job.clone())),
                uid: self.owner(holder),
                holds_this_gpu,
            };
            record.live_holders().filter(|holder| !is_over(holder)).map(job).collect()
        };
        let unknown = || vec![LiveJob { name: None, uid: None, holds_this_gpu: false }];
        let jobs_on = |uuid| match self.records.peek(uuid) {
            Ok(record) => record.map(|record| jobs_in(&record, false)).unwrap_or_default(),
            Err(_) => unknown(),
        };
        let mut jobs = jobs_in(here, true);
        match &self.records.list() {
            Ok(uuids) => jobs.extend(uuids.iter().flat_map(jobs_on)),
            Err(_) => jobs.extend(unknown()),
        }
        // A job on a MIG card has only a note. A hook's own GPU cannot be that job's.
        let counts_notes = !matches!(
            trigger,
            SearchTrigger::Prolog(_) | SearchTrigger::Epilog(_) | SearchTrigger::Release
        );
        for note in counts_notes.then(|| self.spool.notes()).into_iter().flatten() {
            let is_absent = |job: &Job| {
                job.scheduler == note.scheduler
                    && job.id == note.job
                    && !job.run.is_before(&note.run)
            };
            if !absent.is_some_and(is_absent) {
                let name = Some((note.scheduler, note.job));
                jobs.push(LiveJob { name, uid: note.uid, holds_this_gpu: false });
            }
        }
        jobs
    }

    pub(super) fn owner(&self, holder: &Holder) -> Option<u32> {
        holder.uid.or_else(|| accounts::uid_of(holder.owner.as_deref()?, self.deadline))
    }
}
