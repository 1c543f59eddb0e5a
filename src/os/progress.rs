//! Shows how far a long read has come, to a person at a terminal.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_millis(500);
const BETWEEN_UPDATES: Duration = Duration::from_millis(100);
const CLEAR_LINE: &str = "\r\x1b[K";

/// The line is cleared when this value is dropped.
pub struct Progress {
    /// `None` if standard error is no terminal.
    next_update: Option<Instant>,
    is_shown: bool,
    done: usize,
    files: usize,
}

impl Progress {
    pub fn of_files(files: usize) -> Self {
        let next_update = io::stderr().is_terminal().then(|| Instant::now() + PATIENCE);
        Self { next_update, is_shown: false, done: 0, files }
    }

    pub fn count_file(&mut self) {
        self.done += 1;
        if self.next_update.is_some_and(|time| time <= Instant::now()) {
            let _ = write!(
                io::stderr(),
                "{CLEAR_LINE}gpumode: read {} of {} files",
                self.done,
                self.files
            );
            (self.next_update, self.is_shown) = (Some(Instant::now() + BETWEEN_UPDATES), true);
        }
    }

    /// Makes way for other output.
    pub fn clear(&mut self) {
        if std::mem::take(&mut self.is_shown) {
            let _ = io::stderr().write_all(CLEAR_LINE.as_bytes());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
