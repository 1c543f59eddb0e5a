//! A job's steps, each of which may want a mode of its own while it runs.

use super::{Node, NodeError};
use crate::gpu::GpuUuid;
use crate::job::Job;
use crate::mode::Mode;
use crate::parallel;
use crate::report::Event;
use crate::setting::State;
use crate::spool::Holder;

impl Node<'_> {
    /// `gpus` are among those that the job holds. A step without a mode is recorded too, so that
    /// a stricter one cannot take the job's mode from under it.
    pub fn begin_step(&self, job: &Job, step: u32, mode: Option<Mode>, gpus: &[GpuUuid]) {
        let begun = parallel::map(gpus, |uuid| {
            let begun = self
                .revise(uuid, job, mode, |holder| holder.steps.insert(step, mode) != Some(mode));
            begun.map_err(|error| self.send(error)) == Ok(true)
        });
        if begun.contains(&false) {
            self.end_step(job, step, gpus);
        }
    }

    pub fn end_step(&self, job: &Job, step: u32, gpus: &[GpuUuid]) {
        parallel::map(gpus, |uuid| {
            let ended = self.revise(uuid, job, None, |holder| holder.steps.remove(&step).is_some());
            ended.map_err(|error| self.send(error))
        });
    }

    /// `edit` says whether it changed anything, and the result whether the GPU followed. The
    /// driver is left asleep unless the target moves.
    fn revise(
        &self,
        uuid: &GpuUuid,
        job: &Job,
        wanted: Option<Mode>,
        edit: impl FnOnce(&mut Holder) -> bool,
    ) -> Result<bool, NodeError> {
        let (slot, boot_id) = (self.records.lock(uuid)?, self.machine.boot_id()?);
        let Some(record) = slot.read()?.filter(|record| !record.is_void(&boot_id)) else {
            return Ok(true);
        };
        let mut subject = self.subject(record, None);
        let earlier = self.target(&subject);
        let own = subject.record.holders.iter_mut().find(|holder| holder.is(job) && !holder.ended);
        let Some(own) = own else { return Ok(true) };
        if !edit(own) {
            return Ok(true);
        }
        let own = own.clone();
        slot.store(Some(&subject.record))?;
        let wanted = State::of_mode(wanted);
        let notices = subject.record.overrulings(&own, &wanted, self.config.idle_mode);
        notices.into_iter().for_each(|notice| self.send(Event::Overruled(notice)));
        Ok(self.target(&subject) == earlier || self.put_back(&mut subject))
    }
}
