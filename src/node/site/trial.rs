//! Tries the site's folder as a delivery would use it, and leaves nothing there.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use nix::unistd::geteuid;

use super::{Site, SiteError};
use crate::os::identity::Identity;
use crate::os::worker::Deadline;

/// Stands for a job's owner. Every Linux system knows this uid, so a file server does too.
const SOME_USER: u32 = 1;
const PREFIX: &str = ".doctor";

impl Site {
    pub fn account(&self) -> &Identity {
        &self.account
    }

    /// Writes a file as the folder's account.
    pub fn try_as_account(&self) -> Result<(), SiteError> {
        self.as_account(|| {
            let nodes = self.nodes();
            try_writing(nodes.ancestors().find(|it| it.exists()).unwrap_or(&self.folder))
        })
    }

    /// Writes a file with another uid, as for an owner's copy. Only root can do that.
    pub fn try_as_user(&self, deadline: Deadline) -> io::Result<()> {
        let make = || tempfile::Builder::new().prefix(PREFIX).tempdir_in(&self.folder);
        let folder = self.account.act(make)??;
        let open = || fs::set_permissions(folder.path(), Permissions::from_mode(0o1777));
        let user = Identity::of(SOME_USER, None, deadline);
        let tried =
            self.account.act(open)?.and_then(|()| user.act(|| try_writing(folder.path()))?);
        tried.and(self.account.act(|| folder.close())?)
    }
}

fn try_writing(folder: &Path) -> io::Result<()> {
    // Without its path, an error does not name a file that is gone by the time that it is read.
    let file = tempfile::Builder::new().prefix(PREFIX).tempfile_in(folder);
    let mut file = file.map_err(|error| error.kind())?;
    file.as_file_mut().write_all(b"\n")?;
    file.as_file().sync_data()?;
    match (file.as_file().metadata()?.uid(), geteuid().as_raw()) {
        (owner, writer) if owner == writer => Ok(()),
        (owner, writer) => {
            Err(io::Error::other(format!("a file that uid {writer} makes belongs to uid {owner}")))
        }
    }
}
