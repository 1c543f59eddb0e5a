//! The audit log: JSON Lines, in a file that logrotate may move or cut at any time.

mod entry;
mod filter;
mod read;
mod totals;

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::OFlag;

pub use entry::{Entry, Run};
pub use filter::{Filter, Time};
pub use read::{Skipped, read};
pub use totals::Totals;

use crate::trust;

/// Opens the file anew and writes once, so that neither rotation nor other hooks can part a line.
/// It takes no lock: users can open this file, and so could hold one.
pub fn append(path: &Path, entries: &[Entry]) -> io::Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    if !trust::exists(path).map_err(io::Error::other)? {
        let folder = path.parent().unwrap_or(path);
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        trust::exists(folder).map_err(io::Error::other)?;
    }
    let mut options = File::options();
    options.read(true).append(true).create(true).mode(0o644);
    let mut file = options.custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;

    let mut lines = Vec::new();
    // A full disk or a crash may have torn the last line, and that must not spoil the next.
    let mut last = [b'\n'];
    if let Some(end) = file.metadata()?.len().checked_sub(1) {
        file.read_at(&mut last, end)?;
    }
    if last != [b'\n'] {
        lines.push(b'\n');
    }
    for entry in entries {
        serde_json::to_writer(&mut lines, entry)?;
        lines.push(b'\n');
    }
    file.write_all(&lines)
}
