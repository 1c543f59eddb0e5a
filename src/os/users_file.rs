//! Appends to a file that a user has named, with that user's rights and no others.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::OFlag;
use nix::unistd::{self, Gid, Uid};

/// Makes this process the user's for good, so only a worker with nothing else to do may call this.
pub fn become_user(uid: u32, gid: u32, groups: &[u32]) -> io::Result<()> {
    // Without root, skip the groups. setuid then fails for any other uid.
    if unistd::geteuid().is_root() {
        unistd::setgroups(&Vec::from_iter(groups.iter().copied().map(Gid::from_raw)))?;
        unistd::setgid(Gid::from_raw(gid))?;
    }
    Ok(unistd::setuid(Uid::from_raw(uid))?)
}

/// Appends to a regular file that exists.
pub fn append(path: &Path, text: &str) -> io::Result<()> {
    let check = |metadata: fs::Metadata| match metadata.is_file() {
        true => Ok(()),
        false => Err(io::Error::other("it is not a regular file")),
    };
    // Merely opening a device can have an effect. The path may still change before it is opened.
    check(fs::metadata(path)?)?;
    let flags = OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let mut file = File::options().append(true).custom_flags(flags.bits()).open(path)?;
    check(file.metadata()?)?;
    file.write_all(text.as_bytes())
}
