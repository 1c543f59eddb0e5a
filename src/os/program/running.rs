//! A program that runs on while its caller does something else.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{Child, Output};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::{MOST_OUTPUT, ProgramError, conclude};

const NAP: Duration = Duration::from_millis(2);

/// Dropping it kills the program.
pub struct Running {
    path: PathBuf,
    /// It leads a process group, since it may be a wrapper.
    child: Child,
    /// Standard output and standard error, each with what has been read of it.
    streams: [(Option<File>, Vec<u8>); 2],
}

impl Running {
    pub(super) fn new(path: PathBuf, mut child: Child) -> Self {
        let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(Into::into)];
        Self { path, child, streams: pipes.map(|pipe| (pipe.map(File::from), Vec::new())) }
    }

    /// What it printed, or `None` if it has not ended by then.
    pub fn answer(&mut self, until: Instant) -> Result<Option<String>, ProgramError> {
        loop {
            match self.read() {
                Err(source) => return Err(ProgramError::Io { path: self.path.clone(), source }),
                Ok(Some(ended)) => return conclude(self.path.clone(), ended).map(Some),
                Ok(None) if Instant::now() >= until => return Ok(None),
                Ok(None) => std::thread::sleep(NAP),
            }
        }
    }

    fn read(&mut self) -> io::Result<Option<Output>> {
        // First, so that all that an ended program wrote is in the pipes.
        let status = self.child.try_wait()?;
        for (pipe, bytes) in &mut self.streams {
            let Some(pipe) = pipe else { continue };
            fcntl(&*pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            match pipe.take(MOST_OUTPUT + 1 - bytes.len() as u64).read_to_end(bytes) {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
        Ok(status.map(|status| {
            let [stdout, stderr] = self.streams.each_mut().map(|(_, bytes)| std::mem::take(bytes));
            Output { status, stdout, stderr }
        }))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Once it is reaped, its id may be another's.
        if let Ok(None) = self.child.try_wait() {
            let _ = killpg(Pid::from_raw(self.child.id() as i32), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}
