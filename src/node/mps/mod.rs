//! One job's `nvidia-cuda-mps-control`, run as NVIDIA's guide describes for a single user.
//!
//! The daemon and everything in its folders belong to the user. So nothing there is ever read or
//! believed, not even its pid file. Nor does root talk to the daemon: the user could take over the
//! program that did the talking, and would then have a process outside the job.

pub mod folder;
mod installation;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

pub use installation::{CONTROL, Installation, Unusable};

use crate::config::Config;
use crate::gpu::GpuUuid;
use crate::job::Job;
use crate::os::confinement::Confinement;
use crate::os::process::{self, Process};
use crate::os::program::Running;
use crate::os::trust::{self, TrustError};
use crate::os::worker::{self, Deadline};
use crate::os::{accounts, files, sys, text, wait};

pub const PIPE_VARIABLE: &str = "CUDA_MPS_PIPE_DIRECTORY";
/// CUDA looks here when the pipe's variable is not set.
pub const DEFAULT_PIPE_FOLDER: &str = "/tmp/nvidia-mps";
/// Only the daemon and its servers are given this variable, so it tells them from every other process.
const LOG_VARIABLE: &str = "CUDA_MPS_LOG_DIRECTORY";
const START_TIME: Duration = Duration::from_secs(10);
const SHORT_WAIT: Duration = Duration::from_secs(3);

/// The folders of the daemons that this run has stopped. A job's GPUs are restored side by side, and
/// each leads to the same daemon.
static STOPPED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

#[derive(Debug, thiserror::Error)]
pub enum MpsError {
    #[error("{0}; an administrator must {remedy}", remedy = .0.remedy())]
    Unusable(#[from] Unusable),
    #[error("refusing it: {0}")]
    Untrusted(#[from] TrustError),
    #[error("the job's owner is not known on this node")]
    NoOwner,
    #[error("cannot use {}: {source}", .path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("cannot join the job's cgroups: {0}")]
    Cgroups(io::Error),
    #[error("{CONTROL} left no daemon running")]
    Vanished,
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

/// A daemon's record has all that is needed to find and stop the daemon with no configuration.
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
    /// A cgroup that was made for the daemon, within the job's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cgroup: Option<PathBuf>,
}

/// The daemon that a job is to have.
pub struct Plan {
    pub daemon: Daemon,
    /// The server's path and the job's confinement, unless the daemon is already running.
    launch: Option<(PathBuf, Confinement)>,
}

fn own_shared_memory() -> Option<(u64, u64)> {
    Path::new("/dev/shm").metadata().ok().map(|folder| (folder.dev(), folder.ino()))
}

impl Plan {
    pub fn new(
        job: &Job,
        gpus: Vec<GpuUuid>,
        confinement: Confinement,
        config: &Config,
        deadline: Deadline,
    ) -> Result<Self, MpsError> {
        let Installation { control, server } = Installation::find(config)?;
        let look_up = || accounts::ids_of(job.uid, job.user.as_deref(), deadline);
        let (uid, gid) = job.uid.zip(job.gid).or_else(look_up).ok_or(MpsError::NoOwner)?;
        let daemon = Daemon {
            folder: folder::new_in(&config.mps.folder),
            program: control,
            uid,
            gid,
            gpus,
            shared_memory: own_shared_memory(),
            cgroup: confinement.new_cgroup.clone(),
        };
        Ok(Self { daemon, launch: Some((server, confinement)) })
    }

    /// Keeps a daemon that is running for this job's owner and GPUs.
    pub fn keep(daemon: Daemon, job: &Job, gpus: &[GpuUuid], deadline: Deadline) -> Option<Self> {
        let serves_job = job.uid == Some(daemon.uid)
            && daemon.gpus == gpus
            && daemon.shares_memory_with_caller()
            && daemon.has_folder()
            && !daemon.is_dead(deadline);
        serves_job.then_some(Self { daemon, launch: None })
    }

    /// Starts the daemon, unless that has been done.
    pub fn start(&self, deadline: Deadline) -> Result<(), MpsError> {
        let daemon = &self.daemon;
        let Some((server, confinement)) = self.launch.as_ref().filter(|_| !daemon.has_folder())
        else {
            return Ok(());
        };
        let said = folder::create(&daemon.folder, daemon.uid)?;
        let mut command = daemon.command()?;
        let mut path = server.parent().unwrap_or(server).as_os_str().to_owned();
        path.push(":/usr/bin:/bin");
        let gpus: Vec<&str> = daemon.gpus.iter().map(GpuUuid::as_str).collect();
        command.arg("-d").env("PATH", path).env("CUDA_VISIBLE_DEVICES", gpus.join(","));
        command.env(LOG_VARIABLE, daemon.folder.join(folder::LOG)).stderr(said);

        confinement.impose_on(&mut command).map_err(MpsError::Cgroups)?;
        let mut groups = accounts::groups_of(daemon.uid, daemon.gid, deadline);
        groups.extend(confinement.group);
        sys::run_as(&mut command, daemon.uid, daemon.gid, &groups);

        // The program ends once the daemon listens.
        let status = daemon.run(command, "", deadline.share(3, START_TIME))?;
        if !status.success() {
            let said = files::read_text(&daemon.folder.join(folder::STDERR), 64 * 1024);
            return Err(MpsError::Failed { status, said: said.unwrap_or_default() });
        }
        if daemon.is_dead(deadline) { Err(MpsError::Vanished) } else { Ok(()) }
    }
}

impl Daemon {
    pub fn pipe_folder(&self) -> PathBuf {
        self.folder.join(folder::PIPE)
    }

    pub fn has_folder(&self) -> bool {
        folder::exists(&self.folder)
    }

    /// A client reaches its server through /dev/shm, so both must have the same one.
    pub fn shares_memory_with_caller(&self) -> bool {
        self.shared_memory.is_none() || self.shared_memory == own_shared_memory()
    }

    /// This is for the job's own tasks to ask, since it runs the program as the caller.
    pub fn answers(&self, deadline: Deadline) -> bool {
        let ask = |command| self.run(command, "get_server_list\n", deadline.share(8, SHORT_WAIT));
        self.command().and_then(ask).is_ok_and(|status| status.success())
    }

    /// Only root and the daemon's owner can see the daemon, so for anyone else this is `false`.
    pub fn is_dead(&self, deadline: Deadline) -> bool {
        let caller = nix::unistd::geteuid();
        (caller.is_root() || caller.as_raw() == self.uid)
            && !is_running(&self.folder, self.uid, deadline)
    }

    /// Ends the daemon and its servers, if the scheduler has not, and removes what was made for them.
    pub fn stop(&self, deadline: Deadline) -> Result<(), MpsError> {
        let mut stopped = STOPPED.lock().unwrap_or_else(PoisonError::into_inner);
        if stopped.contains(&self.folder) {
            return Ok(());
        }
        // The search runs twice, since the daemon may start a server while it is being ended.
        let mut survivors = Vec::new();
        for _ in 0..2 {
            let mut left = processes(&self.folder, self.uid, deadline).unwrap_or_default();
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
        if let Some(cgroup) = &self.cgroup {
            // The scheduler may have killed processes there that are still on their way out.
            let is_gone = || files::if_present(fs::remove_dir(cgroup)).is_ok();
            wait::until(deadline.share(8, SHORT_WAIT), is_gone);
        }
        folder::remove(&self.folder, deadline);
        stopped.push(self.folder.clone());
        Ok(())
    }

    fn command(&self) -> Result<Command, MpsError> {
        trust::check_path(&self.program)?;
        let mut command = Command::new(&self.program);
        command.env_clear().env("PATH", "/usr/bin:/bin").env(PIPE_VARIABLE, self.pipe_folder());
        command.current_dir("/").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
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

fn is_running(folder: &Path, uid: u32, deadline: Deadline) -> bool {
    processes(folder, uid, deadline).is_none_or(|found| !found.is_empty())
}

/// The daemon that uses this folder, and its servers. Gives `None` if the search takes too long.
fn processes(folder: &Path, uid: u32, deadline: Deadline) -> Option<Vec<Process>> {
    let log = folder.join(folder::LOG);
    let is_ours =
        move |process: &Process| process.variable(LOG_VARIABLE).is_some_and(|value| value == log);
    // Reading a process's environment waits for its memory, which a stalled mount can hold.
    let scan = move || Process::of_user(uid).filter(is_ours).collect();
    wait::within(deadline.share(8, SHORT_WAIT), scan)
}

/// Until its exec a child has copies of this process's descriptors, and so keeps the GPUs locked.
fn end_stopped_children(uid: u32) {
    let own_program = std::env::current_exe().ok();
    let is_child =
        |child: &Process| child.parent_pid == std::process::id() && child.program() == own_program;
    Process::of_user(uid).filter(is_child).for_each(|child| child.signal(Signal::KILL));
}
