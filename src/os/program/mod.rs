//! Runs another program, such as a scheduler's. Only the worker waits for one, so the deadline
//! applies.

mod running;

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Output, Stdio};

pub use running::Running;

use crate::trust::{self, TrustError};
use crate::{text, worker};

const MOST_OUTPUT: u64 = 64 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum ProgramError {
    #[error("cannot find {name}; set {key} to its path")]
    Missing { name: &'static str, key: &'static str },
    #[error("refusing to run {0}: {1}")]
    Untrusted(&'static str, TrustError),
    #[error("cannot run {}: {source}", .path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} failed ({status}): {}", .path.display(), text::one_line(.said.trim(), 300))]
    Failed { path: PathBuf, status: ExitStatus, said: String },
    #[error("the job's description is longer than {MOST_OUTPUT} bytes")]
    TooLong,
}

pub struct Program<'a> {
    pub name: &'static str,
    /// The configuration's key for its path, and the value there.
    pub setting: (&'static str, Option<&'a Path>),
    pub usual_places: Vec<PathBuf>,
    /// Its whole environment, but for a fixed `PATH`.
    pub variables: Vec<(OsString, OsString)>,
    /// The scheduler's administrative accounts, which often own its programs.
    pub admins: Vec<u32>,
}

impl Program<'_> {
    /// What it printed, with bytes that are not UTF-8 replaced.
    pub fn ask(&self, arguments: &[&str]) -> Result<String, ProgramError> {
        let path = self.find()?;
        let _waiting = worker::waiting_for(path.display());
        let io_error = |source| ProgramError::Io { path: path.clone(), source };
        let mut child = command(&path, arguments, &self.variables).spawn().map_err(io_error)?;
        let mut printed = Vec::new();
        if let Some(stdout) = child.stdout.take() {
            stdout.take(MOST_OUTPUT + 1).read_to_end(&mut printed).map_err(io_error)?;
        }
        let ended = child.wait_with_output().map_err(io_error)?;
        conclude(path, Output { stdout: printed, ..ended })
    }

    /// The same without waiting, so it needs no worker.
    pub fn start(&self, arguments: &[&str]) -> Result<Running, ProgramError> {
        let path = self.find()?;
        match command(&path, arguments, &self.variables).process_group(0).spawn() {
            Ok(child) => Ok(Running::new(path, child)),
            Err(source) => Err(ProgramError::Io { path, source }),
        }
    }

    /// Its path, if only those who are trusted can change what is there.
    pub fn find(&self) -> Result<PathBuf, ProgramError> {
        let (key, configured) = self.setting;
        for path in
            configured.map_or_else(|| self.usual_places.clone(), |path| vec![path.to_owned()])
        {
            if trust::exists_under(&path, &self.admins)
                .map_err(|error| ProgramError::Untrusted(self.name, error))?
            {
                return Ok(path);
            }
        }
        Err(ProgramError::Missing { name: self.name, key })
    }
}

fn command(path: &Path, arguments: &[&str], variables: &[(OsString, OsString)]) -> Command {
    let mut command = Command::new(path);
    command
        .args(arguments)
        .env_clear()
        .envs(variables.iter().cloned())
        .env("PATH", "/usr/bin:/bin")
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

fn conclude(path: PathBuf, ended: Output) -> Result<String, ProgramError> {
    let Output { status, stdout, stderr } = ended;
    if stdout.len() as u64 > MOST_OUTPUT {
        return Err(ProgramError::TooLong);
    }
    if !status.success() {
        let said = String::from_utf8_lossy(if stderr.is_empty() { &stdout } else { &stderr });
        return Err(ProgramError::Failed { path, status, said: said.into_owned() });
    }
    Ok(String::from_utf8_lossy(&stdout).into_owned())
}
