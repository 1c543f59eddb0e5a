//! Keeps a run that missed its epilog from being timed by the epilog of a later run with its id.

use crate::job::Job;
use crate::node::spool::Holder;
use crate::node::{NodeError, WorkerContext};

/// Some schedulers do not tell the runs of a job apart. There a prolog counts as a repetition only
/// this soon after the first. If a later one is a repetition too, the time before it is untimed.
const LONGEST_REPETITION_SECONDS: f64 = 60.0;

impl WorkerContext<'_> {
    /// `job` is a new run. Gives up timing its earlier runs, whatever GPUs they had. No GPU changes,
    /// and a failure is no fault, since the new run may have no GPUs at all.
    pub fn abandon_earlier_runs(&self, job: &Job) {
        if self.dry_run {
            return;
        }
        if let Some(own) = self.spool.mig_job(job).filter(|it| self.is_earlier(&it.holder, job)) {
            self.drop_mig_job(&own, None);
        }
        if let Err(error) = self.abandon_earlier_holds(job) {
            log::debug!("an earlier run may still be timed: {error}");
        }
    }

    fn abandon_earlier_holds(&self, job: &Job) -> Result<(), NodeError> {
        let is_timed_earlier = |holder: &Holder| {
            !holder.ended && !holder.is_abandoned() && self.is_earlier(holder, job)
        };
        for uuid in self.records.list()? {
            // The GPU may be another job's by now, so its lock is taken only if there is work to do.
            let is_listed = self.records.lists_as_holder(&uuid, job) != Some(false);
            let seen = is_listed.then(|| self.records.peek(&uuid).ok()?).flatten();
            if !seen.is_some_and(|record| record.holders.iter().any(is_timed_earlier)) {
                continue;
            }
            let lock = self.records.lock(&uuid)?;
            let Some(mut record) = lock.read()? else { continue };
            let earlier = record.holders.iter_mut().filter(|holder| is_timed_earlier(holder));
            earlier.flat_map(|holder| &mut holder.meter).for_each(|it| it.is_abandoned = true);
            lock.store(Some(&record))?;
        }
        Ok(())
    }

    fn is_earlier(&self, holder: &Holder, job: &Job) -> bool {
        let cannot_tell = holder.is(job) && (holder.run.is_unknown() || job.run.is_unknown());
        let is_old = || {
            let age = holder.meter.as_ref().and_then(|it| it.seconds_until(&self.read_clocks()));
            age.is_some_and(|age| age > LONGEST_REPETITION_SECONDS)
        };
        holder.is_before(job) || (cannot_tell && is_old())
    }
}
