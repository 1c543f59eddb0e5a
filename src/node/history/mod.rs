//! The audit log: JSON Lines, in a file that logrotate may move or cut at any time.

mod entry;
mod filter;
mod obstacle;
mod read;
mod totals;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use nix::fcntl::OFlag;

pub use entry::{Entry, Run};
pub use filter::{Filter, Time};
pub use obstacle::obstacle;
pub use read::{Skipped, read};
pub use totals::Totals;

use crate::os::{trust, wait};

/// The file grows a page at a time, so another hook's write looks like a torn line until it ends.
const UNFINISHED_WRITE: Duration = Duration::from_secs(1);

/// Opens the file anew and writes once, so that neither rotation nor other hooks can split a line.
/// It takes no lock: users can open this file, and so could hold one.
pub fn append(path: &Path, entries: &[Entry]) -> io::Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    if !trust::check_path(path).map_err(io::Error::other)? {
        trust::make_folder(path.parent().unwrap_or(path), 0o755).map_err(io::Error::other)?;
    }
    let mut options = File::options();
    options.read(true).append(true).create(true).mode(0o644);
    let mut file = options.custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;

    let mut lines = Vec::new();
    // A full disk or a crash may have torn the last line, and that must not spoil the next.
    if !wait::until(UNFINISHED_WRITE, || ends_a_line(&file)) {
        lines.push(b'\n');
    }
    for entry in entries {
        serde_json::to_writer(&mut lines, entry)?;
        lines.push(b'\n');
    }
    file.write_all(&lines)
}

/// True of an empty file too.
fn ends_a_line(file: &File) -> bool {
    let mut last = [b'\n'];
    let end = file.metadata().ok().and_then(|metadata| metadata.len().checked_sub(1));
    end.is_none_or(|end| file.read_at(&mut last, end).is_ok() && last == [b'\n'])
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
