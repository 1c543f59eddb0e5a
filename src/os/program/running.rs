//! A child process, and the one loop that waits for one.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{Child, Command, Output};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::{MOST_OUTPUT, ProgramError};

const NAP: Duration = Duration::from_millis(2);

/// A running program, which is killed when this value is dropped.
pub struct Running {
    path: PathBuf,
    child: Child,
    /// Standard output and standard error, each with what has been read of it.
    streams: [(Option<File>, Vec<u8>); 2],
}

impl Running {
    /// `input` goes to a piped standard input. The input must fit in the pipe.
    pub fn start(command: &mut Command, input: &str) -> io::Result<Self> {
        let mut child = command.spawn()?;
        let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
        let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(Into::into)];
        let streams = pipes.map(|pipe| (pipe.map(File::from), Vec::new()));
        Ok(Self { path: command.get_program().into(), child, streams })
    }

    /// How the program ended, or `None` if it is still running at `until`.
    pub fn wait(&mut self, until: Instant) -> io::Result<Option<Output>> {
        loop {
            // The status comes first, so that all that an ended program wrote is in the pipes.
            let status = self.child.try_wait()?;
            let has_read = self.read()?;
            if let Some(status) = status {
                let [stdout, stderr] =
                    self.streams.each_mut().map(|(_, bytes)| std::mem::take(bytes));
                return Ok(Some(Output { status, stdout, stderr }));
            }
            if Instant::now() >= until {
                return Ok(None);
            }
            if !has_read {
                std::thread::sleep(NAP);
            }
        }
    }

    /// What the program printed if it succeeded, or `None` if it is still running at `until`.
    pub fn answer(&mut self, until: Instant) -> Result<Option<String>, ProgramError> {
        let path = self.path.clone();
        let Output { status, stdout, stderr } = match self.wait(until) {
            Ok(Some(ended)) => ended,
            Ok(None) => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                return Err(ProgramError::TooLong);
            }
            Err(source) => return Err(ProgramError::Io { path, source }),
        };
        if !status.success() {
            let said = String::from_utf8_lossy(if stderr.is_empty() { &stdout } else { &stderr });
            return Err(ProgramError::Failed { path, status, said: said.into_owned() });
        }
        Ok(Some(String::from_utf8_lossy(&stdout).into_owned()))
    }

    /// Reads what is in the pipes, and returns whether there was anything.
    fn read(&mut self) -> io::Result<bool> {
        let mut has_read = false;
        for (pipe, bytes) in &mut self.streams {
            let (Some(pipe), length) = (pipe, bytes.len()) else { continue };
            fcntl(&*pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            match pipe.take(MOST_OUTPUT + 1 - length as u64).read_to_end(bytes) {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ if bytes.len() as u64 > MOST_OUTPUT => {
                    return Err(io::ErrorKind::FileTooLarge.into());
                }
                _ => has_read |= bytes.len() > length,
            }
        }
        Ok(has_read)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Once the child is reaped, its id may be another's.
        if let Ok(None) = self.child.try_wait() {
            // The child may be a wrapper that leads a process group.
            let _ = killpg(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGKILL);
            let _ = self.child.kill().and_then(|()| self.child.wait());
        }
    }
}
