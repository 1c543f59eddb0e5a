//! The state of GPUs between jobs: an operator's pin, and the site's `idle_mode`.

use super::choose::Chosen;
use super::gpu_with_record::GpuWithRecord;
use super::report::Event;
use super::spool::Record;
use super::transaction::{LockedGpu, Transaction};
use super::{Node, NodeError, in_mig_mode};
use crate::gpu::Mode;
use crate::os::parallel;
use crate::setting;
use crate::setting::{Key, SettingError, State};

struct Pin;

impl Transaction for Pin {
    /// An operator who names a GPU wants to know that it did not change.
    fn tolerate_error(&self, _: Key, error: SettingError) -> Result<(), NodeError> {
        Err(error.into())
    }

    fn finish(&self, parts: &mut [LockedGpu]) -> Result<(), NodeError> {
        let is_empty = |record: &Record| record.holders.is_empty() && record.pinned_mode.is_none();
        let mut empty = parts.iter().filter(|part| is_empty(&part.subject.record));
        Ok(empty.try_for_each(|part| part.slot.store(None))?)
    }

    fn abandon(&self, part: &LockedGpu, is_undone: bool) -> Option<Record> {
        // Without its pin a new record awaits `recover`, and keeps the baseline for it.
        let unpinned = || Record { pinned_mode: None, ..part.subject.record.clone() };
        part.record_before.clone().or_else(|| (!is_undone).then(unpinned))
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
        let mut parts = Vec::new();
        for (gpu, _) in chosen.gpus {
            let mut part = self.begin(gpu, &boot_id)?;
            // Clearing what was never pinned must not move a GPU whose job has no record.
            if mode.is_none() && part.record_before.is_none() {
                continue;
            }
            self.read_baseline(&mut part, &Pin)?;
            let record = &mut part.subject.record;
            record.pin(mode, now, self.config.idle_mode);
            if let Some(holder) = record.live_holders().next().filter(|_| !now) {
                self.send(Event::Notice(format!(
                    "job {} holds {}, so this takes effect when it ends; --now changes it under the job",
                    holder.job, record.uuid
                )));
            }
            parts.push(part);
        }
        self.write_ahead(&mut parts, &Pin)?;
        self.commit(parts, &Pin);
        Ok(())
    }

    /// Brings each GPU that no job holds to its pinned mode, or else to `idle_mode`.
    pub fn settle_idle_gpus(&self) -> Result<(), NodeError> {
        let is_pinned = |uuid| {
            self.records
                .peek(uuid)
                .is_ok_and(|record| record.is_some_and(|record| record.pinned_mode.is_some()))
        };
        let has_work =
            self.config.idle_mode.is_some() || self.records.list()?.iter().any(is_pinned);
        if has_work && self.inventory.is_nvidia()? {
            let (boot_id, indexes) =
                (self.inventory.boot_id()?, Vec::from_iter(0..self.inventory.count()?));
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
        let slot = self.records.lock(&gpu.uuid)?;
        let record = match slot.read()?.filter(|record| !record.is_void(boot_id)) {
            Some(record) if !record.holders.is_empty() || record.awaits_restore() => return Ok(()),
            Some(pinned) => pinned,
            None => Record::new(&gpu, boot_id),
        };
        let mut subject = GpuWithRecord::new(self, record, Some(gpu));
        let mut now = State::default();
        for setting in setting::ALL {
            match subject.read(setting, &mut now) {
                Err(why) if why.is_lack() => {}
                read => read?,
            }
        }
        subject.record.baseline = subject.record.baseline.clone().or(&now);
        if subject.target().settings == now {
            return Ok(());
        }
        // Either may be a job that is running without a record.
        let uuid = subject.record.uuid.clone();
        let processes = subject.gpu()?.read("processes", |device| device.processes())?;
        if processes.is_some_and(|processes| !processes.is_empty()) {
            self.send(Event::Remark(format!("{uuid} is left as it is, since a process uses it")));
        } else if self.records.has_lost_record_of(&uuid) {
            self.send(Event::Remark(format!(
                "{uuid} is left as it is, until its damaged record is deleted"
            )));
        } else {
            self.put_back(&mut subject);
        }
        Ok(())
    }
}
