//! Refuses paths through which another user could choose what gpumode reads, writes or loads.

use std::fs::{self, DirBuilder, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use nix::errno::Errno;
use nix::unistd::{Gid, Group, User, geteuid};

use super::files;

const MOST_LINKS: u32 = 40;
const GROUP_WRITE: u32 = 0o020;
const OTHER_WRITE: u32 = 0o002;
const STICKY: u32 = 0o1000;

#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error("{} belongs to another user (uid {uid}); give it to root with chown", .path.display())]
    Owner { path: PathBuf, uid: u32 },
    #[error("{} can be written by other users (mode {mode:o}); run chmod go-w on it", .path.display())]
    Writable { path: PathBuf, mode: u32 },
    #[error("cannot examine {}: {source}", .path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("cannot create {}: {source}{}", .path.display(), files::remedy(.source))]
    Create { path: PathBuf, source: io::Error },
}

/// Checks the path, and every folder and link on the way to it, and says whether it exists.
///
/// Only root and the calling user may be able to change any of them. Since nobody else can, the
/// answer still holds when the path is opened.
pub fn check_path(path: &Path) -> Result<bool, TrustError> {
    check_path_under(path, &[])
}

/// Like [`check_path`], but also trusts a scheduler's administrators, who can run anything as root.
pub fn check_path_under(path: &Path, admins: &[u32]) -> Result<bool, TrustError> {
    let absolute = std::path::absolute(path).map_err(io_error(path))?;
    Walk::new(PathBuf::new(), admins).reach(&absolute)
}

/// Makes a folder and its parents, unless it exists, and checks it as [`check_path`] does.
pub fn make_folder(folder: &Path, mode: u32) -> Result<(), TrustError> {
    if !check_path(folder)? {
        let made = DirBuilder::new().recursive(true).mode(mode).create(folder);
        made.map_err(|source| TrustError::Create { path: folder.to_owned(), source })?;
        // Under /tmp, someone else may have made it first.
        check_path(folder)?;
    }
    Ok(())
}

/// A folder whose own path is checked until it is found to exist. After that, only the paths inside
/// the folder are checked.
pub struct Folder {
    path: PathBuf,
    resolved: OnceLock<PathBuf>,
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), resolved: OnceLock::new() }
    }

    /// Checks `path` as [`check_path`] does, and returns whether it exists.
    pub fn has(&self, path: &Path) -> Result<bool, TrustError> {
        let Ok(inner) = path.strip_prefix(&self.path) else { return check_path(path) };
        let place = match self.resolved.get() {
            Some(place) => place,
            None => {
                let mut walk = Walk::new(PathBuf::new(), &[]);
                if !walk.reach(&std::path::absolute(&self.path).map_err(io_error(&self.path))?)? {
                    return Ok(false);
                }
                self.resolved.get_or_init(|| walk.place)
            }
        };
        Walk::new(place.clone(), &[]).reach(inner)
    }
}

struct Walk<'a> {
    /// How far the walk has come, with every link resolved.
    place: PathBuf,
    links: u32,
    admins: &'a [u32],
}

impl<'a> Walk<'a> {
    fn new(place: PathBuf, admins: &'a [u32]) -> Self {
        Self { place, links: 0, admins }
    }

    fn reach(&mut self, path: &Path) -> Result<bool, TrustError> {
        if !self.follow(path)? {
            return Ok(false);
        }
        // A sticky folder may be on the way, but may not be the destination.
        match files::if_present(fs::metadata(&self.place)).map_err(io_error(&self.place))? {
            Some(metadata) => refuse_writable(&self.place, &metadata).map(|()| true),
            None => Ok(false),
        }
    }

    fn follow(&mut self, path: &Path) -> Result<bool, TrustError> {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(self.place.pop()),
                name => {
                    self.place.push(name);
                    if !self.enter()? {
                        return Ok(false);
                    }
                }
            }
        }
        Ok(true)
    }

    fn enter(&mut self) -> Result<bool, TrustError> {
        let path = &self.place;
        let found = files::if_present(fs::symlink_metadata(path)).map_err(io_error(path))?;
        let Some(metadata) = found else { return Ok(false) };
        let uid = metadata.uid();
        if uid != 0 && uid != geteuid().as_raw() && !self.admins.contains(&uid) {
            return Err(TrustError::Owner { path: path.clone(), uid });
        }
        if metadata.is_symlink() {
            self.links += 1;
            if self.links > MOST_LINKS {
                return Err(io_error(path)(Errno::ELOOP.into()));
            }
            let target = fs::read_link(path).map_err(io_error(path))?;
            self.place.pop();
            return self.follow(&target);
        }
        // In a sticky folder such as /tmp others can add names, but not replace gpumode's.
        if !(metadata.is_dir() && metadata.mode() & STICKY != 0) {
            refuse_writable(path, &metadata)?;
        }
        Ok(true)
    }
}

fn refuse_writable(path: &Path, metadata: &Metadata) -> Result<(), TrustError> {
    let mode = metadata.mode() & 0o7777;
    let is_group_trusted =
        || is_private_group(metadata.gid()) || is_log_daemons(path, metadata.gid());
    if mode & OTHER_WRITE != 0 || (mode & GROUP_WRITE != 0 && !is_group_trusted()) {
        return Err(TrustError::Writable { path: path.to_owned(), mode });
    }
    Ok(())
}

/// Ubuntu lets its log daemon write /var/log.
fn is_log_daemons(path: &Path, gid: u32) -> bool {
    let is_syslog = |group: Group| group.name == "syslog";
    path == Path::new("/var/log")
        && Group::from_gid(Gid::from_raw(gid)).is_ok_and(|group| group.is_some_and(is_syslog))
}

/// Many distributions give each user a group of their own and a umask of 002. Root gets no such
/// allowance.
fn is_private_group(gid: u32) -> bool {
    let uid = geteuid();
    if uid.is_root() {
        return false;
    }
    let (Ok(Some(user)), Ok(Some(group))) =
        (User::from_uid(uid), Group::from_gid(Gid::from_raw(gid)))
    else {
        return false;
    };
    group.gid == user.gid
        && group.name == user.name
        && group.mem.iter().all(|name| *name == user.name)
}

fn io_error(path: &Path) -> impl FnOnce(io::Error) -> TrustError {
    move |source| TrustError::Io { path: path.to_owned(), source }
}
