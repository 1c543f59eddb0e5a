//! Runs another program, such as a scheduler's. Only the worker waits for one, so the deadline
//! applies.

mod running;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

pub use running::Running;

use super::trust::{self, TrustError};
use super::{text, worker};

const MOST_OUTPUT: u64 = 64 * 1024 * 1024;
const LONGER_THAN_ANY_RUN: Duration = Duration::from_secs(24 * 3600);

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
    /// The program's whole environment, but for a fixed `PATH`.
    pub variables: Vec<(OsString, OsString)>,
    /// The scheduler's administrative accounts, which often own its programs.
    pub admins: Vec<u32>,
}

impl Program<'_> {
    /// Returns the program's output. The program is in the worker's group, so ends at the deadline.
    pub fn ask(&self, arguments: &[&str]) -> Result<String, ProgramError> {
        let mut command = self.command(arguments)?;
        let _waiting = worker::waiting_for(command.get_program().display());
        Ok(start(&mut command)?.answer(Instant::now() + LONGER_THAN_ANY_RUN)?.unwrap_or_default())
    }

    /// Starts the program without waiting for it, so this needs no worker.
    pub fn start(&self, arguments: &[&str]) -> Result<Running, ProgramError> {
        start(self.command(arguments)?.process_group(0))
    }

    fn command(&self, arguments: &[&str]) -> Result<Command, ProgramError> {
        let mut command = Command::new(self.find()?);
        command.args(arguments).current_dir("/");
        command.env_clear().envs(self.variables.iter().cloned()).env("PATH", "/usr/bin:/bin");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }

    /// The program's path, if only trusted accounts can change what is there.
    pub fn find(&self) -> Result<PathBuf, ProgramError> {
        let (key, configured) = self.setting;
        let places = configured.map_or_else(|| self.usual_places.clone(), |path| vec![path.into()]);
        let untrusted = |error| ProgramError::Untrusted(self.name, error);
        for path in places {
            if trust::check_path_under(&path, &self.admins).map_err(untrusted)? {
                return Ok(path);
            }
        }
        Err(ProgramError::Missing { name: self.name, key })
    }
}

fn start(command: &mut Command) -> Result<Running, ProgramError> {
    let path = command.get_program().into();
    Running::start(command, "").map_err(|source| ProgramError::Io { path, source })
}
