//! Appends to a file that a user has named, with that user's rights and no others.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::unistd::{self, Gid, Uid};

use super::{text, wait, worker};

const TIME_FOR_LOCK: Duration = Duration::from_secs(2);

/// Which of the user's groups this process has.
#[derive(Clone, Copy, PartialEq)]
pub enum Groups {
    /// A group can also deny access, so only a file that the user owns is written. Any other file
    /// counts as missing, and so does a file that this process may not reach.
    Primary,
    All,
}

/// Makes this process the user's for good, so only a worker with nothing else to do may call this.
pub fn become_user(uid: u32, gid: u32, groups: &[u32]) -> io::Result<()> {
    // Without root, skip the groups. setuid then fails for any other uid.
    if unistd::geteuid().is_root() {
        unistd::setgroups(&Vec::from_iter(groups.iter().copied().map(Gid::from_raw)))?;
        unistd::setgid(Gid::from_raw(gid))?;
    }
    Ok(unistd::setuid(Uid::from_raw(uid))?)
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {source}", text::quoted(&.path.to_string_lossy()))]
pub struct AppendError {
    path: PathBuf,
    source: io::Error,
}

/// Appends to the first of `paths` that exists, and says whether any does.
pub fn append_to_first(paths: &[PathBuf], text: &str, groups: Groups) -> Result<bool, AppendError> {
    let _waiting = worker::waiting_for("the file system");
    for path in paths {
        match append(path, text, groups) {
            Ok(()) => return Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error)
                if error.kind() == ErrorKind::PermissionDenied && groups == Groups::Primary => {}
            Err(source) => return Err(AppendError { path: path.clone(), source }),
        }
    }
    Ok(false)
}

/// Appends to a regular file that exists. A user who names /dev/null wants no output.
fn append(path: &Path, text: &str, groups: Groups) -> io::Result<()> {
    if path == Path::new("/dev/null") {
        return Ok(());
    }
    let check = |metadata: fs::Metadata| match metadata.is_file() {
        true if groups == Groups::All || metadata.uid() == unistd::geteuid().as_raw() => Ok(()),
        true => Err(ErrorKind::PermissionDenied.into()),
        false => Err(io::Error::other("it is not a regular file")),
    };
    // Merely opening a device can have an effect. The path may still change before it is opened.
    check(fs::metadata(path)?)?;
    let flags = OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let mut file = File::options().append(true).custom_flags(flags.bits()).open(path)?;
    check(file.metadata()?)?;
    // On NFS, appends from two nodes can overwrite each other unless each holds a lock. The text is
    // still written on a file system without locks, and to a file that somebody keeps locked.
    wait::until(TIME_FOR_LOCK, || !matches!(file.try_lock(), Err(TryLockError::WouldBlock)));
    file.write_all(text.as_bytes())
}
