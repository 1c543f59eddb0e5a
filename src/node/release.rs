//! Takes jobs off their GPUs and puts the GPUs back, from the spool alone.

use std::time::SystemTime;

use super::event::{Departure, Event};
use super::gpu_with_record::GpuWithRecord;
use super::health::Moment;
use super::leftovers::SearchTrigger;
use super::spool::{Holder, LockedRecord, Record};
use super::usage::Usage;
use super::{NodeError, WorkerContext, in_mig_mode};
use crate::config::Leftovers;
use crate::gpu::{CardId, DriverError, Gpu, GpuError, GpuUuid};
use crate::job::{Job, JobId};
use crate::os::parallel;

/// Which jobs are over.
pub enum EndedJobs<'a> {
    /// A job in its epilog. `ended` lists other holders of its GPUs that the scheduler reports as ended.
    Job { job: &'a Job, ended: &'a [Holder] },
    /// The jobs with this id, under any scheduler.
    WithId(&'a JobId),
    /// Jobs marked as ended in the spool, plus these, which the scheduler reports as ended.
    Stale(&'a [Holder]),
    /// Jobs that the scheduler no longer lists. A list can miss a job that has only just begun.
    Unlisted { scheduler: &'a str, running: &'a [String], begun_before: SystemTime },
    /// Every job on the node.
    All,
}

impl EndedJobs<'_> {
    pub fn include(&self, scheduler: &str, id: &JobId) -> bool {
        match self {
            Self::Job { job, .. } => job.scheduler == scheduler && job.id == *id,
            Self::WithId(wanted) => *wanted == id,
            Self::Stale(gone) => {
                gone.iter().any(|gone| gone.scheduler == scheduler && gone.job == *id)
            }
            Self::Unlisted { .. } => false,
            Self::All => true,
        }
    }

    pub fn hold(&self, record: &Record) -> bool {
        record.holders.iter().any(|holder| self.include_holder(holder))
    }

    pub(super) fn include_holder(&self, holder: &Holder) -> bool {
        match self {
            // The epilog of a requeued job's first run may come after the second run's prolog.
            Self::Job { job, .. } if job.run.is_before(&holder.run) && holder.is(job) => false,
            Self::Stale(gone) => gone.iter().any(|gone| gone.is_same_hold(holder)),
            Self::Unlisted { scheduler, running, begun_before } => {
                let began = humantime::parse_rfc3339(&holder.since);
                holder.scheduler == *scheduler
                    && !running.contains(&holder.job.to_string())
                    && began.is_ok_and(|began| began <= *begun_before)
            }
            _ => self.include(&holder.scheduler, &holder.job),
        }
    }

    fn job(&self) -> Option<&Job> {
        if let Self::Job { job, .. } = self { Some(job) } else { None }
    }

    fn take_along(&self, holder: &Holder) -> bool {
        matches!(self, Self::Job { ended, .. } if ended.iter().any(|ended| ended.is_same_hold(holder)))
    }

    fn concern(&self, record: &Record, boot_id: &str) -> bool {
        let is_stale = record.is_from_earlier_boot(boot_id) || record.awaits_restore();
        self.hold(record) || (is_stale && matches!(self, Self::Stale(_) | Self::All))
    }
}

impl WorkerContext<'_> {
    /// Tries every GPU, and reports each failure as an event.
    pub fn release(&self, ended_jobs: &EndedJobs) -> Result<(), NodeError> {
        let boot_id = &self.inventory.boot_id()?;
        // The GPUs are restored in parallel, so that a GPU that hangs does not hold up the others.
        parallel::map(self.cards_of(ended_jobs, boot_id)?, |card| {
            let released = self.release_gpu(&card.uuid, ended_jobs, boot_id);
            released.unwrap_or_else(|error| self.send_about(card, error));
        });
        if let Some(job) = ended_jobs.job() {
            self.look_again_at_leftovers(job, boot_id).unwrap_or_else(|error| self.send(error));
        }
        Ok(())
    }

    /// Marks a job as ended wherever it is still live, so that `recover` knows to put those GPUs
    /// back. The driver is not started.
    pub fn mark_as_ended(&self, job: &Job) -> Result<(), NodeError> {
        let (ended_jobs, boot_id) = (EndedJobs::Job { job, ended: &[] }, self.inventory.boot_id()?);
        for card in self.cards_of(&ended_jobs, &boot_id)? {
            let lock = self.records.lock(&card.uuid)?;
            if let Some(found) = lock.read()?.filter(|it| !it.is_from_earlier_boot(&boot_id))
                && found.live_holders().any(|holder| ended_jobs.include_holder(holder))
            {
                self.mark(&found, &ended_jobs, &*lock);
            }
        }
        Ok(())
    }

    /// Looks at the records without their locks, which spares waiting for other jobs' GPUs.
    fn cards_of(&self, ended_jobs: &EndedJobs, boot_id: &str) -> Result<Vec<CardId>, NodeError> {
        let (mut cards, mut unreadable) = (Vec::new(), Vec::new());
        for uuid in self.records.list()? {
            match self.records.peek(&uuid) {
                Ok(Some(record)) if ended_jobs.concern(&record, boot_id) => {
                    cards.push(record.card())
                }
                Ok(_) => {}
                Err(_) => unreadable.push(uuid),
            }
        }
        // Without a list of its holders, an unreadable record may be that of any job that has no other.
        let has_no_other = cards.is_empty();
        let may_be_own = |uuid: &GpuUuid| {
            let is_listed = |job| self.records.lists_as_holder(uuid, job).unwrap_or(has_no_other);
            ended_jobs.job().is_none_or(is_listed)
        };
        cards.extend(unreadable.into_iter().filter(may_be_own).map(CardId::from));
        Ok(cards)
    }

    /// Returns the record with the jobs marked as ended, and whether it could be stored. If the driver
    /// then fails, the mark lets `recover` see that the record is stale.
    fn mark(
        &self,
        found: &Record,
        ended_jobs: &EndedJobs,
        lock: &dyn LockedRecord,
    ) -> (Record, bool) {
        let mut record = found.clone();
        record.end(|holder| ended_jobs.include_holder(holder) || ended_jobs.take_along(holder));
        let is_marked = lock.store(Some(&record)).is_ok();
        if is_marked {
            // Because of the mark, no later run reports these jobs' usage.
            let departures = self.departures(&record, found, ended_jobs.job(), None, false);
            departures.into_iter().for_each(|departure| self.send(Event::Leaving(departure)));
        }
        (record, is_marked)
    }

    /// Takes the jobs off one GPU, and puts it back.
    pub fn release_gpu(
        &self,
        uuid: &GpuUuid,
        ended_jobs: &EndedJobs,
        boot_id: &str,
    ) -> Result<(), NodeError> {
        let lock = self.records.lock(uuid)?;
        // A newcomer may have taken the GPU over while this run waited for the lock.
        let Some(found) = lock.read()?.filter(|record| ended_jobs.concern(record, boot_id)) else {
            return Ok(());
        };
        if found.is_from_earlier_boot(boot_id) {
            let remark = format!("the record of {uuid} is from an earlier boot, and void");
            self.send_about(found.card(), Event::for_admin(remark));
            return Ok(lock.store(None)?);
        }
        // A full spool is no reason to leave the GPU as it is.
        let (record, is_marked) = self.mark(&found, ended_jobs, &*lock);
        let (mut gpu, job) = (GpuWithRecord::new(self, record, None), ended_jobs.job());
        let is_restored = self.put_back(&mut gpu, &*lock);
        let stored = match is_restored {
            true => lock.store(gpu.record.clone().settled().as_ref()),
            false => Ok(()),
        };
        if is_marked || stored.is_ok() {
            let record = gpu.record.clone();
            let is_restored = is_restored && stored.is_ok();
            let departures = self.departures(&record, &found, job, Some(&mut gpu), is_restored);
            departures.into_iter().for_each(|departure| self.send(Event::Left(departure)));
        }
        stored?;
        if job.is_some() {
            let is_shared = found.holders.iter().any(|holder| holder.shares);
            let moment = if is_shared { Moment::AfterSharingJob } else { Moment::AfterJob };
            self.report_health(&mut gpu, is_restored, moment);
        }
        // An operator may release a job that still runs, and that must not cost it its processes.
        let (trigger, action) = match job {
            Some(job) => (SearchTrigger::Epilog(job), self.action_on_leftovers()),
            None => (SearchTrigger::Release, self.config.leftovers.min(Leftovers::Warn)),
        };
        self.deal_with_leftovers([&mut gpu].into_iter().filter(|_| is_restored), trigger, action)
    }

    fn report_health(&self, gpu: &mut GpuWithRecord, is_restored: bool, moment: Moment) {
        // A GPU can be lost while it is open.
        let is_lost = |open: &Gpu| {
            let mode = || open.read("mode", |device| device.mode());
            !is_restored && mode().is_err_and(|error| error.cause() == Some(&DriverError::Lost))
        };
        match gpu.gpu() {
            Ok(open) if !is_lost(open) => {
                self.pass_gate(open, moment);
            }
            Err(GpuError::Driver(_)) => {}
            _ => self.report_lost(&gpu.record.uuid, gpu.record.pci, moment),
        }
    }

    /// Says whether the GPU is now in its target state.
    pub(super) fn put_back(&self, gpu: &mut GpuWithRecord, lock: &dyn LockedRecord) -> bool {
        let mut errors = gpu.restore(lock).errors;
        // MIG mode would explain any error, and is no fault of the node.
        if !errors.is_empty() && gpu.gpu().is_ok_and(|gpu| gpu.is_in_mig_mode().unwrap_or(false)) {
            errors = vec![in_mig_mode(gpu.record.uuid.clone()).into()];
        }
        self.report_all(gpu.record.card(), errors)
    }

    /// Lists each job that has left, with what it used. Only a job's own epilog knows the usage.
    /// Without `gpu`, the card is not asked.
    fn departures(
        &self,
        record: &Record,
        found: &Record,
        job: Option<&Job>,
        mut gpu: Option<&mut GpuWithRecord>,
        is_restored: bool,
    ) -> Vec<Departure> {
        let departure = |(holder, earlier): (&Holder, &Holder)| {
            let is_own = !earlier.ended && job.is_some_and(|job| holder.is(job));
            let usage = match &holder.meter {
                _ if earlier.was_reported() => None,
                Some(start) if is_own => {
                    let open = gpu.as_mut().and_then(|gpu| gpu.gpu().ok());
                    Some(self.usage_since(start, found, open.as_deref()))
                }
                _ => Some(Usage::late()),
            };
            Departure::of(record.card(), holder, usage, is_restored)
        };
        let holders = record.holders.iter().zip(&found.holders);
        holders.filter(|(holder, _)| holder.ended).map(departure).collect()
    }
}
