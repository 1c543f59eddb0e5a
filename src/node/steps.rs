//! A job's steps, each of which may want a mode of its own while it runs.

use super::gpu_with_record::{GpuWithRecord, Restored};
use super::report::Event;
use super::spool::LockedRecord;
use super::{Node, NodeError};
use crate::gpu::{GpuUuid, Mode};
use crate::job::Job;
use crate::os::parallel;
use crate::setting::State;

impl Node<'_> {
    /// `gpus` are among those that the job holds. A step without a mode is recorded too, so that
    /// a stricter one cannot take the job's mode from under it.
    pub fn begin_step(&self, job: &Job, step: u32, mode: Option<Mode>, gpus: &[GpuUuid]) {
        let begin =
            |uuid: &GpuUuid| self.begin_on(uuid, job, step, mode).map_err(|error| self.send(error));
        if parallel::map(gpus, begin).into_iter().any(|has_begun| has_begun != Ok(true)) {
            self.end_step(job, step, gpus);
        }
    }

    pub fn end_step(&self, job: &Job, step: u32, gpus: &[GpuUuid]) {
        parallel::map(gpus, |uuid| self.end_on(uuid, job, step).map_err(|error| self.send(error)));
    }

    /// Says whether the GPU followed. The driver is left asleep unless there is need of it.
    fn begin_on(
        &self,
        uuid: &GpuUuid,
        job: &Job,
        step: u32,
        mode: Option<Mode>,
    ) -> Result<bool, NodeError> {
        let slot = self.records.lock(uuid)?;
        let Some((mut subject, own)) = self.held(&*slot, job)? else { return Ok(true) };
        let earlier = self.desired(&subject, own);
        // A signal for the step may have cut the first try short.
        let holder = &mut subject.record.holders[own];
        let is_in_doubt = holder.steps.insert(step, mode).is_some() || holder.is_unsettled;
        slot.store(Some(&subject.record))?;
        let (record, wanted) = (&subject.record, State::of_mode(mode));
        let notices = record.overrulings(&record.holders[own], &wanted, self.config.idle_mode);
        notices.into_iter().for_each(|notice| self.send(Event::Overruled(notice)));
        if self.desired(&subject, own) == earlier && !is_in_doubt {
            return Ok(true);
        }
        let Restored { errors, lacks } = subject.restore(&subject.target(), false);
        if !lacks.is_empty() {
            slot.store(Some(&subject.record))?;
        }
        lacks.iter().for_each(|lack| self.send(Event::skipped(lack, mode.is_some())));
        Ok(self.report_all(errors))
    }

    /// The step leaves the record last, so that a second try still finds it.
    fn end_on(&self, uuid: &GpuUuid, job: &Job, step: u32) -> Result<(), NodeError> {
        let slot = self.records.lock(uuid)?;
        let Some((mut subject, own)) = self.held(&*slot, job)? else { return Ok(()) };
        let earlier = self.desired(&subject, own);
        if subject.record.holders[own].steps.remove(&step).is_some() {
            if self.desired(&subject, own) != earlier || subject.record.holders[own].is_unsettled {
                subject.record.holders[own].is_unsettled = !self.put_back(&mut subject);
            }
            slot.store(Some(&subject.record))?;
        }
        Ok(())
    }

    /// The job's own, not the GPU's target: that may be another's, whose prolog was killed before
    /// the GPU followed.
    fn desired(&self, subject: &GpuWithRecord, own: usize) -> State {
        subject.record.holders[own].desired(&subject.record.idle(self.config.idle_mode))
    }

    /// The GPU, and the job's place among its holders.
    fn held(
        &self,
        slot: &dyn LockedRecord,
        job: &Job,
    ) -> Result<Option<(GpuWithRecord<'_>, usize)>, NodeError> {
        let boot_id = self.inventory.boot_id()?;
        Ok(slot.read()?.filter(|record| !record.is_void(&boot_id)).and_then(|record| {
            let own = record.holders.iter().position(|holder| holder.is(job) && !holder.ended)?;
            Some((GpuWithRecord::new(self, record, None), own))
        }))
    }
}
