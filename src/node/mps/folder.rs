//! A daemon's folder. Root owns it, so that the user cannot replace the pipe and log folders.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{MpsError, processes, unusable};
use crate::gpu::GpuUuid;
use crate::job::Job;
use crate::os::worker::Deadline;
use crate::os::{clock, trust, wait};

pub(super) const PIPE: &str = "pipe";
pub(super) const LOG: &str = "log";
/// What the daemon printed while starting.
pub(super) const STDERR: &str = "stderr";
const PREFIX: &str = "gpumode-mps-";
/// A socket's whole path must fit in 108 bytes.
const ID_CHARACTERS: usize = 12;
const REMOVAL_TIME: Duration = Duration::from_secs(2);

/// A repeated prolog gets the same name, and so finds the daemon that it started.
pub(super) fn name(job: &Job, uid: u32, gpus: &[GpuUuid]) -> String {
    let id = job.id.to_string();
    let gpus: Vec<&str> = gpus.iter().map(GpuUuid::as_str).collect();
    let mut hasher = DefaultHasher::new();
    (job.scheduler, &id, uid, gpus).hash(&mut hasher);
    let start: String =
        id.chars().take_while(char::is_ascii_alphanumeric).take(ID_CHARACTERS).collect();
    format!("{PREFIX}{start}-{:016x}", hasher.finish())
}

/// Returns the file for the daemon's complaints.
pub(super) fn create(folder: &Path, uid: u32) -> Result<File, MpsError> {
    trust::make_folder(folder, 0o755)?;
    for private in [PIPE, LOG].map(|name| folder.join(name)) {
        let made = DirBuilder::new().mode(0o700).create(&private);
        made.and_then(|()| lchown(&private, Some(uid), None)).map_err(unusable(&private))?;
    }
    let said = folder.join(STDERR);
    File::create_new(&said).map_err(unusable(&said))
}

/// Removes the folder without following links. The user decides how long that takes, so a
/// removal never fails: what is left is moved aside for `recover`.
pub(super) fn remove(folder: &Path, deadline: Deadline) {
    let now = clock::since_1970();
    let aside = folder.with_extension(format!("stopped-{}", now.as_nanos()));
    let doomed = if fs::rename(folder, &aside).is_ok() { aside } else { folder.to_owned() };
    let removed = wait::within(deadline.share(8, REMOVAL_TIME), || fs::remove_dir_all(doomed));
    if !matches!(removed, Some(Ok(()))) {
        log::debug!("{} was not wholly removed: {removed:?}", folder.display());
    }
}

/// Whether gpumode named this pipe folder, on whichever node and for whichever job.
pub fn is_pipe_folder(path: &Path) -> bool {
    let name = path.parent().and_then(Path::file_name).unwrap_or_default();
    path.ends_with(PIPE) && name.to_string_lossy().starts_with(PREFIX)
}

/// The daemons' folders in `parent`.
pub fn list(parent: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
    ours.map(|entry| entry.path()).filter(|path| trust::check_path(path).unwrap_or(false)).collect()
}

/// Removes a folder that no record names, as after a reboot, unless its daemon still runs.
pub fn remove_if_unused(folder: &Path, deadline: Deadline) {
    let owner = fs::symlink_metadata(folder.join(PIPE)).map(|pipe| pipe.uid());
    if !owner.is_ok_and(|uid| !processes(folder, uid, deadline).is_empty()) {
        remove(folder, deadline);
    }
}
