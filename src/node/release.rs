//! Takes jobs off their GPUs and puts the GPUs back, from the spool alone.

use std::time::SystemTime;

use super::{Node, NodeError};
use crate::gpu::{GpuError, GpuUuid};
use crate::job::{Job, JobId};
use crate::parallel;
use crate::report::Event;
use crate::spool::{Holder, Record};

/// Which jobs are over.
pub enum Leavers<'a> {
    Job(&'a Job),
    /// Under whichever scheduler.
    WithId(&'a JobId),
    /// Those that the spool already shows to be.
    Stale,
    /// A scheduler's that it no longer lists. A list can miss a job that has only just begun.
    Unlisted {
        scheduler: &'a str,
        running: &'a [String],
        begun_before: SystemTime,
    },
    All,
}

impl Leavers<'_> {
    fn include(&self, scheduler: &str, id: &JobId) -> bool {
        match self {
            Self::Job(job) => job.scheduler == scheduler && job.id == *id,
            Self::WithId(wanted) => *wanted == id,
            Self::Stale | Self::Unlisted { .. } => false,
            Self::All => true,
        }
    }

    pub fn hold(&self, record: &Record) -> bool {
        record.holders.iter().any(|holder| self.include_holder(holder))
    }

    fn include_holder(&self, holder: &Holder) -> bool {
        let Self::Unlisted { scheduler, running, begun_before } = self else {
            return self.include(&holder.scheduler, &holder.job);
        };
        holder.scheduler == *scheduler
            && !running.contains(&holder.job.to_string())
            && humantime::parse_rfc3339(&holder.since).is_ok_and(|since| since <= *begun_before)
    }

    fn concern(&self, record: &Record, boot_id: &str) -> bool {
        let is_stale = record.is_void(boot_id) || record.awaits_restore();
        self.hold(record) || (is_stale && matches!(self, Self::Stale | Self::All))
    }
}

impl Node<'_> {
    /// Tries every GPU, and reports each failure as an event.
    pub fn release(&self, leavers: &Leavers) -> Result<(), NodeError> {
        let boot_id = &self.machine.boot_id()?;
        let mut uuids = self.spool.list()?;
        // Looking first spares waiting for the locks of other jobs' GPUs. A record that cannot
        // be read may be anyone's.
        uuids.retain(|uuid| match self.spool.peek(uuid) {
            Ok(record) => record.is_some_and(|record| leavers.concern(&record, boot_id)),
            Err(_) => true,
        });
        // Side by side, so that one that hangs does not hold up the others.
        parallel::map(&uuids, |uuid| {
            if let Err(error) = self.release_gpu(uuid, leavers, boot_id) {
                self.events.send(Event::fault(error));
            }
        });
        if !self.dry_run {
            for note in self.spool.notes() {
                if leavers.include(&note.scheduler, &note.job) {
                    self.spool.remove_note(&note.scheduler, &note.job)?;
                }
            }
        }
        Ok(())
    }

    fn release_gpu(
        &self,
        uuid: &GpuUuid,
        leavers: &Leavers,
        boot_id: &str,
    ) -> Result<(), NodeError> {
        let slot = self.slot(uuid)?;
        // A newcomer may have taken the GPU over while this run waited for the lock.
        let Some(mut record) = slot.read()?.filter(|record| leavers.concern(record, boot_id))
        else {
            return Ok(());
        };
        if record.is_void(boot_id) {
            let remark = format!("the record of {uuid} is from an earlier boot, and void");
            self.events.send(Event::Remark(remark));
            return Ok(slot.store(None)?);
        }
        record.end(|holder| leavers.include_holder(holder));
        // If the driver fails, the mark lets `recover` see that the record is stale. A full
        // spool is no reason to leave the GPU as it is.
        let _ = slot.store(Some(&record));

        match self.restore(&record) {
            Err(why @ GpuError::Modeless { .. }) => {
                self.events.send(Event::Remark(format!("{why}; its record is kept")));
                Ok(())
            }
            restored => {
                restored?;
                Ok(slot.store(record.settled().as_ref())?)
            }
        }
    }

    fn restore(&self, record: &Record) -> Result<(), GpuError> {
        let mut gpu = self.machine.reopen(&record.uuid, record.pci)?;
        let mode = gpu.mode()?;
        match self.settle(&mut gpu, mode, record.target(self.idle_mode)) {
            // It cannot take `idle_mode`, but it is as it was found.
            Err(GpuError::Modeless { .. }) if mode == record.baseline.mode => Ok(()),
            settled => settled,
        }
    }
}
