//! Standard input, and telling the qmaster's commands from a user's imitation of them.
//!
//! One JSV serves job after job. If a job's argument could make it answer twice, the qmaster would
//! take the second answer for the next user's job.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsFd;

use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::protocol::{Described, MOST_BYTES};
use crate::os::process::Process;

pub struct Input {
    reader: BufReader<File>,
    /// Any caller but the qmaster may send a whole transcript at once, and can fool only itself.
    pub is_qmasters: bool,
}

impl Input {
    pub fn open() -> io::Result<Self> {
        let stdin = io::stdin().as_fd().try_clone_to_owned()?;
        let is_qmasters = Process::ancestors().any(|ancestor| ancestor.command == "sge_qmaster");
        if is_qmasters {
            // A pipe of one page polls as writable only when it is empty.
            let _ = fcntl(io::stdout(), FcntlArg::F_SETPIPE_SZ(1));
        }
        Ok(Self { reader: BufReader::new(stdin.into()), is_qmasters })
    }

    /// Returns the next line. A line that is too long for any job is cut just past that limit.
    pub fn line(&mut self) -> io::Result<Option<String>> {
        let mut line = Vec::new();
        if self.reader.by_ref().take(MOST_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        if line.pop_if(|last| *last == b'\n').is_none() {
            self.reader.skip_until(b'\n')?;
        }
        Ok(Some(String::from_utf8_lossy(&line).into_owned()))
    }

    /// Whether the last line, which came between jobs, is the peer's own.
    ///
    /// The qmaster sends all of a job before it reads the answer. So once that is read, whatever
    /// was left of the job is here, and ends in the true `BEGIN`. The order of the two looks matters.
    pub fn is_peers_turn(&self) -> bool {
        let answer_is_read = || is_ready(io::stdout(), PollFlags::POLLOUT);
        !self.is_qmasters || (answer_is_read() && !self.has_more())
    }

    /// Whether the job's `BEGIN` was plainly the user's. Every job has a name.
    pub fn has_ended_early(&self, job: &Described) -> bool {
        self.is_qmasters && (job.parameter("N").is_none() || self.has_more())
    }

    fn has_more(&self) -> bool {
        !self.reader.buffer().is_empty() || is_ready(self.reader.get_ref(), PollFlags::POLLIN)
    }
}

fn is_ready(pipe: impl AsFd, event: PollFlags) -> bool {
    let mut watched = [PollFd::new(pipe.as_fd(), event)];
    poll(&mut watched, PollTimeout::ZERO).is_ok()
        && watched[0].revents().is_some_and(|events| events.contains(event))
}
