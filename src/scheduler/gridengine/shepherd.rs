//! The job's shepherd: the one thing near a Grid Engine hook that its user cannot touch.
//!
//! The user chooses the hook's environment and working directory, and a newline in a job's
//! argument adds lines to the `config` file in its spool folder. But the shepherd's working
//! directory is that folder, and the environment it started with is the execution daemon's.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::thread;

use nix::fcntl::OFlag;
use nix::unistd::{Uid, setfsuid};

use super::qconf::CELL_VARIABLES;
use super::{GridEngineError, project};
use crate::os::files;
use crate::os::host::is_same_host;
use crate::os::process::Process;

const LARGEST_FILE: u64 = 16 * 1024 * 1024;

pub struct Shepherd {
    /// The `CELL_VARIABLES` that the execution daemon gave the shepherd.
    pub cell_variables: Vec<(OsString, OsString)>,
    pub program: PathBuf,
    /// `active_jobs/JOB.TASK`, which exists for as long as the job does.
    pub folder: PathBuf,
}

/// Where the job runs on this host, its first.
pub struct Placement {
    pub host: String,
    pub queue: String,
    pub slots: u32,
}

impl Shepherd {
    /// Finds the nearest shepherd among the ancestors, since a site's script may stand between.
    pub fn find() -> Option<Self> {
        let (process, program) = Process::ancestors().find_map(|process| {
            let program = process.program()?;
            // After an upgrade the name ends in " (deleted)".
            let is_one = program.file_name()?.as_bytes().starts_with(b"sge_shepherd");
            is_one.then_some((process, program))
        })?;
        let with_value = |name: &str| Some((name.into(), process.variable(name)?));
        let cell_variables = CELL_VARIABLES.into_iter().filter_map(with_value).collect();
        Some(Self { folder: process.working_folder()?, cell_variables, program })
    }

    /// `JOB.TASK`
    pub fn job_id(&self) -> String {
        self.folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The shepherd makes this file for the job's owner.
    pub fn job_uid(&self) -> Option<u32> {
        Some(fs::symlink_metadata(self.folder.join("exit_status")).ok()?.uid())
    }

    /// The owner's name by the job's `config` file. Users can add lines there, but cannot remove
    /// the true one, so a line is believed only if it is the only one.
    pub fn recorded_owner(&self) -> Option<String> {
        let config = self.read("config")?;
        let mut owners = config.lines().filter_map(|line| line.strip_prefix("job_owner="));
        owners.next().filter(|_| owners.next().is_none()).map(str::to_owned)
    }

    /// The project by the job's `config` file, where it is believed only if all lines agree.
    pub fn recorded_project(&self) -> Result<Option<String>, GridEngineError> {
        let path = self.folder.join("config");
        let config = files::read_text(&path, LARGEST_FILE)
            .map_err(|source| GridEngineError::Io { path, source })?;
        let mut names = config.lines().filter_map(|line| line.strip_prefix("acct_project="));
        let first = names.next();
        match names.all(|name| Some(name) == first) {
            true => Ok(first.and_then(project::named).map(str::to_owned)),
            false => Err(GridEngineError::HiddenProject),
        }
    }

    /// The additional group by which Grid Engine finds the job's processes, to count and to end them.
    /// The execution daemon always writes its line, so the line is believed if it is the only one.
    pub fn job_group(&self) -> Result<Option<u32>, GridEngineError> {
        let path = self.folder.join("config");
        let config = files::read_text(&path, LARGEST_FILE)
            .map_err(|source| GridEngineError::Io { path, source })?;
        if config.lines().any(|line| line == "enable_systemd=1") {
            return Err(GridEngineError::LateScope);
        }
        let mut groups = config.lines().filter_map(|line| line.strip_prefix("add_grp_id="));
        match (groups.next(), groups.next()) {
            (Some(group), None) => Ok(group.parse().ok().filter(|group| *group != 0)),
            (None, _) => Ok(None),
            _ => Err(GridEngineError::HiddenGroup),
        }
    }

    /// The owners of the folders that the shepherd runs from, who could already replace it.
    pub fn admins(&self) -> Vec<u32> {
        self.program.ancestors().filter_map(|path| Some(fs::metadata(path).ok()?.uid())).collect()
    }

    /// Reads `pe_hostfile`, which serial jobs have too: `host slots queue@host binding`.
    pub fn placement(&self) -> Result<Placement, GridEngineError> {
        let path = self.folder.join("pe_hostfile");
        let read = || {
            let text = files::read_text(&path, LARGEST_FILE)?;
            let mut lines = text.lines().filter_map(|line| {
                let mut words = line.split_whitespace();
                let (host, slots) = (words.next()?.to_owned(), words.next()?.parse().ok()?);
                Some(Placement { host, slots, queue: words.next()?.split('@').next()?.to_owned() })
            });
            let mut first = lines.next().ok_or_else(|| io::Error::other("it names no host"))?;
            // A parallel job may have slots in several of the host's queues.
            let same_host = lines.filter(|line| is_same_host(&line.host, &first.host));
            first.slots += same_host.map(|line| line.slots).sum::<u32>();
            Ok(first)
        };
        read().map_err(|source| GridEngineError::Io { path: path.clone(), source })
    }

    /// A file of the job's folder. The user may have written any line of `environment` or `config`.
    pub fn read(&self, name: &str) -> Option<String> {
        let bytes = files::read(&self.folder.join(name), LARGEST_FILE).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Only the value becomes text, since the job's own memory limit binds every prolog that asks.
    pub fn job_variable(&self, name: &str) -> Option<String> {
        let environment = files::read(&self.folder.join("environment"), LARGEST_FILE).ok()?;
        let value = environment
            .rsplit(|byte| *byte == b'\n')
            .find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(String::from_utf8_lossy(value).into_owned())
    }

    /// The last line for a name wins, also over the user's `-v`.
    pub fn export(&self, name: &str, value: &str) -> Result<(), GridEngineError> {
        self.append(&format!("{name}={value}\n"))
    }

    /// Fails if [`Self::export`] could not even open the file.
    pub fn check_export(&self) -> Result<(), GridEngineError> {
        self.append("")
    }

    fn append(&self, text: &str) -> Result<(), GridEngineError> {
        let path = self.folder.join("environment");
        let append = || {
            let mut options = File::options();
            options.append(true).custom_flags(OFlag::O_NOFOLLOW.bits());
            options.open(&path)?.write_all(text.as_bytes())
        };
        let appended = append().or_else(|error| match error.kind() {
            // The daemon's spool may be on a file server that gives root no rights.
            io::ErrorKind::PermissionDenied => as_user(fs::metadata(&self.folder)?.uid(), append),
            _ => Err(error),
        });
        appended.map_err(|source| GridEngineError::Io { path, source })
    }
}

/// Runs `work` with a user's rights to files. Only the thread that ends with `work` gets that uid.
fn as_user(uid: u32, work: impl FnOnce() -> io::Result<()> + Send) -> io::Result<()> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, || {
            setfsuid(Uid::from_raw(uid));
            work()
        })?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
