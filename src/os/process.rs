//! Other processes, each held by its folder in /proc.
//!
//! An open folder stays with the process that it was opened for. So after that process has ended,
//! no read or signal can reach a new process with the same id.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process, pidfd_send_signal};

use super::wait;
use super::worker::Deadline;

const TIME_TO_TIDY_UP: Duration = Duration::from_secs(3);
const LARGEST_ENTRY: u64 = 16 * 1024 * 1024;

pub struct Process {
    pub pid: u32,
    /// The real uid, which a set-uid program does not change.
    pub uid: u32,
    /// The process's name for itself. The arguments may be secret, and are never shown.
    pub command: String,
    pub parent_pid: u32,
    folder: File,
}

impl Process {
    /// Returns `None` if the process has ended, or is in another PID namespace.
    pub fn open(pid: u32) -> Option<Self> {
        let folder = File::open(format!("/proc/{pid}")).ok()?;
        let mut process = Self { pid, uid: 0, command: String::new(), parent_pid: 0, folder };
        let status = process.read("status");
        process.uid = field(&status, "Uid")?.split_whitespace().next()?.parse().ok()?;
        process.command = field(&status, "Name")?;
        process.parent_pid = field(&status, "PPid")?.parse().ok()?;
        Some(process).filter(Self::is_alive)
    }

    pub fn of_user(uid: u32) -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter_map(Self::open).filter(move |process| process.uid == uid)
    }

    /// The processes above this one, the nearest first.
    pub fn ancestors() -> impl Iterator<Item = Self> {
        Self::with_ancestors(std::os::unix::process::parent_id())
    }

    /// The process with this id, then its parent, and so on.
    pub fn with_ancestors(pid: u32) -> impl Iterator<Item = Self> {
        std::iter::successors(Self::open(pid), |process| Self::open(process.parent_pid))
    }

    pub fn is_alive(&self) -> bool {
        let status = self.read("status");
        // A zombie's other threads may still run.
        is_running(&status)
            || field(&status, "Threads").is_some_and(|count| count != "1" && count != "0")
    }

    /// The clock ticks from the boot to the process's start. With the pid, they name one process.
    pub fn start_time(&self) -> Option<u64> {
        start_time_in(&self.read("stat"))
    }

    /// One line for each cgroup hierarchy, such as `5:devices:/slurm/uid_1000/job_7`.
    pub fn cgroups(&self) -> String {
        let texts = self.live_entries("cgroup").into_iter().flat_map(|entry| self.read(&entry));
        String::from_utf8_lossy(&Vec::from_iter(texts)).into_owned()
    }

    /// Whether the caller lacks the right to see the process's open files.
    pub fn hides_files(&self) -> bool {
        fs::read_dir(self.path("fd")).is_err()
    }

    pub fn program(&self) -> Option<PathBuf> {
        self.live_entries("exe").iter().find_map(|entry| fs::read_link(self.path(entry)).ok())
    }

    pub fn working_folder(&self) -> Option<PathBuf> {
        fs::read_link(self.path("cwd")).ok()
    }

    /// The first argument, which a daemon may have replaced with a title.
    pub fn title(&self) -> String {
        let arguments = self.read("cmdline");
        String::from_utf8_lossy(arguments.split(|byte| *byte == 0).next().unwrap_or_default())
            .into()
    }

    /// A variable of the environment that the process started with.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let environment = self.read("environ");
        let mut entries = environment.split(|byte| *byte == 0);
        let value =
            entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        value.map(|value| OsStr::from_bytes(value).to_owned())
    }

    /// Compares only the file's name, since a container may have the file in another folder.
    pub fn has_open(&self, file_name: &OsStr) -> bool {
        self.open_files().any(|file| file.file_name() == Some(file_name))
    }

    /// Whether the process has the device file of any NVIDIA GPU open.
    pub fn holds_gpu(&self) -> bool {
        let minor =
            |file: PathBuf| file.file_name()?.to_str()?.strip_prefix("nvidia")?.parse::<u32>().ok();
        self.open_files().any(|file| minor(file).is_some())
    }

    fn open_files(&self) -> impl Iterator<Item = PathBuf> {
        let folders = self.live_entries("fd").into_iter();
        let descriptors = folders.flat_map(|entry| fs::read_dir(self.path(&entry))).flatten();
        descriptors.flatten().filter_map(|descriptor| fs::read_link(descriptor.path()).ok())
    }

    /// Where to read `entry`. A process whose first thread has ended is a zombie, and then only its
    /// other threads show its files, its program and its cgroups.
    fn live_entries(&self, entry: &str) -> Vec<String> {
        if is_running(&self.read("status")) {
            return vec![entry.to_owned()];
        }
        let threads = fs::read_dir(self.path("task")).into_iter().flatten().flatten();
        threads.map(|thread| format!("task/{}/{entry}", thread.file_name().display())).collect()
    }

    pub fn signal(&self, signal: Signal) {
        // Before Linux 5.1 only the number will do, so look once more just before using it.
        if pidfd_send_signal(&self.folder, signal).is_err_and(|error| error != Errno::SRCH)
            && let Some(pid) = Pid::from_raw(self.pid.cast_signed()).filter(|_| self.is_alive())
        {
            let _ = kill_process(pid, signal);
        }
    }

    fn path(&self, entry: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{entry}", self.folder.as_raw_fd()).into()
    }

    fn read(&self, entry: &str) -> Vec<u8> {
        let mut bytes = Vec::new();
        let file = File::open(self.path(entry));
        let _ = file.and_then(|file| file.take(LARGEST_ENTRY).read_to_end(&mut bytes));
        bytes
    }
}

/// The present, on the clock of [`Process::start_time`], which nobody can set. It is the start of this
/// very process, and so a moment early.
pub fn own_start_time() -> Option<u64> {
    start_time_in(&fs::read("/proc/self/stat").ok()?)
}

fn start_time_in(stat: &[u8]) -> Option<u64> {
    // The name comes in brackets, and may itself have brackets and spaces.
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(19)?.parse().ok()
}

fn is_running(status: &[u8]) -> bool {
    field(status, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

/// The kernel escapes a newline in a process's name, so no line here can be forged.
fn field(status: &[u8], name: &str) -> Option<String> {
    let mut lines = status.split(|byte| *byte == b'\n');
    let value = lines.find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":\t"))?;
    Some(String::from_utf8_lossy(value).into_owned())
}

/// Sends SIGTERM, then SIGKILL. Returns the processes that outlive both.
pub fn end<'p>(
    processes: impl IntoIterator<Item = &'p Process>,
    deadline: Deadline,
) -> Vec<&'p Process> {
    let mut left = Vec::from_iter(processes);
    // A killed process can take many seconds to give back its pinned memory.
    for (signal, parts, most) in
        [(Signal::TERM, 5, TIME_TO_TIDY_UP), (Signal::KILL, 2, Duration::MAX)]
    {
        left.iter().for_each(|process| process.signal(signal));
        wait::until(deadline.share(parts, most), || {
            left.retain(|process| process.is_alive());
            left.is_empty()
        });
    }
    left
}
