//! Runs one of our commands on another host, through ssh.

mod host;

use std::io::{self};
use std::process::{Command, ExitStatus, Output, Stdio};
use std::time::Instant;

pub use host::Host;

use crate::config::remote::Remote;
use crate::os::program::Running;

/// Of what the other host says, the end is kept: a login banner comes first.
const MOST_LINES: usize = 20;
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

    let ended = ssh(settings, host, &words);
    let said =
        ended.iter().flatten().map(|ended| [&ended.stdout[..], &ended.stderr].concat()).next();
    let result = match ended.map(|ended| ended.map(|ended| ended.status)) {
        Err(source) => Err(RemoteError::Io { program: settings.ssh[0].clone(), source }),
        Ok(None) => Err(RemoteError::TimedOut(settings.timeout.as_secs())),
        Ok(Some(status)) => match status.code() {
            Some(0) => Ok(()),
            Some(SSH_FAILED) => Err(RemoteError::Unreachable),
            Some(NO_SUCH_COMMAND) => Err(RemoteError::Missing(program)),
            _ => Err(RemoteError::Failed(status)),
        },
    };
    let said = String::from_utf8_lossy(said.as_deref().unwrap_or_default());
    let lines: Vec<&str> = said.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let last = &lines[lines.len().saturating_sub(MOST_LINES)..];
    (last.iter().map(ToString::to_string).collect(), result)
}

/// `None` if time ran out. It has the caller's environment, for their agent and their tickets.
fn ssh(settings: &Remote, host: &Host, words: &[String]) -> io::Result<Option<Output>> {
    // ssh hands its command to a shell.
    let line = shell_words::join(words);
    let mut command = Command::new(&settings.ssh[0]);
    command.args(&settings.ssh[1..]).args([
        "-o",
        "BatchMode=yes",
        "-T",
        "--",
        &host.to_string(),
        &line,
    ]);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    match Running::start(&mut command, "")?.wait(Instant::now() + settings.timeout) {
        // Endless output is no more of an answer than silence is.
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Ok(None),
        ended => ended,
    }
}
