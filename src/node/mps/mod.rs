//! One job's `nvidia-cuda-mps-control`, run as NVIDIA's guide describes for a single user.
//!
//! The daemon and everything in its folders belong to the user. So nothing there is ever read or
//! believed, not even its pid file.

pub mod folder;

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::config::Mps as Settings;
use crate::gpu::GpuUuid;
use crate::job::Job;
use crate::os::process::{self, Process};
use crate::os::program::{Program, ProgramError, Running};
use crate::os::trust::{self, TrustError};
use crate::os::worker::{self, Deadline};
use crate::os::{accounts, files, sys, text, wait};

pub const CONTROL: &str = "nvidia-cuda-mps-control";
pub const PIPE_VARIABLE: &str = "CUDA_MPS_PIPE_DIRECTORY";
/// CUDA looks here when the pipe's variable is not set.
pub const DEFAULT_PIPE_FOLDER: &str = "/tmp/nvidia-mps";
/// Only the daemon and its servers are given this variable, so it tells them from every other process.
const LOG_VARIABLE: &str = "CUDA_MPS_LOG_DIRECTORY";
const START_TIME: Duration = Duration::from_secs(10);
/// `quit` waits for the daemon's clients, and a job that is over should have none.
const QUIT_TIME: Duration = Duration::from_secs(3);

/// A job's GPUs are restored side by side, and each leads to the same daemon.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

#[derive(Debug, thiserror::Error)]
pub enum MpsError {
    #[error(transparent)]
    Program(#[from] ProgramError),
    #[error("refusing it: {0}")]
    Untrusted(#[from] TrustError),
    #[error("the job's owner is not known on this node")]
    NoOwner,
    #[error("cannot use {}: {source}", .path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{CONTROL} failed ({status}): {}", text::one_line(.said.trim(), 300))]
    Failed { status: ExitStatus, said: String },
    #[error("{CONTROL} did not answer in time")]
    Silent,
    #[error("process {pid} of the MPS daemon in {} outlived SIGKILL and holds a GPU; check that GPU", .folder.display())]
    Survives { pid: u32, folder: PathBuf },
}

fn unusable(path: &Path) -> impl FnOnce(io::Error) -> MpsError {
    move |source| MpsError::Io { path: path.to_owned(), source }
}

/// A daemon's record has all that is needed to start the daemon, and to find and stop it with no configuration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Daemon {
    pub folder: PathBuf,
    program: PathBuf,
    uid: u32,
    gid: u32,
    pub gpus: Vec<GpuUuid>,
    /// The device and inode of the /dev/shm that the daemon is started with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shared_memory: Option<(u64, u64)>,
}

fn own_shared_memory() -> Option<(u64, u64)> {
    Path::new("/dev/shm").metadata().ok().map(|folder| (folder.dev(), folder.ino()))
}

pub fn find_program(settings: &Settings) -> Result<PathBuf, ProgramError> {
    let program = Program {
        name: CONTROL,
        setting: ("mps.program", settings.program.as_deref()),
        usual_places: ["/usr/bin", "/usr/local/bin"].map(|bin| Path::new(bin).join(CONTROL)).into(),
        variables: Vec::new(),
        admins: Vec::new(),
    };
    program.find()
}

impl Daemon {
    pub fn plan(
        job: &Job,
        gpus: Vec<GpuUuid>,
        settings: &Settings,
        deadline: Deadline,
    ) -> Result<Self, MpsError> {
        let program = find_program(settings)?;
        let look_up = || accounts::ids_of(job.uid, job.user.as_deref(), deadline);
        let (uid, gid) = job.uid.zip(job.gid).or_else(look_up).ok_or(MpsError::NoOwner)?;
        let folder = settings.folder.join(folder::name(job, uid, &gpus));
        Ok(Self { folder, program, uid, gid, gpus, shared_memory: own_shared_memory() })
    }

    /// Whether this daemon serves the clients that `planned` would, whatever its folder and program.
    pub fn can_replace(&self, planned: &Self) -> bool {
        (self.uid, self.gid, &self.gpus) == (planned.uid, planned.gid, &planned.gpus)
            && self.shares_memory_with_caller()
    }

    pub fn pipe_folder(&self) -> PathBuf {
        self.folder.join(folder::PIPE)
    }

    pub fn has_folder(&self) -> bool {
        self.folder.exists()
    }

    /// A client reaches its server through /dev/shm, so both must have the same one.
    pub fn shares_memory_with_caller(&self) -> bool {
        self.shared_memory.is_none() || self.shared_memory == own_shared_memory()
    }

    /// Starts the daemon, unless it is already running.
    pub fn start(&self, deadline: Deadline) -> Result<(), MpsError> {
        if self.has_folder() {
            if self.answers(deadline) || !processes(&self.folder, self.uid, deadline).is_empty() {
                return Ok(());
            }
            folder::remove(&self.folder, deadline);
        }
        let said = folder::create(&self.folder, self.uid)?;
        let mut command = self.command(&accounts::groups_of(self.uid, self.gid, deadline))?;
        let gpus: Vec<&str> = self.gpus.iter().map(GpuUuid::as_str).collect();
        command.arg("-d").env("CUDA_VISIBLE_DEVICES", gpus.join(","));
        command.env(LOG_VARIABLE, self.folder.join(folder::LOG)).stderr(said);

        let time = deadline.share(3, START_TIME);
        let status = self.run(command, "", time)?;
        if !status.success() {
            let said = files::read_text(&self.folder.join(folder::STDERR), 64 * 1024);
            return Err(MpsError::Failed { status, said: said.unwrap_or_default() });
        }
        wait::until(time / 2, || self.answers(deadline)).then_some(()).ok_or(MpsError::Silent)
    }

    pub fn answers(&self, deadline: Deadline) -> bool {
        self.tell("get_server_list\n", deadline.share(8, QUIT_TIME))
            .is_ok_and(|status| status.success())
    }

    /// Only root and the daemon's owner can see the daemon, so for anyone else this is `false`.
    pub fn is_dead(&self, deadline: Deadline) -> bool {
        let caller = nix::unistd::geteuid();
        (caller.is_root() || caller.as_raw() == self.uid)
            && processes(&self.folder, self.uid, deadline).is_empty()
            && !self.answers(deadline)
    }

    /// Asks the daemon to quit, ends its remaining processes, and removes its folder.
    pub fn stop(&self, deadline: Deadline) -> Result<(), MpsError> {
        let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        // The folder is made first and removed last.
        if !self.has_folder() {
            return Ok(());
        }
        let time = deadline.share(8, QUIT_TIME);
        if self.tell("quit\n", time).is_ok_and(|status| status.success()) {
            let quitting = processes(&self.folder, self.uid, deadline);
            wait::until(time, || !quitting.iter().any(Process::is_alive));
        }
        // The search runs twice, since the daemon may start a server while it is being ended.
        let mut survivors = Vec::new();
        for _ in 0..2 {
            let mut left = processes(&self.folder, self.uid, deadline);
            left.retain(|process| !survivors.contains(&process.pid));
            for survivor in process::end(&left, deadline) {
                // Any user can leave a process that waits for a file server for ever.
                if survivor.holds_gpu() {
                    let folder = self.folder.clone();
                    return Err(MpsError::Survives { pid: survivor.pid, folder });
                }
                survivors.push(survivor.pid);
            }
        }
        folder::remove(&self.folder, deadline);
        Ok(())
    }

    fn tell(&self, line: &str, time: Duration) -> Result<ExitStatus, MpsError> {
        self.run(self.command(&[])?, line, time)
    }

    fn command(&self, groups: &[u32]) -> Result<Command, MpsError> {
        trust::check_path(&self.program)?;
        let mut command = Command::new(&self.program);
        // The daemon looks for its server on the path.
        let mut path = self.program.parent().unwrap_or(Path::new("/")).as_os_str().to_owned();
        path.push(":/usr/bin:/bin");
        command.env_clear().env("PATH", path).env(PIPE_VARIABLE, self.pipe_folder());
        command.current_dir("/").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        sys::run_as(&mut command, self.uid, self.gid, groups);
        Ok(command)
    }

    fn run(
        &self,
        mut command: Command,
        line: &str,
        time: Duration,
    ) -> Result<ExitStatus, MpsError> {
        let _waiting = worker::waiting_for(CONTROL);
        let input = line.to_owned();
        // Even the spawn can be kept waiting: the user may stop the child before its exec.
        let ran = wait::within(time + time / 4, move || {
            let ended = Running::start(&mut command, &input)?.wait(Instant::now() + time)?;
            Ok(ended.map(|ended| ended.status))
        });
        if ran.is_none() {
            end_stopped_children(self.uid);
        }
        ran.transpose().map_err(unusable(&self.program))?.flatten().ok_or(MpsError::Silent)
    }
}

/// The daemon that uses this folder, and its servers.
fn processes(folder: &Path, uid: u32, deadline: Deadline) -> Vec<Process> {
    let log = folder.join(folder::LOG);
    let is_ours =
        move |process: &Process| process.variable(LOG_VARIABLE).is_some_and(|value| value == log);
    // Reading a process's environment waits for its memory, which a stalled mount can hold.
    let scan = move || Process::of_user(uid).filter(is_ours).collect();
    wait::within(deadline.share(8, QUIT_TIME), scan).unwrap_or_default()
}

/// Until its exec a child has copies of this process's descriptors, and so keeps the GPUs locked.
fn end_stopped_children(uid: u32) {
    let own_program = std::env::current_exe().ok();
    let is_child =
        |child: &Process| child.parent_pid == std::process::id() && child.program() == own_program;
    Process::of_user(uid).filter(is_child).for_each(|child| child.signal(Signal::KILL));
}
