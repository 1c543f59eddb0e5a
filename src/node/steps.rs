//! A job's steps, each of which may want a mode of its own while it runs.

use super::event::Event;
use super::gpu_with_record::{GpuWithRecord, Restored};
use super::spool::LockedRecord;
use super::{NodeError, WorkerContext};
use crate::gpu::{GpuUuid, Mode};
use crate::job::Job;
use crate::os::parallel;
use crate::setting::State;

impl WorkerContext<'_> {
    /// `gpus` are among those that the job holds. A step without a mode is recorded too, so that
    /// a stricter step cannot change the mode under that step.
    pub fn begin_step(&self, job: &Job, step: u32, mode: Option<Mode>, gpus: &[GpuUuid]) {
        let begin = |uuid: &GpuUuid| {
            self.begin_on(uuid, job, step, mode)
                .map_err(|error| self.send_about(uuid.clone().into(), error))
        };
        if parallel::map(gpus, begin).into_iter().any(|has_begun| has_begun != Ok(true)) {
            self.end_step(job, step, gpus);
        }
    }

    pub fn end_step(&self, job: &Job, step: u32, gpus: &[GpuUuid]) {
        parallel::map(gpus, |uuid| {
            self.end_on(uuid, job, step)
                .map_err(|error| self.send_about(uuid.clone().into(), error))
        });
    }

    /// Returns whether the GPU has its target mode. The driver starts only if it is needed.
    fn begin_on(
        &self,
        uuid: &GpuUuid,
        job: &Job,
        step: u32,
        mode: Option<Mode>,
    ) -> Result<bool, NodeError> {
        let lock = self.records.lock(uuid)?;
        let Some((mut gpu, own)) = self.held(&*lock, job)? else { return Ok(true) };
        let earlier = self.desired(&gpu, own);
        // A signal for the step may have cut the first try short.
        let holder = &mut gpu.record.holders[own];
        let is_repeated = holder.steps.insert(step, mode).is_some();
        // A default gives way to a neighbour on the record, even if that job's prolog was killed
        // before the GPU changed.
        let may_not_have_yielded = holder.yields_mode && mode.is_some();
        let is_in_doubt = is_repeated || holder.is_unsettled || may_not_have_yielded;
        lock.store(Some(&gpu.record))?;
        let (record, wanted) = (&gpu.record, State::of_mode(mode));
        let notices = record.overrulings(&record.holders[own], &wanted, self.config.idle_mode);
        notices
            .into_iter()
            .for_each(|notice| self.send_about(record.card(), Event::Overruled(notice)));
        if self.desired(&gpu, own) == earlier && !is_in_doubt {
            return Ok(true);
        }
        let Restored { errors, lacks } = gpu.restore(&*lock);
        if !lacks.is_empty() {
            lock.store(Some(&gpu.record))?;
        }
        lacks.iter().for_each(|lack| {
            self.send_about(gpu.record.card(), Event::skipped(lack, mode.is_some()))
        });
        // A lack is no fault, so nothing would tell the step that its mode had been taken back.
        let is_lack = |error: &NodeError| matches!(error, NodeError::Setting(it) if it.is_lack());
        let has_only_lacks = errors.iter().all(is_lack);
        Ok(self.report_all(gpu.record.card(), errors) || has_only_lacks)
    }

    /// The step leaves the record last, so that a second try still finds it.
    fn end_on(&self, uuid: &GpuUuid, job: &Job, step: u32) -> Result<(), NodeError> {
        let lock = self.records.lock(uuid)?;
        let Some((mut gpu, own)) = self.held(&*lock, job)? else { return Ok(()) };
        let earlier = self.desired(&gpu, own);
        if gpu.record.holders[own].steps.remove(&step).is_some() {
            if self.desired(&gpu, own) != earlier || gpu.record.holders[own].is_unsettled {
                gpu.record.holders[own].is_unsettled = !self.put_back(&mut gpu, &*lock);
            }
            lock.store(Some(&gpu.record))?;
        }
        Ok(())
    }

    /// Returns the state that this job wants. The GPU's target may be that of another job, whose
    /// prolog was killed before the GPU changed.
    fn desired(&self, gpu: &GpuWithRecord, own: usize) -> State {
        gpu.record.desired(&gpu.record.holders[own], self.config.idle_mode)
    }

    /// Returns the GPU, and the job's index among the GPU's holders.
    fn held(
        &self,
        lock: &dyn LockedRecord,
        job: &Job,
    ) -> Result<Option<(GpuWithRecord<'_>, usize)>, NodeError> {
        let boot_id = self.inventory.boot_id()?;
        Ok(lock.read()?.filter(|record| !record.is_from_earlier_boot(&boot_id)).and_then(
            |record| {
                let own =
                    record.holders.iter().position(|holder| holder.is(job) && !holder.ended)?;
                Some((GpuWithRecord::new(self, record, None), own))
            },
        ))
    }
}
