//! Changes several GPUs and their records: all of them, or none.

use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use super::gpu_with_record::GpuWithRecord;
use super::report::{Change, Event};
use super::spool::{GpuState, LockedRecord, Record, SpoolError};
use super::{Node, NodeError};
use crate::gpu::Gpu;
use crate::os::parallel;
use crate::setting;
use crate::setting::{Key, Setting, SettingError};

/// One locked GPU: what is to become of it, and how to take that back.
pub struct LockedGpu<'a> {
    pub subject: GpuWithRecord<'a>,
    pub slot: Box<dyn LockedRecord + 'a>,
    pub record_before: Option<Record>,
    pub before: GpuState,
    pub now: GpuState,
}

/// What differs between a job's hold and an operator's pin.
pub trait Transaction: Sync {
    /// A setting went wrong on one GPU. Unless this excuses it, the whole transaction fails.
    fn tolerate_error(&self, key: Key, error: SettingError) -> Result<(), NodeError>;
    /// The last chance to fail, once every GPU has its own settings.
    fn finish(&self, parts: &mut [LockedGpu]) -> Result<(), NodeError>;
    /// The record to leave after a rollback, which `is_undone` unless the driver failed again.
    fn abandon(&self, part: &LockedGpu, is_undone: bool) -> Option<Record>;
}

impl<'a> Node<'a> {
    /// Locks a GPU. To hold several, take them in the order of their UUIDs.
    pub(super) fn begin(&'a self, gpu: Gpu<'a>, boot_id: &str) -> Result<LockedGpu<'a>, NodeError> {
        let slot = self.records.lock(&gpu.uuid)?;
        let record_before = match slot.read() {
            Err(damage @ (SpoolError::SetAside { .. } | SpoolError::Damaged { .. })) => {
                self.send(Event::Remark(damage.to_string()));
                None
            }
            record => record?.filter(|record| !record.is_void(boot_id)),
        };
        let record = record_before.clone().unwrap_or_else(|| Record::new(&gpu, boot_id));
        let subject = GpuWithRecord::new(self, record, Some(gpu));
        Ok(LockedGpu {
            subject,
            slot,
            record_before,
            before: GpuState::default(),
            now: GpuState::default(),
        })
    }

    /// Reads the GPU, and adds to the baseline whatever gpumode has had no say in yet.
    pub(super) fn read_baseline(
        &self,
        part: &mut LockedGpu,
        transaction: &dyn Transaction,
    ) -> Result<(), NodeError> {
        for setting in setting::ALL {
            let read = part.subject.read(setting, &mut part.before.settings);
            read.or_else(|error| transaction.tolerate_error(setting.key(), error))?;
        }
        part.before.mps = part.subject.running_daemon();
        part.now = part.before.clone();
        let baseline = &mut part.subject.record.baseline;
        *baseline = baseline.clone().or(&part.before.settings);
        Ok(())
    }

    /// Puts every record on the spool, before any GPU changes.
    pub(super) fn write_ahead(
        &self,
        parts: &mut [LockedGpu],
        transaction: &dyn Transaction,
    ) -> Result<(), NodeError> {
        for stored in 0..parts.len() {
            if let Err(error) = parts[stored].slot.store(Some(&parts[stored].subject.record)) {
                parts[..stored].iter().for_each(|part| self.abandon(part, transaction, true));
                return Err(error.into());
            }
        }
        parts.iter().for_each(|part| part.slot.list_holders(&part.subject.record));
        Ok(())
    }

    /// Failures are sent as events at once, since a GPU that hangs keeps this from ever returning.
    pub(super) fn commit(&self, parts: Vec<LockedGpu<'a>>, transaction: &dyn Transaction) {
        let expected = parts.len();
        // The rest of the time is for rolling back.
        let give_up = Instant::now() + self.deadline.time_left().mul_f32(0.75);
        let (sender, finished) = mpsc::channel();
        thread::scope(|scope| {
            parallel::start(scope, parts, move |mut part| {
                let applied = (setting::ALL.into_iter())
                    .try_for_each(|setting| self.advance(setting, &mut part, transaction));
                let is_applied = applied.map_err(|error| self.send(error)).is_ok();
                drop(sender.send((part, is_applied)));
            });

            let in_time =
                || finished.recv_timeout(give_up.saturating_duration_since(Instant::now()));
            let (mut parts, applied): (Vec<_>, Vec<_>) =
                std::iter::from_fn(|| in_time().ok()).unzip();
            if parts.len() < expected {
                self.send(NodeError::Late);
            } else if applied.into_iter().all(|is_applied: bool| is_applied) {
                match transaction.finish(&mut parts) {
                    Ok(()) => return parts.iter().for_each(|part| self.report(part)),
                    Err(error) => self.send(error),
                }
            }
            parallel::start(scope, parts, |part| self.roll_back(part, transaction));
            // A latecomer is rolled back as it arrives.
            finished.iter().for_each(|(part, _)| self.roll_back(part, transaction));
        });
    }

    fn advance(
        &self,
        setting: &dyn Setting,
        part: &mut LockedGpu,
        transaction: &dyn Transaction,
    ) -> Result<(), NodeError> {
        let earlier = part.now.clone();
        let target = part.subject.target().settings;
        let applied = part.subject.apply(setting, &mut part.now.settings, &target);
        if part.now != earlier {
            self.report(part);
        }
        applied.or_else(|error| {
            part.subject.forget_if_lacking(setting, &error, &part.now.settings);
            transaction.tolerate_error(setting.key(), error)
        })
    }

    pub(super) fn report(&self, part: &LockedGpu) {
        let change = Change::of(&part.subject.record, part.before.clone(), part.now.clone(), false);
        self.send(Event::Settled(change));
    }

    fn roll_back(&self, mut part: LockedGpu, transaction: &dyn Transaction) {
        let errors = part.subject.restore(&part.before, true).errors;
        self.abandon(&part, transaction, self.report_all(errors));
    }

    fn abandon(&self, part: &LockedGpu, transaction: &dyn Transaction, is_undone: bool) {
        let record = transaction.abandon(part, is_undone);
        record.iter().for_each(|record| part.slot.list_holders(record));
        if let Err(error) = part.slot.store(record.as_ref()) {
            self.send(Event::fault(error));
        }
    }
}
