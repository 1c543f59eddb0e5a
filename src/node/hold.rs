//! Gives a job its GPUs: all of them, or none.

use std::sync::mpsc;
use std::thread::{self, Builder, Scope};
use std::time::{Instant, SystemTime};

use super::choose::Chosen;
use super::{Node, NodeError};
use crate::gpu::{Gpu, GpuError};
use crate::job::Job;
use crate::mode::Mode;
use crate::report::Event;
use crate::spool::{Holder, Record, Slot, SpoolError};

/// How a job is to hold its GPUs.
pub struct Terms {
    /// `None` is the mode of an idle GPU.
    pub mode: Option<Mode>,
    /// The mode is the user's own wish, not a default.
    pub has_asked: bool,
    pub shared: bool,
    /// Without a `mode`, each GPU stays in the one it is in.
    pub keeps_mode: bool,
    /// The record is also all that keeps other jobs off the GPU, so one without a mode gets one too.
    pub reserves: bool,
    /// After a rollback the job stays a holder, until its epilog.
    pub outlasts_faults: bool,
}

/// One locked GPU: what is to become of it, and how to take that back.
struct Step<'a> {
    gpu: Gpu<'a>,
    slot: Slot<'a>,
    mode_before: Mode,
    record_before: Option<Record>,
    record: Record,
}

impl<'a> Node<'a> {
    pub fn hold(&self, job: &Job, terms: &Terms, mut chosen: Chosen<'a>) -> Result<(), NodeError> {
        let boot_id = self.machine.boot_id()?;
        let mut steps = Vec::new();
        for gpu in chosen.gpus.drain(..) {
            match self.plan(gpu, job, terms, &boot_id) {
                Err(NodeError::Gpu(why @ GpuError::Modeless { .. })) => {
                    self.events.send(Event::skipped(why, terms.has_asked))
                }
                step => steps.push(step?),
            }
        }
        if let Err(error) = steps.iter().try_for_each(|step| step.slot.store(Some(&step.record))) {
            steps.into_iter().for_each(|step| self.roll_back(step, job, terms));
            return Err(error.into());
        }
        // Now that the choice is on record, other prologs need not wait for the driver.
        drop(chosen);
        self.carry_out(steps, job, terms);
        Ok(())
    }

    fn plan(
        &self,
        gpu: Gpu<'a>,
        job: &Job,
        terms: &Terms,
        boot_id: &str,
    ) -> Result<Step<'a>, NodeError> {
        let slot = self.slot(&gpu.uuid)?;
        let mode_before = match gpu.mode() {
            Err(GpuError::Modeless { .. }) if terms.reserves => Mode::Shared,
            mode => mode?,
        };
        let record_before = match slot.read() {
            Err(damage @ (SpoolError::SetAside { .. } | SpoolError::Damaged { .. })) => {
                self.events.send(Event::Remark(damage.to_string()));
                None
            }
            record => record?.filter(|record| !record.is_void(boot_id)),
        };
        let fresh = || Record::new(gpu.uuid.clone(), gpu.pci, boot_id, mode_before);
        let mut record = record_before.clone().unwrap_or_else(fresh);
        let mode = terms.mode.or(terms.keeps_mode.then_some(mode_before));
        let since = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        for Holder { job, .. } in record.admit(Holder::new(job, mode, since), terms.shared) {
            self.events.send(Event::Remark(format!("job {job} still held {}", gpu.uuid)));
        }
        Ok(Step { gpu, slot, mode_before, record_before, record })
    }

    fn carry_out(&self, steps: Vec<Step<'a>>, job: &Job, terms: &Terms) {
        let expected = steps.len();
        // The rest of the time is for rolling back.
        let give_up = Instant::now() + self.deadline.time_left().mul_f32(0.75);
        let (sender, finished) = mpsc::channel();
        thread::scope(|scope| {
            for mut step in steps {
                let sender = sender.clone();
                self.spawn(scope, move || {
                    let applied = self.apply(&mut step, terms);
                    let applied = applied.map_err(|error| self.events.send(Event::fault(error)));
                    drop(sender.send((step, applied.is_ok())));
                });
            }
            drop(sender);

            let in_time =
                || finished.recv_timeout(give_up.saturating_duration_since(Instant::now()));
            let answered: Vec<_> = std::iter::from_fn(|| in_time().ok()).collect();
            if answered.len() < expected {
                self.events.send(Event::fault(NodeError::Late));
            } else if answered.iter().all(|(_, applied)| *applied) {
                return;
            }
            // A latecomer is rolled back as it arrives.
            for (step, _) in answered.into_iter().chain(&finished) {
                self.spawn(scope, move || self.roll_back(step, job, terms));
            }
        });
    }

    fn apply(&self, step: &mut Step, terms: &Terms) -> Result<(), NodeError> {
        match self.settle(&mut step.gpu, step.mode_before, step.record.target(self.idle_mode)) {
            Err(why @ GpuError::Modeless { .. }) => {
                self.events.send(Event::skipped(why, terms.has_asked));
                if !terms.reserves {
                    step.slot.store(step.record_before.as_ref())?;
                }
            }
            settled => {
                settled?;
                if let Some(notice) = step.record.overruling(terms.mode, self.idle_mode) {
                    self.events.send(Event::Overruled(notice));
                }
            }
        }
        Ok(())
    }

    fn roll_back(&self, mut step: Step, job: &Job, terms: &Terms) {
        let mut undo = || -> Result<(), NodeError> {
            let mode = step.gpu.mode()?;
            if mode != step.mode_before {
                self.settle(&mut step.gpu, mode, step.mode_before)?;
            }
            if !terms.outlasts_faults {
                step.slot.store(step.record_before.as_ref())?;
            }
            Ok(())
        };
        if let Err(error) = undo() {
            self.events.send(Event::fault(error));
            // The record stays either way. The mark lets `recover` see that it is stale.
            step.record.end(|holder| holder.is(job) && !terms.outlasts_faults);
            let _ = step.slot.store(Some(&step.record));
        }
    }

    /// Each GPU gets a thread, so that one that hangs does not hold up the others.
    fn spawn<'scope>(&self, scope: &'scope Scope<'scope, '_>, work: impl FnOnce() + Send + 'scope) {
        if let Err(error) = Builder::new().spawn_scoped(scope, work) {
            self.events.send(Event::fault(NodeError::Thread(error)));
        }
    }
}
