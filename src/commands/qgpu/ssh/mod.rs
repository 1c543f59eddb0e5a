//! Runs one of our commands on another host, through ssh.

mod host;

use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};

pub use host::Host;

use crate::config::remote::Remote;

/// Of what the other host says, the end is kept: a login banner comes first.
const MOST_SAID: usize = 16 * 1024;
const MOST_LINES: usize = 20;
const PAUSE: Duration = Duration::from_millis(10);
const SSH_FAILED: i32 = 255;
const NO_SUCH_COMMAND: i32 = 127;

#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    #[error("cannot run {program}: {source}; install it, or set remote.ssh")]
    Io { program: String, source: io::Error },
    #[error(
        "no answer within remote.timeout_seconds ({0}); the change may still be made, so check \
         with gpumode status there"
    )]
    TimedOut(u64),
    #[error("ssh failed; it must be able to log in there without asking anything")]
    Unreachable,
    #[error("{0} was not found there; link gpumode under that name, or set remote.folder")]
    Missing(String),
    #[error("the command failed there ({0})")]
    Failed(ExitStatus),
}

/// Returns the last lines that ssh and the other host printed, and how it went.
pub fn run(
    settings: &Remote,
    host: &Host,
    name: &str,
    arguments: &[String],
) -> (Vec<String>, Result<(), RemoteError>) {
    let program = settings.folder.join(name).display().to_string();
    let mut words = [&settings.prefix[..], std::slice::from_ref(&program)].concat();
    if let Some(config) = &settings.config {
        words.extend(["--config".to_owned(), config.display().to_string()]);
    }
    words.extend_from_slice(arguments);

    let mut said = Vec::new();
    let result = match ssh(settings, host, &words, &mut said) {
        Err(source) => Err(RemoteError::Io { program: settings.ssh[0].clone(), source }),
        Ok(None) => Err(RemoteError::TimedOut(settings.timeout.as_secs())),
        Ok(Some(status)) => match status.code() {
            Some(0) => Ok(()),
            Some(SSH_FAILED) => Err(RemoteError::Unreachable),
            Some(NO_SUCH_COMMAND) => Err(RemoteError::Missing(program)),
            _ => Err(RemoteError::Failed(status)),
        },
    };
    let said = String::from_utf8_lossy(&said);
    let lines: Vec<&str> = said.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let last = &lines[lines.len().saturating_sub(MOST_LINES)..];
    (last.iter().map(ToString::to_string).collect(), result)
}

/// `None` if time ran out. It has the caller's environment, for their agent and their tickets.
fn ssh(
    settings: &Remote,
    host: &Host,
    words: &[String],
    said: &mut Vec<u8>,
) -> io::Result<Option<ExitStatus>> {
    let (reader, writer) = io::pipe()?;
    let line: Vec<String> = words.iter().map(|word| for_shell(word)).collect();
    let mut child = Command::new(&settings.ssh[0])
        .args(&settings.ssh[1..])
        .args(["-o", "BatchMode=yes", "-T", "--", &host.to_string(), &line.join(" ")])
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;
    let ended = listen(&mut child, reader, Instant::now() + settings.timeout, said);
    if !matches!(ended, Ok(Some(_))) {
        let _ = child.kill();
    }
    ended
}

/// It waits for ssh's end and not the pipe's, which a ControlPersist master keeps open.
fn listen(
    child: &mut Child,
    mut reader: PipeReader,
    deadline: Instant,
    said: &mut Vec<u8>,
) -> io::Result<Option<ExitStatus>> {
    let mut buffer = [0; 4096];
    loop {
        let status = child.try_wait()?;
        let mut pipe = [PollFd::new(reader.as_fd(), PollFlags::POLLIN)];
        let length = match poll(&mut pipe, 0u8) {
            Ok(0) | Err(Errno::EINTR) => 0,
            ready => ready.map_err(io::Error::from).and_then(|_| reader.read(&mut buffer))?,
        };
        said.extend_from_slice(&buffer[..length]);
        said.drain(..said.len().saturating_sub(MOST_SAID));
        if (status.is_some() && length == 0) || Instant::now() >= deadline {
            return Ok(status);
        }
        if length == 0 {
            std::thread::sleep(PAUSE);
        }
    }
}

/// ssh hands its command to a shell. This is one word to sh and csh alike.
fn for_shell(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-:,".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
