//! Folders that only root can change, and that one user each may read.
//!
//! An ACL lets the user in. Owning the folder would let them fill its file system, and their group may
//! be everybody's.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access, geteuid};
use rustix::fs::{XattrFlags, setxattr};

use super::{files, trust};

/// Anyone may go through such a folder, and only its group may list it.
const UNLISTED: u32 = 0o751;
const ONLY_FOR_GROUP: u32 = 0o750;
/// The right to write is left alone, so that a file that anyone could have forged is still refused.
const OTHERS: u32 = 0o005;

/// The folder that has the users' folders in it.
pub struct OwnFolders(pub PathBuf);

impl OwnFolders {
    pub fn of(&self, uid: u32) -> PathBuf {
        self.0.join(uid.to_string())
    }

    pub fn of_caller(&self) -> PathBuf {
        self.of(geteuid().as_raw())
    }

    pub fn make(&self) -> io::Result<()> {
        // Users must be able to list the spool, even if this is the first folder in it.
        let parent = trust::make_folder(self.0.parent().unwrap_or(&self.0), 0o755);
        parent.and_then(|()| trust::make_folder(&self.0, UNLISTED)).map_err(io::Error::other)
    }

    /// Makes the user's folder, and returns it. A file system without ACLs gives `Unsupported`.
    pub fn open_to(&self, uid: u32) -> io::Result<PathBuf> {
        let folder = self.of(uid);
        if !folder.exists() {
            self.make()?;
        }
        trust::make_folder(&folder, ONLY_FOR_GROUP).map_err(io::Error::other)?;
        setxattr(&folder, "system.posix_acl_access", &acl_for(uid), XattrFlags::empty())?;
        Ok(folder)
    }
}

/// The kernel's form of `user::rwx,user:UID:r-x,group::r-x,mask::r-x,other::---`.
fn acl_for(uid: u32) -> Vec<u8> {
    const VERSION: u32 = 2;
    let entry = |(tag, rights): (u16, u16)| {
        [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &uid.to_le_bytes()].concat()
    };
    let entries = [(0x01, 7), (0x02, 5), (0x04, 5), (0x10, 5), (0x20, 0)];
    [VERSION.to_le_bytes().to_vec(), entries.map(entry).concat()].concat()
}

/// Whether the user needs a folder. Root and the caller can read the originals.
pub fn is_outsider(uid: &u32) -> bool {
    ![0, geteuid().as_raw()].contains(uid)
}

/// Whether `path` is closed to the caller, who must then make do with their own folder.
pub fn is_closed(path: &Path) -> bool {
    !geteuid().is_root() && access(path, AccessFlags::R_OK) == Err(Errno::EACCES)
}

/// Whether those who are neither the owner nor in the group may read or enter `path`.
pub fn is_open(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| !it.is_symlink() && it.mode() & OTHERS != 0)
}

/// Takes those rights away.
pub fn close(path: &Path) -> io::Result<()> {
    if !is_open(path) {
        return Ok(());
    }
    let closed = path
        .metadata()
        .and_then(|it| fs::set_permissions(path, Permissions::from_mode(it.mode() & !OTHERS)));
    files::if_present(closed).map(drop)
}
