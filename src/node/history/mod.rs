//! The audit log: JSON Lines, in a file that logrotate may move or cut at any time.

mod action;
mod copies;
mod entry;
mod filter;
mod holds;
mod job_count;
mod lines;
mod merge;
mod obstacle;
mod own;
mod read;
mod skipped;
mod summary;
mod tail;
mod totals;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::OFlag;

pub use action::Action;
pub use entry::{Entry, Invocation};
pub use filter::{Filter, Time};
pub use obstacle::obstacle;
pub use own::{hand_out_old_entries, in_place_of};
pub use read::{History, read};
pub use skipped::Skipped;
pub use tail::{Batch, Position, batches_after};
pub use totals::{Grouping, Total, Totals, totals, totals_with_days};

use crate::os::{own_folders, trust};

/// Adds the entries to the history, and each to its job's owner's copy.
pub fn append(path: &Path, entries: &[Entry]) -> io::Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    // An earlier release, or its lines for logrotate, may have left the files open to all.
    let is_closed = path.exists() && !own_folders::is_open(path);
    append_to(path, entries, 0o640)?;
    if !is_closed {
        own::close_with_copies(path)?;
    }
    own::shares(path, entries)?.iter().try_for_each(|(path, own)| append_to(path, own, 0o644))
}

/// Opens the file anew and writes once, so that neither rotation nor other hooks can split a line.
/// It takes no lock: whoever can read the file could hold one.
fn append_to(path: &Path, entries: &[Entry], mode: u32) -> io::Result<()> {
    if !trust::check_path(path).map_err(io::Error::other)? {
        trust::make_folder(path.parent().unwrap_or(path), 0o755).map_err(io::Error::other)?;
    }
    let mut options = File::options();
    options.read(true).append(true).create(true).mode(mode);
    let mut file = options.custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;

    let mut lines = Vec::new();
    // A full disk or a crash may have torn the last line, and that must not spoil the next.
    if has_torn_end(&file) {
        lines.push(b'\n');
    }
    for entry in entries {
        serde_json::to_writer(&mut lines, entry)?;
        lines.push(b'\n');
    }
    file.write_all(&lines)
}

/// The file grows a page at a time, so another hook's write looks like a torn line until it ends.
/// An empty write waits in the kernel for that write, and for nothing else. On a file system where
/// it does not wait, the cost is a blank line.
fn has_torn_end(mut file: &File) -> bool {
    let last_place = |file: &File| file.metadata().ok()?.len().checked_sub(1);
    let Some(place) = last_place(file) else { return false };
    let mut last = [0];
    if file.read_at(&mut last, place).is_ok() && last == [b'\n'] {
        return false;
    }
    let _ = file.write(&[]);
    last_place(file) == Some(place)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn writers_at_once_leave_no_blank_line() {
        let private = std::fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().permissions(private).tempdir().unwrap();
        let path = folder.path().join("history.jsonl");
        let line = include_str!("../../../tests/fixtures/history-v1.jsonl").lines().next().unwrap();
        let write = || {
            let entries = Vec::from_iter((0..16).map(|_| serde_json::from_str(line).unwrap()));
            (0..200).for_each(|_| append(&path, &entries).unwrap());
        };
        std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(write))));
        let history = std::fs::read_to_string(&path).unwrap();
        assert_eq!(history.lines().count(), 8 * 200 * 16);
    }
}
