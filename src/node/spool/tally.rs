//! How often each kind of trouble has happened, and when each hook last ran. A reboot clears both.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::SystemTime;

use super::{PUBLIC, Spool};

const TALLIES: &str = "tallies";

#[derive(Clone, Copy)]
pub enum Tally {
    Refusals,
    Faults,
}

impl Tally {
    fn name(self) -> &'static str {
        match self {
            Self::Refusals => "refusals",
            Self::Faults => "faults",
        }
    }
}

impl Spool {
    /// A count is its file's length, so adding to it takes no lock.
    pub fn count(&self, tally: Tally) -> io::Result<()> {
        let path = self.subfolder(TALLIES, PUBLIC).map_err(io::Error::other)?.join(tally.name());
        File::options().append(true).create(true).mode(0o644).open(path)?.write_all(b".")
    }

    pub fn counted(&self, tally: Tally) -> u64 {
        self.folder.join(TALLIES).join(tally.name()).metadata().map_or(0, |file| file.len())
    }

    /// Notes that a scheduler has run a hook, for `doctor`. The time is that of an empty file.
    pub fn stamp_run(&self, scheduler: &str, hook: &str) -> io::Result<()> {
        let folder = self.subfolder(TALLIES, PUBLIC).map_err(io::Error::other)?;
        File::create(folder.join(format!("{scheduler}.{hook}")))?.set_modified(SystemTime::now())
    }

    /// How many schedulers have run a prolog for a job with GPUs.
    pub(super) fn count_schedulers(&self) -> usize {
        let stamps = self.folder.join(TALLIES).read_dir().into_iter().flatten().flatten();
        stamps.filter(|stamp| stamp.path().extension().is_some_and(|hook| hook == "prolog")).count()
    }

    pub fn last_run(&self, scheduler: &str, hook: &str) -> Option<SystemTime> {
        let stamp = self.folder.join(TALLIES).join(format!("{scheduler}.{hook}"));
        stamp.metadata().ok()?.modified().ok()
    }
}
