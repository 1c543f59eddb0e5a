//! The records as the core sees them, so that a dry run and the model test can stand in for the files.

use std::fs::{self, File};
use std::time::{SystemTime, UNIX_EPOCH};

use super::record::VERSION;
use super::{DAMAGED, PUBLIC, Record, Spool, SpoolError, cannot, store};
use crate::gpu::GpuUuid;

pub trait Records: Sync {
    /// The GPUs that have a record.
    fn list(&self) -> Result<Vec<GpuUuid>, SpoolError>;
    /// See [`Spool::peek`].
    fn peek(&self, uuid: &GpuUuid) -> Result<Option<Record>, SpoolError>;
    /// Waits for the GPU's lock. To hold several, take them in the order of their UUIDs.
    fn lock(&self, uuid: &GpuUuid) -> Result<Box<dyn Slot + '_>, SpoolError>;
    /// Held while choosing among free GPUs, and taken before any GPU's lock.
    fn lock_allocation(&self) -> Result<Option<File>, SpoolError>;
    /// A damaged one was set aside, and nobody has looked into it yet.
    fn has_lost_record_of(&self, uuid: &GpuUuid) -> bool;
}

/// The only way to change a record. It holds the GPU's lock until it is dropped.
pub trait Slot: Send {
    /// A damaged record is moved out of the way, and reported as [`SpoolError::SetAside`].
    fn read(&self) -> Result<Option<Record>, SpoolError>;
    /// Replaces the record, or with `None` removes it.
    fn store(&self, record: Option<&Record>) -> Result<(), SpoolError>;
}

/// In a dry run it takes no lock, and what is stored goes nowhere.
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

    fn lock(&self, uuid: &GpuUuid) -> Result<Box<dyn Slot + '_>, SpoolError> {
        let lock = (!self.dry_run).then(|| self.spool.take_lock(uuid.as_str())).transpose()?;
        Ok(Box::new(FileSlot { spool: self.spool, uuid: uuid.clone(), lock }))
    }

    fn lock_allocation(&self) -> Result<Option<File>, SpoolError> {
        (!self.dry_run).then(|| self.spool.take_lock("allocation")).transpose()
    }

    fn has_lost_record_of(&self, uuid: &GpuUuid) -> bool {
        let start = format!("{uuid}.");
        let damaged = self.spool.list_damaged().unwrap_or_default();
        damaged
            .iter()
            .filter_map(|path| path.file_name()?.to_str())
            .any(|name| name.starts_with(&start))
    }
}

struct FileSlot<'s> {
    spool: &'s Spool,
    uuid: GpuUuid,
    lock: Option<File>,
}

impl Slot for FileSlot<'_> {
    fn read(&self) -> Result<Option<Record>, SpoolError> {
        match self.spool.peek(&self.uuid) {
            Err(SpoolError::Damaged { path, cause }) if self.lock.is_some() => {
                let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
                let name = format!("{}.{}.json", self.uuid, now.as_nanos());
                let kept = self.spool.subfolder(DAMAGED, PUBLIC)?.join(name);
                fs::rename(&path, &kept).map_err(cannot("set aside", &path))?;
                Err(SpoolError::SetAside { gpu: self.uuid.clone(), kept, cause })
            }
            // Each format only adds to the one before, and it will be written in the newest.
            record => Ok(record?.map(|record| Record { version: VERSION, ..record })),
        }
    }

    fn store(&self, record: Option<&Record>) -> Result<(), SpoolError> {
        match self.lock {
            Some(_) => store(&self.spool.record_path(&self.uuid), record),
            None => Ok(()),
        }
    }
}
