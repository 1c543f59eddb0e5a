//! Takes jobs off their GPUs and puts the GPUs back, from the spool alone.

use std::time::SystemTime;

use super::event::{Departure, Event};
use super::gpu_with_record::GpuWithRecord;
use super::health::{JobsTime, Moment};
use super::leftovers::SearchTrigger;
use super::spool::{Holder, LockedRecord, Record};
use super::usage::Usage;
use super::{NodeError, WorkerContext, in_mig_mode};
use crate::gpu::{DriverError, Gpu, GpuError, GpuUuid};
use crate::job::{Job, JobId};
use crate::os::parallel;

/// Which jobs are over.
pub enum EndedJobs<'a> {
    /// A job in its epilog.
    Job(&'a Job),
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
            Self::Job(job) => job.scheduler == scheduler && job.id == *id,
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
            Self::Job(job) if job.run.is_before(&holder.run) && holder.is(job) => false,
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
        if let Self::Job(job) = self { Some(job) } else { None }
    }

    fn concern(&self, record: &Record, boot_id: &str) -> bool {
        let is_stale = record.is_from_earlier_boot(boot_id) || record.awaits_restore();
        self.hold(record) || (is_stale && matches!(self, Self::Stale(_) | Self::All))
    }
}

impl WorkerContext<'_> {
    /// Tries every GPU, and reports each failure as an event. Returns what is left of their records.
    pub fn release(&self, ended_jobs: &EndedJobs) -> Result<Vec<Record>, NodeError> {
        let boot_id = &self.inventory.boot_id()?;
        Ok(self.release_gpus(self.gpus_of(ended_jobs, boot_id)?, ended_jobs, boot_id))
    }

    /// The GPUs are restored in parallel, so that a GPU that hangs does not hold up the others.
    pub fn release_gpus(
        &self,
        uuids: Vec<GpuUuid>,
        ended_jobs: &EndedJobs,
        boot_id: &str,
    ) -> Vec<Record> {
        let release = |uuid: GpuUuid| {
            let released = self.release_gpu(&uuid, ended_jobs, boot_id);
            released.map_err(|error| self.send(error.on(uuid.into()))).ok()?
        };
        parallel::map(uuids, release).into_iter().flatten().collect()
    }

    /// Marks a job as ended wherever it is still live, so that `recover` knows to put those GPUs
    /// back. The driver is not started.
    pub fn mark_as_ended(&self, job: &Job) -> Result<(), NodeError> {
        let (ended_jobs, boot_id) = (EndedJobs::Job(job), self.inventory.boot_id()?);
        for uuid in self.gpus_of(&ended_jobs, &boot_id)? {
            let lock = self.records.lock(&uuid)?;
            if let Some(found) = lock.read()?.filter(|it| !it.is_from_earlier_boot(&boot_id))
                && found.live_holders().any(|holder| ended_jobs.include_holder(holder))
            {
                self.mark(&found, &ended_jobs, &*lock);
            }
        }
        Ok(())
    }

    /// Finds the jobs' GPUs without taking a lock, which spares waiting for other jobs' GPUs.
    fn gpus_of(&self, ended_jobs: &EndedJobs, boot_id: &str) -> Result<Vec<GpuUuid>, NodeError> {
        let (mut uuids, mut unknown) = (Vec::new(), Vec::new());
        for uuid in self.records.list()? {
            // A record with hundreds of holders takes much longer to read than their list.
            let is_listed =
                ended_jobs.job().and_then(|job| self.records.lists_as_holder(&uuid, job));
            if is_listed == Some(true) {
                uuids.push(uuid);
                continue;
            }
            match self.records.peek(&uuid) {
                Ok(Some(record)) if ended_jobs.concern(&record, boot_id) => uuids.push(uuid),
                Err(_) if is_listed.is_none() => unknown.push(uuid),
                _ => {}
            }
        }
        // Without a list of its holders, an unreadable record may be that of any job that has no other.
        if uuids.is_empty() || ended_jobs.job().is_none() {
            uuids.extend(unknown);
        }
        Ok(uuids)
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
        record.end(|holder| ended_jobs.include_holder(holder));
        // After the mark no later run reports these jobs' usage, and another GPU's thread may crash
        // the worker at any moment. So the usage is sent first.
        let departures = self.departures(&record, found, ended_jobs.job(), None, false);
        departures.into_iter().for_each(|departure| self.send(Event::Leaving(departure)));
        let is_marked = lock.store(Some(&record)).is_ok();
        (record, is_marked)
    }

    /// Takes the jobs off one GPU, and puts it back. Returns what is left of its record.
    pub fn release_gpu(
        &self,
        uuid: &GpuUuid,
        ended_jobs: &EndedJobs,
        boot_id: &str,
    ) -> Result<Option<Record>, NodeError> {
        let lock = self.records.lock(uuid)?;
        // A newcomer may have taken the GPU over while this run waited for the lock.
        let Some(found) = lock.read()?.filter(|record| ended_jobs.concern(record, boot_id)) else {
            return Ok(None);
        };
        if found.is_from_earlier_boot(boot_id) {
            let remark = format!("the record of {uuid} is from an earlier boot, and void");
            self.send_about(found.card(), Event::for_admin(remark));
            lock.store(None)?;
            return Ok(None);
        }
        // A full spool is no reason to leave the GPU as it is.
        let (record, is_marked) = self.mark(&found, ended_jobs, &*lock);
        let (mut gpu, job) = (GpuWithRecord::new(self, record, None), ended_jobs.job());
        let is_restored = self.put_back(&mut gpu, &*lock);
        let left = gpu.record.clone().settled();
        let stored = if is_restored { lock.store(left.as_ref()) } else { Ok(()) };
        let (record, open) = if job.is_some() { gpu.record_and_gpu() } else { (&gpu.record, None) };
        for mut departure in
            self.departures(record, &found, job, open, is_restored && stored.is_ok())
        {
            // If the record is as it was, the run that does change it will report the usage.
            departure.usage.take_if(|_| !is_marked && (stored.is_err() || !is_restored));
            self.send(Event::Left(departure));
        }
        stored.map_err(|error| NodeError::from(error).on(gpu.record.card()))?;
        if let Some(job) = job {
            if let (Some(own), Ok(open)) = (found.live_holders().find(|it| it.is(job)), gpu.gpu()) {
                self.look_back_at_limit(open, &found, own);
            }
            self.report_health(&mut gpu, is_restored, moment_after(job, &found));
        }
        let trigger = match ended_jobs {
            EndedJobs::Job(job) => SearchTrigger::Epilog { job, holders: &found.holders },
            EndedJobs::Stale(gone) => SearchTrigger::Release { gone },
            _ => SearchTrigger::Release { gone: &[] },
        };
        self.deal_with_leftovers([&mut gpu].into_iter().filter(|_| is_restored), trigger)
            .map_err(|error| error.on(found.card()))?;
        Ok(left)
    }

    fn report_health(&self, gpu: &mut GpuWithRecord, is_restored: bool, moment: Moment) {
        let names = (Some(gpu.record.uuid.clone()), gpu.record.pci);
        // A GPU can be lost while it is open.
        let loss = |open: &Gpu| {
            let error = (!is_restored).then(|| open.read("mode", |device| device.mode()))?.err()?;
            (error.cause() == Some(&DriverError::Lost)).then_some(error)
        };
        match gpu.gpu().and_then(|open| loss(open).map_or(Ok(open), Err)) {
            Ok(open) => {
                self.pass_gate(open, moment);
            }
            Err(GpuError::Driver(_)) => {}
            Err(error) => self.report_silent(names, &error, moment),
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
        gpu: Option<&Gpu>,
        is_restored: bool,
    ) -> Vec<Departure> {
        let departure = |(holder, earlier): (&Holder, &Holder)| {
            let is_own =
                !earlier.ended && job.is_some_and(|job| holder.is(job) && !holder.is_before(job));
            let usage = match &holder.meter {
                _ if earlier.was_reported() => None,
                Some(start) if is_own => {
                    Some(self.usage_since(start, found, gpu).with_cap_of(holder))
                }
                _ => Some(Usage::late()),
            };
            Departure::of(record.card(), &record.boot_id, holder, usage, is_restored)
        };
        let holders = record.holders.iter().zip(&found.holders);
        holders.filter(|(holder, _)| holder.ended).map(departure).collect()
    }
}

/// `record` is as the job's epilog has found it.
fn moment_after<'r>(job: &Job, record: &'r Record) -> Moment<'r> {
    let Some(own) = record.live_holders().find(|holder| holder.is(job)) else {
        return Moment::WithoutOwner;
    };
    Moment::AfterJob(JobsTime {
        xids_at_start: own.meter.as_ref().and_then(|meter| meter.xids.as_ref()),
        was_shared: record.holders.iter().any(|holder| holder.shares)
            || own.meter.as_ref().is_some_and(|meter| meter.is_part_of_card),
    })
}
