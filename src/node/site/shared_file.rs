//! Adds lines to a file that only this node writes, exactly once.

use std::collections::HashMap;
use std::fs::{DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::OFlag;
use nix::unistd::geteuid;

/// A user can make their own copy any size, and no more than this is compared.
const MOST_BYTES: u64 = 256 * 1024 * 1024;

/// Another node may be making the same folder.
pub fn make_folder(folder: &Path, mode: u32) -> io::Result<()> {
    match DirBuilder::new().mode(mode).create(folder) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made,
    }
}

/// With `may_repeat`, an earlier try may have written some of the lines, or a part of one.
pub fn append(path: &Path, mode: u32, lines: &[&[u8]], may_repeat: bool) -> io::Result<()> {
    // Neither a link nor a FIFO that a user has put in their folder may lead anywhere, or hold up the node.
    let flags = (OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY).bits();
    let mut options = File::options();
    let file =
        options.read(true).write(true).create(true).mode(mode).custom_flags(flags).open(path)?;
    let found = file.metadata()?;
    if !found.is_file() || found.uid() != geteuid().as_raw() {
        return Err(io::Error::other(format!("{} is not the writer's own file", path.display())));
    }
    let (mut length, mut present) = (found.len(), Vec::new());
    if may_repeat && length <= MOST_BYTES {
        (&file).take(length).read_to_end(&mut present)?;
        present.truncate(present.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
        length = present.len() as u64;
        file.set_len(length)?;
    }
    // A hook that is repeated within a second gives two equal lines, so they are counted.
    let mut counts: HashMap<&[u8], usize> = HashMap::new();
    present.split(|byte| *byte == b'\n').for_each(|line| *counts.entry(line).or_default() += 1);
    let mut text = Vec::new();
    for line in lines {
        match counts.get_mut(line) {
            Some(count @ 1..) => *count -= 1,
            _ => text.extend([line, &b"\n"[..]].into_iter().flatten()),
        }
    }
    file.write_all_at(&text, length)?;
    // NFS reports a full disk only now.
    file.sync_data()
}
