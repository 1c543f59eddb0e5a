//! A daemon's folder. Root owns it, so that the user cannot replace the pipe and log folders.
//!
//! Anyone can list /dev/shm, and make names there. So the folder has a random name, and lies within
//! another that nobody can list. Neither shows the job or its owner, and no user can make one first.

use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{MpsError, is_running, unusable};
use crate::os::worker::Deadline;
use crate::os::{clock, files, trust, wait};

pub(super) const PIPE: &str = "pipe";
pub(super) const LOG: &str = "log";
/// What the daemon printed while starting.
pub(super) const STDERR: &str = "stderr";
const PREFIX: &str = "gpumode-mps-";
const RANDOM_DIGITS: usize = 12;
/// The daemon rejects a longer pipe folder, since a socket's whole path must fit in 108 bytes.
const LONGEST_PIPE: usize = 87;
pub(super) const LONGEST_PARENT: usize =
    LONGEST_PIPE - 2 * (1 + PREFIX.len() + RANDOM_DIGITS) - (1 + PIPE.len());
const UNLISTED: u32 = 0o711;
const OTHERS_READ: u32 = 0o004;
const REMOVAL_TIME: Duration = Duration::from_secs(2);

/// Chooses a path for a new folder, and makes nothing.
pub(super) fn new_in(parent: &Path) -> PathBuf {
    let name = || {
        // The kernel's random numbers are the keys of this hash.
        let number = RandomState::new().hash_one(()) >> (64 - 4 * RANDOM_DIGITS);
        format!("{PREFIX}{number:0RANDOM_DIGITS$x}")
    };
    parent.join(name()).join(name())
}

fn is_ours(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
}

/// Release 0.1.0 made a single folder, with a longer name that has the job's id.
fn is_old(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| name.len() > PREFIX.len() + RANDOM_DIGITS)
}

/// Whether the folder is there, and is root's. A user may have put another where a site's cleaner removed it.
pub(super) fn exists(folder: &Path) -> bool {
    trust::check_path(folder).unwrap_or(false)
}

/// Returns the file for the daemon's complaints.
pub(super) fn create(folder: &Path, uid: u32) -> Result<File, MpsError> {
    trust::make_folder(folder, UNLISTED)?;
    for private in [PIPE, LOG].map(|name| folder.join(name)) {
        let made = DirBuilder::new().mode(0o700).create(&private);
        made.and_then(|()| lchown(&private, Some(uid), None)).map_err(unusable(&private))?;
    }
    let said = folder.join(STDERR);
    File::create_new(&said).map_err(unusable(&said))
}

/// Removes a daemon's folder, with the one around it.
pub(super) fn remove(folder: &Path, deadline: Deadline) {
    let outermost = folder.parent().filter(|outer| is_ours(outer) && !is_old(folder));
    remove_tree(outermost.unwrap_or(folder), deadline);
}

/// Follows no link. The user decides how long this takes, so a removal never fails: what is left is
/// moved aside for `recover`.
fn remove_tree(folder: &Path, deadline: Deadline) {
    if !exists(folder) {
        return;
    }
    let now = clock::since_1970();
    let aside = folder.with_extension(format!("stopped-{}", now.as_nanos()));
    let doomed = if fs::rename(folder, &aside).is_ok() { aside } else { folder.to_owned() };
    let removed = wait::within(deadline.share(8, REMOVAL_TIME), || fs::remove_dir_all(doomed));
    if !matches!(removed, Some(Ok(()))) {
        log::debug!("{} was not wholly removed: {removed:?}", folder.display());
    }
}

/// Keeps users from listing the job ids in release 0.1.0's names, if their parent has nothing else.
pub fn hide_if_old(folder: &Path) {
    if let Some(parent) = folder.parent().filter(|parent| is_old(folder) && exists(parent))
        && files::entries(parent).all(|entry| is_ours(&entry))
        && let Ok(found) = parent.metadata()
    {
        let _ = fs::set_permissions(parent, PermissionsExt::from_mode(found.mode() & !OTHERS_READ));
    }
}

/// Whether gpumode named this pipe folder, on whichever node and for whichever job.
pub fn is_pipe_folder(path: &Path) -> bool {
    path.ends_with(PIPE) && path.parent().is_some_and(is_ours)
}

/// The folders that gpumode has made in `parent`.
pub fn list(parent: &Path) -> Vec<PathBuf> {
    files::entries(parent).filter(|path| is_ours(path) && exists(path)).collect()
}

/// Removes a listed folder that no record names, as after a damaged record, unless its daemon still runs.
pub fn remove_if_unused(listed: &Path, deadline: Deadline) {
    let folder = list(listed).pop().unwrap_or_else(|| listed.to_owned());
    let owner = fs::symlink_metadata(folder.join(PIPE)).map(|pipe| pipe.uid());
    if !owner.is_ok_and(|uid| is_running(&folder, uid, deadline)) {
        remove_tree(listed, deadline);
    }
}
