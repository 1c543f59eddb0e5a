//! Acts with another account's rights for a while.

use std::io;

use nix::unistd::{self, Gid, Uid};

use super::accounts;
use super::worker::Deadline;

/// For a user whom the name service does not know.
const NO_GROUP: u32 = 65534;

#[derive(Clone)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    groups: Vec<u32>,
}

impl Identity {
    /// `gid` is the group of the files that the account makes, if it is not to be its own.
    pub fn of(uid: u32, gid: Option<u32>, deadline: Deadline) -> Self {
        let own = accounts::ids_of(Some(uid), None, deadline).map(|(_, gid)| gid);
        let groups = own.map(|gid| accounts::groups_of(uid, gid, deadline)).unwrap_or_default();
        Self { uid, gid: gid.or(own).unwrap_or(NO_GROUP), groups }
    }

    /// Runs `work` with this account's rights and no others. The real uid stays root's, so the account
    /// can neither signal nor trace this process. Without root, `work` runs as the caller.
    pub fn act<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        if !unistd::geteuid().is_root() {
            return Ok(work());
        }
        let (gid, groups) = (unistd::getegid(), unistd::getgroups()?);
        let result = self.assume().map(|()| work());
        unistd::seteuid(Uid::from_raw(0))?;
        unistd::setegid(gid)?;
        unistd::setgroups(&groups)?;
        result
    }

    fn assume(&self) -> io::Result<()> {
        unistd::setgroups(&Vec::from_iter(self.groups.iter().copied().map(Gid::from_raw)))?;
        unistd::setegid(Gid::from_raw(self.gid))?;
        Ok(unistd::seteuid(Uid::from_raw(self.uid))?)
    }
}
