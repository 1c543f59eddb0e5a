//! `site_dir`: a copy of every node's entries and verdict, on a file system that the cluster shares.
//!
//! Each file has one writer, so nothing needs a lock across hosts. docs/contributing/formats.md has the layout.

mod carried;
mod delivery;
mod dispatch;
mod node_file;
mod owners;
mod read;
mod shared_file;
mod trial;

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

pub use dispatch::{lag, send_news, send_verdict};
pub use node_file::{CardInVerdict, FindingInVerdict, NodeFile, Verdict};
pub use read::Reader;

use crate::os::files;
use crate::os::identity::Identity;
use crate::os::trust::{self, TrustError};
use crate::os::worker::Deadline;

/// A release that changes the layout writes to a new folder.
const LAYOUT: &str = "v1";

#[derive(Debug, thiserror::Error)]
pub enum SiteError {
    #[error("cannot use site_dir {}: {source}", .path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("site_dir {} belongs to root; mount its file system, or give the folder to an account of its own", .0.display())]
    OwnedByRoot(PathBuf),
    #[error("refusing site_dir: {} can be written by other users, so any of them could make the folder; put it inside a folder that only root can write", .0.display())]
    OpenParent(PathBuf),
    #[error("refusing site_dir: {0}")]
    Untrusted(#[from] TrustError),
}

/// The folder, and the account that owns it.
pub struct Site {
    folder: PathBuf,
    account: Identity,
}

impl Site {
    /// This waits for the shared file system. A simulation may use a folder of root's.
    pub fn at(folder: &Path, is_simulated: bool, deadline: Deadline) -> Result<Self, SiteError> {
        let io_error = |source| SiteError::Io { path: folder.to_owned(), source };
        let found = fs::metadata(folder).map_err(io_error)?;
        if !found.is_dir() {
            return Err(io_error(io::ErrorKind::NotADirectory.into()));
        }
        // An empty mount point is root's, and what was written there would be hidden by the next mount.
        if found.uid() == 0 && !is_simulated {
            return Err(SiteError::OwnedByRoot(folder.to_owned()));
        }
        let site = Self {
            folder: folder.to_owned(),
            account: Identity::of(found.uid(), Some(found.gid()), deadline),
        };
        site.account.act(|| check_way_to(folder, found.uid())).map_err(io_error)??;
        Ok(site)
    }

    fn as_account<T>(&self, work: impl FnOnce() -> io::Result<T>) -> Result<T, SiteError> {
        let done = self.account.act(work).and_then(|done| done);
        done.map_err(|source| SiteError::Io { path: self.folder.clone(), source })
    }

    fn nodes(&self) -> PathBuf {
        self.folder.join(LAYOUT).join("nodes")
    }

    fn entries(&self) -> PathBuf {
        self.folder.join(LAYOUT).join("entries")
    }

    fn jobs(&self) -> PathBuf {
        self.folder.join(LAYOUT).join("jobs")
    }

    fn owners(&self) -> PathBuf {
        self.folder.join(LAYOUT).join("owners")
    }

    /// Makes `folder` and those above it, but never `site_dir` itself.
    fn make_folders(&self, folder: &Path) -> io::Result<()> {
        let (top, owners) = (self.folder.join(LAYOUT), self.owners());
        let mode = match folder.parent() {
            _ if folder == top || folder == owners => 0o755,
            // Each user makes their own folder here, since nobody else could make one that is theirs.
            Some(parent) if parent == owners => 0o1777,
            _ => 0o750,
        };
        let found = match fs::metadata(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && folder.starts_with(&top) => {
                folder.parent().map(|parent| self.make_folders(parent)).transpose()?;
                shared_file::make_folder(folder, mode & 0o755)?;
                fs::metadata(folder)?
            }
            found => found?,
        };
        // The umask takes these rights away at first, and the node that has made the folder may have been killed.
        match mode == 0o1777 && found.mode() & 0o1777 != mode {
            true => fs::set_permissions(folder, PermissionsExt::from_mode(mode)),
            false => Ok(()),
        }
    }
}

/// The account is whoever owns the folder, and it gets every user's entries. So nobody else may be able
/// to make the folder first, not even in a sticky folder.
fn check_way_to(folder: &Path, account: u32) -> Result<(), SiteError> {
    trust::check_path_under(folder, &[account])?;
    let is_own = |path: &&Path| path.symlink_metadata().is_ok_and(|it| it.uid() == account);
    let mut parents = folder.ancestors().filter(is_own).chain([folder]).filter_map(Path::parent);
    match parents.find(|it| it.metadata().is_ok_and(|it| it.mode() & 0o022 != 0)) {
        // Root and the caller are trusted anyway.
        Some(open) if ![0, nix::unistd::getuid().as_raw()].contains(&account) => {
            Err(SiteError::OpenParent(open.to_owned()))
        }
        _ => Ok(()),
    }
}

/// A month such as `2027-01`. It is safe in a path, and later months sort later.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Month<'a>(&'a str);

impl<'a> Month<'a> {
    /// `time` starts with the month.
    fn of(time: &'a str) -> Option<Self> {
        let is_right = |(place, byte): (usize, u8)| {
            if place == 4 { byte == b'-' } else { byte.is_ascii_digit() }
        };
        time.get(..7).filter(|month| month.bytes().enumerate().all(is_right)).map(Self)
    }

    fn year(self) -> &'a str {
        &self.0[..4]
    }
}

/// Like [`files::with_extension`], but a folder that no node has made yet is empty.
fn list(folder: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    Ok(files::if_present(files::with_extension(folder, extension))?.unwrap_or_default())
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
