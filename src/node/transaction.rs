//! Changes several GPUs and their records: all of them, or none.

use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use super::event::{Change, Event};
use super::gpu_with_record::GpuWithRecord;
use super::spool::{GpuState, Holder, LockedRecord, Record, SpoolError};
use super::{NodeError, WorkerContext};
use crate::gpu::Gpu;
use crate::os::{parallel, worker};
use crate::setting::{self, Key, Setting, SettingError};

/// One locked GPU: what is to become of it, and how to take that back.
pub struct LockedGpu<'a> {
    pub gpu: GpuWithRecord<'a>,
    pub lock: Box<dyn LockedRecord + 'a>,
    pub record_before: Option<Record>,
    pub before: GpuState,
    pub now: GpuState,
}

/// What differs between a job's hold and an operator's pin.
pub trait Transaction: Sync {
    /// Whether the setting needs a baseline, though the record has no use for it yet.
    fn is_about_to_cover(&self, _setting: &dyn Setting) -> bool {
        false
    }
    /// A setting went wrong on one GPU. If this method returns an error, the whole transaction fails.
    fn tolerate_error(&self, key: Option<Key>, error: SettingError) -> Result<(), NodeError>;
    /// The card has rejected the cap that one of its jobs wants. Unless this fails, the job goes without it.
    fn tolerate_rejected_cap(&self, _error: SettingError) -> Result<(), NodeError> {
        Ok(())
    }
    /// Runs once every GPU has its settings. An error still rolls the transaction back.
    fn finish(&self, gpus: &mut [LockedGpu]) -> Result<(), NodeError>;
    /// Returns the record to leave after a rollback. `is_undone` is false if the driver failed again.
    fn abandon(&self, locked: &LockedGpu, is_undone: bool) -> Option<Record>;
}

impl<'a> WorkerContext<'a> {
    /// Locks a GPU. To hold several, take them in the order of their UUIDs.
    pub(super) fn begin(&'a self, gpu: Gpu<'a>, boot_id: &str) -> Result<LockedGpu<'a>, NodeError> {
        let lock = self.records.lock(&gpu.uuid)?;
        let record_before = match lock.read() {
            Err(damage @ (SpoolError::SetAside { .. } | SpoolError::Damaged { .. })) => {
                self.send_about(gpu.card(), Event::for_admin(damage));
                None
            }
            record => record?.filter(|record| !record.is_from_earlier_boot(boot_id)),
        };
        let record = record_before.clone().unwrap_or_else(|| Record::new(&gpu, boot_id));
        let gpu = GpuWithRecord::new(self, record, Some(gpu));
        let (before, now) = Default::default();
        Ok(LockedGpu { gpu, lock, record_before, before, now })
    }

    /// Reads the GPU, and adds to the baseline each setting that the baseline lacks.
    pub(super) fn read_baseline(
        &self,
        locked: &mut LockedGpu,
        transaction: &dyn Transaction,
    ) -> Result<(), NodeError> {
        for setting in setting::ALL {
            let now = &mut locked.before.settings;
            let read = match transaction.is_about_to_cover(setting) {
                true => setting.read(locked.gpu.gpu()?, now),
                false => locked.gpu.read(setting, now),
            };
            read.or_else(|error| transaction.tolerate_error(setting.key(), error))
                .map_err(|error| error.on(locked.gpu.record.card()))?;
        }
        locked.before.mps = locked.gpu.running_daemon();
        locked.now = locked.before.clone();
        // Only the record as it was stored says which limits gpumode may have set.
        if let Some(mut stored) = locked.record_before.clone()
            && self.note_limit(&mut stored, &locked.before.settings)
        {
            locked.gpu.record.baseline = stored.baseline.clone();
            locked.gpu.record.ceilings = stored.ceilings.clone();
            locked.record_before = Some(stored).filter(|stored| !stored.is_empty());
        }
        // A job that is only now starting has missed nothing if accounting is still off.
        let was_running = |holder: &Holder| {
            let mut earlier = locked.record_before.iter().flat_map(Record::live_holders);
            earlier.any(|old| old.is_repeated_by(holder))
        };
        locked.gpu.record.note_accounting(&locked.before.settings, was_running);
        let baseline = &mut locked.gpu.record.baseline;
        *baseline = baseline.clone().or(&locked.before.settings);
        Ok(())
    }

    /// Puts every record on the spool, before any GPU changes.
    pub(super) fn write_ahead(
        &self,
        gpus: &mut [LockedGpu],
        transaction: &dyn Transaction,
    ) -> Result<(), NodeError> {
        for stored in 0..gpus.len() {
            if let Err(error) = gpus[stored].lock.store(Some(&gpus[stored].gpu.record)) {
                gpus[..stored].iter().for_each(|locked| self.abandon(locked, transaction, true));
                return Err(error.into());
            }
        }
        gpus.iter().for_each(|locked| locked.lock.list_holders(&locked.gpu.record));
        Ok(())
    }

    /// Failures are sent as events at once, since a GPU that hangs keeps this method from ever returning.
    pub(super) fn commit(&self, gpus: Vec<LockedGpu<'a>>, transaction: &dyn Transaction) {
        let expected = gpus.len();
        // The rest of the time is for rolling back.
        let give_up = Instant::now() + self.deadline.time_left().mul_f32(0.75);
        let (sender, finished) = mpsc::channel();
        thread::scope(|scope| {
            parallel::start(scope, gpus, move |mut locked| {
                let waiting = worker::waiting_for(&locked.gpu.record.uuid);
                let applied = (setting::ALL.into_iter())
                    .try_for_each(|setting| self.advance(setting, &mut locked, transaction));
                drop(waiting);
                let is_applied = applied
                    .map_err(|error| self.send_about(locked.gpu.record.card(), error))
                    .is_ok();
                drop(sender.send((locked, is_applied)));
            });

            let in_time =
                || finished.recv_timeout(give_up.saturating_duration_since(Instant::now()));
            let (mut gpus, applied): (Vec<_>, Vec<_>) =
                std::iter::from_fn(|| in_time().ok()).unzip();
            if gpus.len() < expected {
                self.send(NodeError::Late);
            } else if applied.into_iter().all(|is_applied: bool| is_applied) {
                match transaction.finish(&mut gpus) {
                    Ok(()) => {
                        // The others were reported as they changed.
                        let unchanged = gpus.iter().filter(|locked| locked.now == locked.before);
                        return unchanged.for_each(|locked| self.report(locked));
                    }
                    Err(error) => self.send(error),
                }
            }
            parallel::start(scope, gpus, |locked| self.roll_back(locked, transaction));
            // A GPU that answers late is rolled back as soon as it answers.
            finished.iter().for_each(|(locked, _)| self.roll_back(locked, transaction));
        });
    }

    fn advance(
        &self,
        setting: &dyn Setting,
        locked: &mut LockedGpu,
        transaction: &dyn Transaction,
    ) -> Result<(), NodeError> {
        let earlier = locked.now.clone();
        let target = locked.gpu.target().settings;
        let applied = locked.gpu.apply(setting, &mut locked.now.settings, &target);
        if locked.now != earlier {
            self.report(locked);
        }
        applied.or_else(|error| {
            if locked.gpu.give_up_rejected_limit(&error, &locked.now.settings) {
                transaction.tolerate_rejected_cap(error)?;
                return self.advance(setting, locked, transaction);
            }
            locked.gpu.forget_if_lacking(setting, &error, &locked.now.settings);
            transaction.tolerate_error(setting.key(), error)
        })
    }

    pub(super) fn report(&self, locked: &LockedGpu) {
        let (before, after) = (locked.before.clone(), locked.now.clone());
        self.send(Event::Settled(Change {
            card: locked.gpu.record.card(),
            before,
            after,
            undoes: false,
        }));
    }

    fn roll_back(&self, mut locked: LockedGpu, transaction: &dyn Transaction) {
        let errors = locked.gpu.roll_back(&locked.before).errors;
        self.abandon(&locked, transaction, self.report_all(locked.gpu.record.card(), errors));
    }

    fn abandon(&self, locked: &LockedGpu, transaction: &dyn Transaction, is_undone: bool) {
        let record = transaction.abandon(locked, is_undone);
        record.iter().for_each(|record| locked.lock.list_holders(record));
        if let Err(error) = locked.lock.store(record.as_ref()) {
            self.send_about(locked.gpu.record.card(), Event::fault(error));
        }
    }
}
