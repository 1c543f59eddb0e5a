//! Runs `qgpumode` or `qgpureset` on another host, through ssh.

use std::io;
use std::process::{Command, ExitStatus, Output, Stdio};
use std::time::Instant;

use crate::config::remote::Remote;
use crate::os::program::Running;
use crate::os::{host, text};

/// Only the end of the other host's output is kept, since a login banner comes first.
const MOST_LINES: usize = 20;
const LONGEST_HOST: usize = 255;
const SSH_FAILED: i32 = 255;
const NO_SUCH_COMMAND: i32 = 127;

#[derive(Debug, thiserror::Error)]
enum RemoteError {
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

/// A host's name or address. It cannot be an option, nor shell text in an ssh_config's `%h`.
pub struct Host<'a>(&'a str);

impl<'a> Host<'a> {
    pub fn new(name: &'a str) -> Option<Self> {
        let is_word = text::is_word(name, ".-_:") && !name.starts_with(['.', '-', '_']);
        (is_word && name.len() <= LONGEST_HOST).then_some(Self(name))
    }

    /// Only names are compared, so that no name service can stall the command.
    pub fn is_local(&self) -> bool {
        let own = host::own_name();
        let short = own.split('.').next().unwrap_or_default();
        ["localhost", &own, short].iter().any(|name| name.eq_ignore_ascii_case(self.0))
    }
}

/// Returns the causes of a failure, each with the host's name.
pub fn run(remote: &Remote, host: &Host, name: &str, args: &[&str]) -> Result<(), Vec<String>> {
    let program = remote.folder.join(name).display().to_string();
    let config = remote.config.as_ref().map(|path| path.display().to_string());
    let mut words = Vec::from_iter(remote.prefix.iter().chain([&program]).map(String::as_str));
    words.extend(config.iter().flat_map(|path| ["--config", path]));
    words.extend(args);

    let (error, output) = match ssh(remote, host, &words) {
        Err(source) => (RemoteError::Io { program: remote.ssh[0].clone(), source }, Vec::new()),
        Ok(None) => (RemoteError::TimedOut(remote.timeout.as_secs()), Vec::new()),
        Ok(Some(Output { status, stdout, stderr })) => {
            let error = match status.code() {
                Some(0) => return Ok(()),
                Some(SSH_FAILED) => RemoteError::Unreachable,
                Some(NO_SUCH_COMMAND) => RemoteError::Missing(program),
                _ => RemoteError::Failed(status),
            };
            (error, [stdout, stderr].concat())
        }
    };
    let causes = explain(&error, &String::from_utf8_lossy(&output), name);
    Err(causes.iter().map(|cause| format!("{}: {cause}", host.0)).collect())
}

/// The messages of the command called `name` if it gave any, or else the output and `error`.
fn explain(error: &RemoteError, output: &str, name: &str) -> Vec<String> {
    let lines: Vec<&str> = output.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let last = &lines[lines.len().saturating_sub(MOST_LINES)..];
    let signature = format!("{name}: ");
    let own: Vec<&str> = last.iter().filter_map(|line| line.strip_prefix(&signature)).collect();
    match error {
        RemoteError::Failed(_) if !own.is_empty() => own.into_iter().map(str::to_owned).collect(),
        _ => last.iter().map(ToString::to_string).chain([error.to_string()]).collect(),
    }
}

/// Returns `None` if time ran out. ssh keeps the caller's environment, for their agent and tickets.
fn ssh(remote: &Remote, host: &Host, words: &[&str]) -> io::Result<Option<Output>> {
    // ssh hands its command to a shell.
    let line = shell_words::join(words);
    let mut command = Command::new(&remote.ssh[0]);
    command.args(&remote.ssh[1..]).args(["-o", "BatchMode=yes", "-T", "--", host.0, &line]);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    match Running::start(&mut command, "")?.wait(Instant::now() + remote.timeout) {
        // Endless output is no more of an answer than silence is.
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Ok(None),
        ended => ended,
    }
}
