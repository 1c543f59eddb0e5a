//! The records as the core sees them, so that a dry run and the model test can stand in for the files.

use std::cell::RefCell;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::{
    DAMAGED, Holder, LARGEST_FILE, LOCKS, PUBLIC, Record, Spool, SpoolError, cannot,
    store_with_mode,
};
use crate::gpu::GpuUuid;
use crate::job::Job;
use crate::os::{clock, files};

pub trait Records: Sync {
    /// The GPUs that have a record.
    fn list(&self) -> Result<Vec<GpuUuid>, SpoolError>;
    /// See [`Spool::peek`].
    fn peek(&self, uuid: &GpuUuid) -> Result<Option<Record>, SpoolError>;
    /// Waits for the GPU's lock. To hold several, take them in the order of their UUIDs.
    fn lock(&self, uuid: &GpuUuid) -> Result<Box<dyn LockedRecord + '_>, SpoolError>;
    /// A run holds this lock while it chooses among free GPUs, and takes it before any GPU's lock.
    fn lock_allocation(&self) -> Result<Option<File>, SpoolError>;
    /// Whether a damaged record of the GPU was set aside, and nobody has deleted it yet.
    fn has_lost_record_of(&self, uuid: &GpuUuid) -> bool;
    /// Whether the job is on the GPU's list of holders. `None` if there is no list.
    fn lists_as_holder(&self, _uuid: &GpuUuid, _job: &Job) -> Option<bool> {
        None
    }
}

/// The only way to change a record. It holds the GPU's lock until it is dropped.
pub trait LockedRecord: Send {
    /// A damaged record is moved out of the way, and reported as [`SpoolError::SetAside`].
    fn read(&self) -> Result<Option<Record>, SpoolError>;
    /// Replaces the record, or with `None` removes it.
    fn store(&self, record: Option<&Record>) -> Result<(), SpoolError>;
    /// Lists the holders apart from the record, so that a record that becomes unreadable fails only
    /// their epilogs.
    fn list_holders(&self, _record: &Record) {}
}

/// The records in the spool's files. A dry run takes no lock and stores nothing.
pub struct Files<'s> {
    pub spool: &'s Spool,
    pub dry_run: bool,
}

impl Records for Files<'_> {
    fn list(&self) -> Result<Vec<GpuUuid>, SpoolError> {
        self.spool.list()
    }

    fn peek(&self, uuid: &GpuUuid) -> Result<Option<Record>, SpoolError> {
        self.spool.peek(uuid)
    }

    fn lock(&self, uuid: &GpuUuid) -> Result<Box<dyn LockedRecord + '_>, SpoolError> {
        let lock = (!self.dry_run).then(|| self.spool.take_lock(uuid.as_str())).transpose()?;
        Ok(Box::new(LockedFile {
            spool: self.spool,
            uuid: uuid.clone(),
            lock,
            shown: RefCell::default(),
        }))
    }

    fn lock_allocation(&self) -> Result<Option<File>, SpoolError> {
        (!self.dry_run).then(|| self.spool.take_lock("allocation")).transpose()
    }

    fn has_lost_record_of(&self, uuid: &GpuUuid) -> bool {
        self.spool.gpus_with_damaged_records().is_ok_and(|gpus| gpus.contains(uuid))
    }

    fn lists_as_holder(&self, uuid: &GpuUuid, job: &Job) -> Option<bool> {
        let list = files::read(&self.spool.folder.join(LOCKS).join(uuid.as_str()), LARGEST_FILE);
        let list = String::from_utf8(list.ok()?).ok()?;
        let own = format!("{}.{}", job.scheduler, job.id);
        Some(list.lines().next()?.split(' ').any(|holder| holder == own))
    }
}

struct LockedFile<'s> {
    spool: &'s Spool,
    uuid: GpuUuid,
    lock: Option<File>,
    /// The holders that users' copies have, as far as this run knows.
    shown: RefCell<Vec<Holder>>,
}

impl LockedRecord for LockedFile<'_> {
    fn read(&self) -> Result<Option<Record>, SpoolError> {
        match self.spool.peek(&self.uuid) {
            Err(SpoolError::Damaged { path, cause }) if self.lock.is_some() => {
                let now = clock::since_1970();
                let name = format!("{}.{}.json", self.uuid, now.as_nanos());
                let kept = self.spool.subfolder(DAMAGED, PUBLIC)?.join(name);
                fs::rename(&path, &kept).map_err(cannot("set aside", &path))?;
                Err(SpoolError::SetAside { gpu: self.uuid.clone(), kept, cause })
            }
            record => {
                let holders = record.iter().flatten().flat_map(|record| record.holders.clone());
                // An earlier release has made no copies.
                let is_shown = self.spool.public_path(&self.uuid).exists();
                self.shown.replace(if is_shown { holders.collect() } else { Vec::new() });
                record
            }
        }
    }

    fn store(&self, record: Option<&Record>) -> Result<(), SpoolError> {
        if self.lock.is_none() {
            return Ok(());
        }
        store_with_mode(&self.spool.record_path(&self.uuid), record, 0o640)?;
        let shown = self.spool.show_record(&self.uuid, record, &self.shown.borrow());
        self.shown.replace(record.map(|record| record.holders.clone()).unwrap_or_default());
        // Only a job with MPS cannot do without its copy, in which it finds its daemon.
        if record.and_then(Record::daemon).is_some() { shown } else { Ok(()) }
    }

    /// The list is the first line of the lock file, which is open anyway.
    fn list_holders(&self, record: &Record) {
        let holders =
            record.live_holders().map(|holder| format!("{}.{}", holder.scheduler, holder.job));
        let line = Vec::from_iter(holders).join(" ") + "\n";
        let _ = self.lock.as_ref().map(|lock| lock.write_all_at(line.as_bytes(), 0));
    }
}
