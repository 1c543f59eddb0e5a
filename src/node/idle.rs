//! The state of GPUs between jobs: an operator's pin, and the site's `idle_mode`.

use super::choose::Chosen;
use super::gpu_with_record::GpuWithRecord;
use super::report::Event;
use super::spool::Record;
use super::transaction::{LockedGpu, Transaction};
use super::{Node, NodeError, in_mig_mode};
use crate::gpu::{Mode, ProcessKind};
use crate::os::parallel;
use crate::setting::{self, Key, SettingError, State};

struct Pin;

impl Transaction for Pin {
    /// An operator who names a GPU wants to know that it did not change.
    fn tolerate_error(&self, _: Option<Key>, error: SettingError) -> Result<(), NodeError> {
        Err(error.into())
    }

    fn finish(&self, gpus: &mut [LockedGpu]) -> Result<(), NodeError> {
        let is_empty = |record: &Record| record.holders.is_empty() && record.pinned_mode.is_none();
        let mut empty = gpus.iter().filter(|locked| is_empty(&locked.gpu.record));
        Ok(empty.try_for_each(|locked| locked.lock.store(None))?)
    }

    fn abandon(&self, locked: &LockedGpu, is_undone: bool) -> Option<Record> {
        // Without its pin a new record awaits `recover`, and keeps the baseline for it.
        let unpinned = || Record { pinned_mode: None, ..locked.gpu.record.clone() };
        locked.record_before.clone().or_else(|| (!is_undone).then(unpinned))
    }
}

impl<'a> Node<'a> {
    /// See [`Record::pin`].
    pub fn pin(
        &'a self,
        chosen: Chosen<'a>,
        mode: Option<Mode>,
        now: bool,
    ) -> Result<(), NodeError> {
        if let Some(uuid) = chosen.in_mig_mode.first().filter(|_| mode.is_some()) {
            return Err(in_mig_mode(uuid.clone()).into());
        }
        let boot_id = self.inventory.boot_id()?;
        let mut gpus = Vec::new();
        for (gpu, _) in chosen.gpus {
            let mut locked = self.begin(gpu, &boot_id)?;
            // Clearing what was never pinned must not move a GPU whose job has no record.
            if mode.is_none() && locked.record_before.is_none() {
                continue;
            }
            self.read_baseline(&mut locked, &Pin)?;
            let record = &mut locked.gpu.record;
            record.pin(mode, now, self.config.idle_mode);
            if let Some(holder) = record.live_holders().next().filter(|_| !now) {
                self.send(Event::Notice(format!(
                    "job {} holds {}, so this takes effect when it ends; --now changes it under the job",
                    holder.job, record.uuid
                )));
            }
            gpus.push(locked);
        }
        self.write_ahead(&mut gpus, &Pin)?;
        self.commit(gpus, &Pin);
        Ok(())
    }

    /// Brings each GPU that no job holds to its pinned mode, or else to `idle_mode`.
    pub fn settle_idle_gpus(&self) -> Result<(), NodeError> {
        let peek = |uuid| self.records.peek(&uuid).ok().flatten();
        let has_pin = |record: Record| record.pinned_mode.is_some();
        let has_work = self.config.idle_mode.is_some()
            || self.records.list()?.into_iter().filter_map(peek).any(has_pin);
        if has_work && self.inventory.is_nvidia()? {
            let boot_id = self.inventory.boot_id()?;
            let indexes = Vec::from_iter(0..self.inventory.count()?);
            parallel::map(&indexes, |index| {
                self.settle_if_idle(*index, &boot_id).map_err(|error| self.send(error))
            });
        }
        Ok(())
    }

    fn settle_if_idle(&self, index: u32, boot_id: &str) -> Result<(), NodeError> {
        let gpu = self.inventory.at(index)?;
        if gpu.is_in_mig_mode()? {
            return Ok(());
        }
        let lock = self.records.lock(&gpu.uuid)?;
        let record = match lock.read()?.filter(|record| !record.is_void(boot_id)) {
            Some(record) if !record.holders.is_empty() || record.awaits_restore() => return Ok(()),
            Some(pinned) => pinned,
            None => Record::new(&gpu, boot_id),
        };
        let mut gpu = GpuWithRecord::new(self, record, Some(gpu));
        let mut now = State::default();
        for setting in setting::ALL {
            match gpu.read(setting, &mut now) {
                Err(why) if why.is_lack() => {}
                read => read?,
            }
        }
        gpu.record.baseline = gpu.record.baseline.clone().or(&now);
        if gpu.target().settings == now {
            return Ok(());
        }
        // A process or a damaged record may belong to a job that is running without a record.
        let uuid = gpu.record.uuid.clone();
        let processes =
            gpu.gpu()?.read("processes", |device| device.processes(ProcessKind::Compute))?;
        let reason = if processes.is_some_and(|processes| !processes.is_empty()) {
            "since a process uses it"
        } else if self.records.has_lost_record_of(&uuid) {
            "until its damaged record is deleted"
        } else {
            self.put_back(&mut gpu);
            return Ok(());
        };
        self.send(Event::Remark(format!("{uuid} is left as it is, {reason}")));
        Ok(())
    }
}
