//! The spool: a record for each GPU in use, and the locks that guard them.

mod ceilings;
mod doubt;
mod hold_id;
mod holder;
mod idle_mode;
mod instance_cards;
mod left_low;
mod meter;
mod mig_job;
mod node_name;
mod note;
mod power;
mod record;
mod records;
mod sighting;
mod tally;
mod target;
mod views;
mod xids;

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

pub use ceilings::Ceilings;
pub use doubt::Doubt;
pub use hold_id::HoldId;
pub use holder::{GpuState, Holder};
pub use idle_mode::IdleMode;
pub use left_low::LeftLow;
pub use meter::{Meter, SlowedCounters};
pub use mig_job::{MigJob, MigParent};
pub use note::JobMessages;
pub use record::Record;
pub use records::{Files, LockedRecord, Records};
pub use sighting::Sighting;
pub use tally::Tally;
pub use xids::{CardXids, Excerpt, Logged, StandingXid, XidDetail, Xids};

use crate::gpu::{CardId, GpuUuid};
use crate::os::files::{self, if_present};
use crate::os::trust::{self, TrustError};
use crate::os::{own_folders, wait, worker};

const LARGEST_FILE: u64 = 4 * 1024 * 1024;
const LOCKS: &str = "locks";
const JOB_MAPS_LOCK: &str = "job-maps";
const HEALTH: &str = "health";
const DAMAGED: &str = "damaged";
/// A lock in the folder `health` is mostly held for one read and one write.
const TIME_TO_LOCK: Duration = Duration::from_secs(1);
const PUBLIC: u32 = 0o755;
/// For a folder whose files name jobs or processes. `views.rs` shows users their own.
const CLOSED: u32 = 0o750;
/// Whoever can open a lock can hold it, and keep every prolog waiting.
const PRIVATE: u32 = 0o700;

#[derive(Debug, thiserror::Error)]
pub enum SpoolError {
    #[error("refusing the spool: {0}")]
    Untrusted(#[from] TrustError),
    #[error("cannot {action} {}: {source}{}", .path.display(), files::remedy(.source))]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("the record {} is damaged ({cause})", .path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error(
        "the record of {gpu} is damaged ({cause}) and was moved to {}; the GPU's earlier mode \
         is unknown, so check it",
        .kept.display()
    )]
    SetAside { gpu: GpuUuid, kept: PathBuf, cause: String },
    #[error(
        "the record {} is of format version {version}, and this gpumode reads up to {}; upgrade it",
        .path.display(),
        record::VERSION
    )]
    Newer { path: PathBuf, version: u64 },
    #[error("the record {} was written by a later gpumode ({cause}); upgrade this one", .path.display())]
    UnknownField { path: PathBuf, cause: String },
}

fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> SpoolError {
    move |source| SpoolError::Io { action, path: path.to_owned(), source }
}

pub struct Spool {
    pub folder: PathBuf,
    trusted: trust::Folder,
}

impl Spool {
    pub fn at(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), trusted: trust::Folder::new(folder) }
    }

    pub fn is_another_users(&self) -> bool {
        self.folder.metadata().is_ok_and(|folder| folder.uid() != nix::unistd::geteuid().as_raw())
    }

    /// The GPUs that have a record.
    pub fn list(&self) -> Result<Vec<GpuUuid>, SpoolError> {
        Ok(self.json_files(&self.folder)?.iter().filter_map(|path| gpu_of(path)).collect())
    }

    /// Leaves out each record that cannot be read or trusted, for callers that must not fail.
    pub fn readable_records(&self) -> impl Iterator<Item = Record> {
        self.list().unwrap_or_default().into_iter().filter_map(|uuid| self.peek(&uuid).ok()?)
    }

    /// Returns the live holders in all the readable records of this boot.
    pub fn live_holders(&self, boot_id: &str) -> impl Iterator<Item = Holder> {
        let records =
            self.readable_records().filter(|record| !record.is_from_earlier_boot(boot_id));
        records.flat_map(|record| record.holders).filter(|holder| !holder.ended)
    }

    /// The readable records in which a chosen job is live, each with that holder.
    pub fn held_by(&self, is_chosen: impl Fn(&Holder) -> bool) -> Vec<(Record, Holder)> {
        let with_holder = |record: Record| {
            let holder = record.live_holders().find(|holder| is_chosen(holder))?.clone();
            Some((record, holder))
        };
        self.readable_records().filter_map(with_holder).collect()
    }

    /// A run that is killed while it writes a record leaves its draft, which nothing reads.
    pub fn remove_drafts(&self) {
        let paths = files::entries(&self.folder);
        for draft in paths.filter(|path| path.extension().is_some_and(|end| end == files::DRAFT)) {
            if let Some(Ok(_lock)) = gpu_of(&draft).map(|uuid| self.take_lock(uuid.as_str())) {
                let _ = fs::remove_file(draft);
            }
        }
    }

    /// The damaged records that have been set aside.
    pub fn list_damaged(&self) -> Result<Vec<PathBuf>, SpoolError> {
        let folder = self.folder.join(DAMAGED);
        if folder.exists() { self.json_files(&folder) } else { Ok(Vec::new()) }
    }

    /// The GPU of each damaged record that has been set aside.
    pub fn gpus_with_damaged_records(&self) -> Result<Vec<GpuUuid>, SpoolError> {
        Ok(self.list_damaged()?.iter().filter_map(|path| gpu_of_damaged(path)).collect())
    }

    pub fn remove_damaged(&self, uuid: &GpuUuid) -> Result<(), SpoolError> {
        let is_own = |path: &PathBuf| gpu_of_damaged(path).as_ref() == Some(uuid);
        let mut paths = self.list_damaged()?.into_iter().filter(is_own);
        paths.try_for_each(|path| store(&path, None::<&Record>))
    }

    /// Reads a record without its lock, so the result may be out of date. A holder is marked as
    /// ended if its scheduler reports the job as ended.
    pub fn peek(&self, uuid: &GpuUuid) -> Result<Option<Record>, SpoolError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let is_closed = own_folders::is_closed(&self.record_path(uuid));
        let path = if is_closed { self.public_path(uuid) } else { self.record_path(uuid) };
        let damaged = |cause: String| SpoolError::Damaged { path: path.clone(), cause };
        if !self.trusted.has(&path)? {
            return Ok(None);
        }
        let bytes = match if_present(files::read(&path, LARGEST_FILE)) {
            Ok(Some(bytes)) => bytes,
            Ok(None) => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return Err(damaged(error.to_string()));
            }
            Err(error) => return Err(cannot("read", &path)(error)),
        };
        let record = serde_json::from_slice::<Record>(&bytes);
        let version = match &record {
            Ok(record) => record.version,
            Err(_) => serde_json::from_slice(&bytes).map_or(0, |Versioned { version }| version),
        };
        if version > record::VERSION {
            return Err(SpoolError::Newer { path, version });
        }
        let mut record = record.map_err(|error| match error.to_string() {
            // Restoring only the known fields, and then deleting the record, would lose the rest.
            cause if cause.starts_with("unknown field") => {
                SpoolError::UnknownField { path: path.clone(), cause }
            }
            cause => damaged(cause),
        })?;
        if record.uuid != *uuid {
            return Err(damaged("it describes another GPU".to_owned()));
        }
        // Each format only adds to the one before, so an older record needs no other change.
        record.version = record::VERSION;
        if is_closed {
            self.name_own_holders(&mut record);
        }
        record.holders.iter_mut().for_each(Holder::end_if_vanished);
        Ok(Some(record))
    }

    /// Whether a run is at work on the GPU. Only root can tell for sure, and anyone else goes by
    /// whether its record is younger than the longest run.
    pub fn is_in_use(&self, uuid: &GpuUuid, longest_run: Duration) -> bool {
        let age = || self.record_path(uuid).metadata().ok()?.modified().ok()?.elapsed().ok();
        match File::open(self.folder.join(LOCKS).join(uuid.as_str())) {
            Ok(lock) => matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)),
            Err(_) => age().is_some_and(|age| age < longest_run),
        }
    }

    /// A run holds this lock while it makes the job maps match the spool.
    pub fn lock_job_maps(&self) -> Result<File, SpoolError> {
        self.take_lock(JOB_MAPS_LOCK)
    }

    pub fn has_had_job_maps(&self) -> bool {
        self.folder.join(LOCKS).join(JOB_MAPS_LOCK).exists()
    }

    /// Takes a lock in the folder `health`, or soon gives up.
    pub fn lock_briefly(&self, name: &str) -> Result<File, SpoolError> {
        let path = self.subfolder(HEALTH, PUBLIC)?.join(name);
        let lock = open_lock(&path)?;
        match wait::until(TIME_TO_LOCK, || lock.try_lock().is_ok()) {
            true => Ok(lock),
            false => Err(cannot("lock", &path)(io::ErrorKind::TimedOut.into())),
        }
    }

    /// Takes a lock in the folder `health`, unless another process has it.
    pub fn lock_if_free(&self, name: &str) -> Option<File> {
        open_lock(&self.health_folder().join(name)).ok().filter(|lock| lock.try_lock().is_ok())
    }

    pub fn health_folder(&self) -> PathBuf {
        self.folder.join(HEALTH)
    }

    /// The cards that a job holds, or has a MIG instance of.
    pub fn cards_with_jobs(&self) -> Vec<CardId> {
        let whole = self.readable_records().filter(|record| !record.holders.is_empty());
        let split = self.mig_jobs().into_iter().flat_map(|job| job.parents);
        whole.map(|record| record.card()).chain(split.map(|parent| parent.card)).collect()
    }

    fn take_lock(&self, name: &str) -> Result<File, SpoolError> {
        let path = self.subfolder(LOCKS, PRIVATE)?.join(name);
        let file = open_lock(&path)?;
        if file.try_lock().is_err() {
            let _waiting = worker::waiting_for(format!("another gpumode, which has locked {name}"));
            file.lock().map_err(cannot("lock", &path))?;
        }
        Ok(file)
    }

    /// Reads a small file, unless the file is missing, unreadable or not to be trusted.
    fn read_trusted(&self, path: &Path) -> Option<Vec<u8>> {
        self.trusted.has(path).ok().filter(|exists| *exists)?;
        files::read(path, LARGEST_FILE).ok()
    }

    fn json_files(&self, folder: &Path) -> Result<Vec<PathBuf>, SpoolError> {
        if !self.trusted.has(folder)? {
            return Ok(Vec::new());
        }
        files::with_extension(folder, "json").map_err(cannot("list", folder))
    }

    fn record_path(&self, uuid: &GpuUuid) -> PathBuf {
        self.folder.join(format!("{uuid}.json"))
    }

    fn subfolder(&self, name: &str, mode: u32) -> Result<PathBuf, SpoolError> {
        let subfolder = self.folder.join(name);
        if !self.trusted.has(&subfolder)? {
            trust::make_folder(&self.folder, PUBLIC)?;
            trust::make_folder(&subfolder, mode)?;
        }
        Ok(subfolder)
    }
}

/// Lock files are never removed: a waiter would end up locking a file that is gone.
fn open_lock(path: &Path) -> Result<File, SpoolError> {
    let created = File::options().write(true).create(true).truncate(false).mode(0o600).open(path);
    // A read-only spool must not stop a restore.
    created.or_else(|error| File::open(path).map_err(|_| error)).map_err(cannot("open", path))
}

/// Runs `write`, unless another run is writing `path` at this moment.
fn unless_being_written(
    path: &Path,
    write: impl FnOnce() -> Result<(), SpoolError>,
) -> Result<(), SpoolError> {
    let lock = open_lock(&path.with_extension("lock"))?;
    if lock.try_lock().is_ok() { write() } else { Ok(()) }
}

fn gpu_of(path: &Path) -> Option<GpuUuid> {
    path.file_stem()?.to_str()?.to_owned().try_into().ok()
}

/// The file's name is `UUID.TIME.json`.
fn gpu_of_damaged(path: &Path) -> Option<GpuUuid> {
    gpu_of(path.file_stem()?.as_ref())
}

fn store(path: &Path, value: Option<&impl serde::Serialize>) -> Result<(), SpoolError> {
    store_with_mode(path, value, 0o644)
}

fn store_with_mode(
    path: &Path,
    value: Option<&impl serde::Serialize>,
    mode: u32,
) -> Result<(), SpoolError> {
    match value {
        Some(value) => files::replace_json(path, value, mode).map_err(cannot("write", path)),
        None => if_present(fs::remove_file(path)).map(drop).map_err(cannot("remove", path)),
    }
}
