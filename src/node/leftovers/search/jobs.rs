//! The jobs that a process on a GPU may belong to.

use super::{Search, SearchTrigger};
use crate::config::Leftovers;
use crate::job::{Cgroup, JobId, JobInCgroup, Run};
use crate::node::spool::{Holder, Record};
use crate::os::accounts;

/// A job that may be running on the node.
pub struct LiveJob {
    /// The scheduler's name and the id, which a record that cannot be read does not give.
    pub name: Option<(String, JobId)>,
    /// `None` if the owner is unknown, and so could be any user.
    pub uid: Option<u32>,
    pub holds_this_gpu: bool,
}

impl Search<'_> {
    /// The scheduler's name and the id of the job that has this cgroup.
    pub(super) fn job_of(
        &self,
        cgroup: &Cgroup,
        record: &Record,
        trigger: SearchTrigger,
    ) -> Option<(&'static str, JobId)> {
        let (scheduler, serial) = match cgroup {
            Cgroup::OfJob(scheduler, JobInCgroup::Id(id)) => return Some((scheduler, id.clone())),
            Cgroup::OfJob(scheduler, JobInCgroup::Serial(serial)) => (*scheduler, Some(*serial)),
            Cgroup::Unclaimed | Cgroup::Other => return None,
        };
        // Only the hook's own job and the jobs on record show which id goes with a serial number.
        let own =
            trigger.job().filter(|job| job.scheduler == scheduler && job.run.serial == serial);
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
        let absent = trigger.starting_job().or(trigger.ending_job());
        let is_over = |scheduler: &str, id: &JobId, run: &Run| {
            let is_same = |holder: &&Holder| holder.scheduler == scheduler && holder.job == *id;
            let mut own = here.holders.iter().filter(is_same).peekable();
            absent.is_some_and(|job| {
                job.scheduler == scheduler && job.id == *id && !job.run.is_before(run)
            }) || (own.peek().is_some() && own.all(|own| own.ended && !own.run.is_before(run)))
        };
        let job = |holder: &Holder, holds_this_gpu| {
            (!is_over(&holder.scheduler, &holder.job, &holder.run)).then(|| LiveJob {
                name: Some((holder.scheduler.clone(), holder.job.clone())),
                uid: self.owner(holder),
                holds_this_gpu,
            })
        };
        let jobs_in = |record: &Record, holds_this_gpu| -> Vec<LiveJob> {
            record.live_holders().filter_map(|holder| job(holder, holds_this_gpu)).collect()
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
        for on_mig in self.spool.running_mig_jobs(&here.boot_id) {
            jobs.extend(job(&on_mig.holder, on_mig.cards().any(|card| card.uuid == here.uuid)));
        }
        // A job that began in doubt has only a note. A hook's own GPU cannot be that job's, but "auto"
        // ends nothing that any job on the spool might own.
        let is_handed_over = matches!(
            trigger,
            SearchTrigger::Prolog { .. }
                | SearchTrigger::Epilog { .. }
                | SearchTrigger::Release { .. }
        );
        let counts_notes = !is_handed_over || self.config.leftovers == Leftovers::Auto;
        for note in counts_notes.then(|| self.spool.notes()).into_iter().flatten() {
            if !is_over(&note.scheduler, &note.job, &note.run) {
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
