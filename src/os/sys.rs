//! The system calls that need `unsafe`: child processes, signals and descriptors.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use nix::libc;
use nix::sys::prctl;
use nix::sys::resource::setrlimit;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{self, ForkResult, Gid, Pid, Uid};
use rustix::fs::{Mode, OFlags, open};

use super::limits::Limit;
use super::wait;

/// Time for a run that has reached its deadline to say so.
const GRACE_SECONDS: u64 = 2;

static LAST_RESORT_STATUS: AtomicI32 = AtomicI32::new(0);

/// The last resort for waits outside the worker, such as on a full pipe: if this process is still
/// running soon after `time`, it exits with `status`. A later call replaces an earlier one.
pub fn exit_after(time: Duration, status: u8) {
    extern "C" fn exit(_: libc::c_int) {
        // SAFETY: _exit may be called from a signal handler.
        unsafe { libc::_exit(LAST_RESORT_STATUS.load(Ordering::SeqCst)) }
    }
    // The model test runs many hooks in one process, which other tests share.
    if cfg!(test) {
        return;
    }
    LAST_RESORT_STATUS.store(status.into(), Ordering::SeqCst);
    // SAFETY: the handler only loads an atomic and exits.
    let _ = unsafe { signal(Signal::SIGALRM, SigHandler::Handler(exit)) };
    unistd::alarm::set((time.as_secs() + GRACE_SECONDS) as u32);
}

/// A closed pipe, and a job's limits and notifications, must give errors and not end a run.
pub fn ignore_signals() {
    use Signal::{SIGPIPE, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};
    for each in [SIGPIPE, SIGXFSZ, SIGXCPU, SIGUSR1, SIGUSR2] {
        // SAFETY: this installs no handler.
        let _ = unsafe { signal(each, SigHandler::SigIgn) };
    }
}

/// Has the command join the cgroups whose `cgroup.procs` these are, and take these limits.
pub fn confine(command: &mut Command, cgroups: Vec<File>, limits: Vec<Limit>) {
    let enter = move || {
        for cgroup in &cgroups {
            unistd::write(cgroup, b"0")?;
        }
        // A scheduler shields its own processes from the OOM killer, and a hook inherits that.
        if let Ok(score) = open(c"/proc/self/oom_score_adj", OFlags::WRONLY, Mode::empty()) {
            let _ = unistd::write(score, b"0");
        }
        Ok(limits.iter().try_for_each(|&(resource, soft, hard)| setrlimit(resource, soft, hard))?)
    };
    // SAFETY: between fork and exec the closure only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(enter) };
}

/// Has the command run as this user for good, in a session of its own.
pub fn run_as(command: &mut Command, uid: u32, gid: u32, groups: &[u32]) {
    let groups: Vec<Gid> = groups.iter().copied().map(Gid::from_raw).collect();
    let become_user = move || {
        unistd::setsid()?;
        // Without root, skip the groups. setuid then fails for any other uid.
        if unistd::geteuid().is_root() {
            unistd::setgroups(&groups)?;
            unistd::setgid(Gid::from_raw(gid))?;
        }
        Ok(unistd::setuid(Uid::from_raw(uid))?)
    };
    // SAFETY: between fork and exec the closure only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(become_user) };
}

/// Has the command killed if the thread that starts it ends first.
pub fn end_with_parent(command: &mut Command) {
    // SAFETY: between fork and exec the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
}

/// Runs `child` in a new process that has an empty environment, /dev/null for its standard
/// streams, and no other descriptors than `keep`. The child leads its own process group, and
/// is killed if this process ends first.
///
/// A thread that [`wait::within`] has left behind may hold a lock that the child would need, so
/// after that this function fails. Every other thread is scoped, and starts no process in this way.
pub fn spawn_isolated(keep: RawFd, child: impl FnOnce(io::Result<()>)) -> io::Result<Pid> {
    if wait::has_left_thread_behind() {
        return Err(io::Error::other(
            "an earlier step of this run is still waiting for the system",
        ));
    }
    let parent = unistd::getpid();
    // SAFETY: this process has one thread, so the child's copy of it is whole.
    match unsafe { unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            // A panic must not unwind into the parent's code.
            let run = std::panic::AssertUnwindSafe(|| child(isolate(parent, keep)));
            let status = i32::from(std::panic::catch_unwind(run).is_err());
            // SAFETY: _exit is always sound. It skips the driver's exit handlers, which could hang.
            unsafe { libc::_exit(status) }
        }
    }
}

/// Runs `work` in a process that nobody waits for, and that is killed after `time`. It is in a session
/// of its own, and has none of this process's descriptors, by the time that this function returns.
pub fn detach(time: Duration, work: impl FnOnce()) -> io::Result<()> {
    // The model test shares its process with other tests' threads, so it must not fork.
    if cfg!(test) {
        work();
        return Ok(());
    }
    let middle = spawn_isolated(-1, |isolated| {
        // SAFETY: the process that `spawn_isolated` makes has one thread.
        if isolated.is_ok() && matches!(unsafe { fork_into_session() }, Ok(true)) {
            // Only a signal's default action ends a wait for a file server.
            // SAFETY: this installs no handler.
            let _ = unsafe { signal(Signal::SIGALRM, SigHandler::SigDfl) };
            unistd::alarm::set(time.as_secs() as u32);
            let _ = std::env::set_current_dir("/");
            work();
        }
    })?;
    Ok(nix::sys::wait::waitpid(middle, None).map(drop)?)
}

/// Returns `true` in the new process. The old one returns once the new one has left its session.
///
/// # Safety
///
/// The process must have one thread.
unsafe fn fork_into_session() -> io::Result<bool> {
    let (mut reader, writer) = io::pipe()?;
    // SAFETY: the caller has one thread, so the child's copy of it is whole.
    if unsafe { unistd::fork() }?.is_child() {
        return Ok(unistd::setsid().is_ok());
    }
    drop(writer);
    io::copy(&mut reader, &mut io::sink()).map(|_| false)
}

fn isolate(parent: Pid, keep: RawFd) -> io::Result<()> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    if unistd::getppid() != parent {
        return Err(io::Error::other("the parent has already ended"));
    }
    unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
    // SAFETY: there is one thread, and Rust keeps no pointer into the environment.
    unsafe { libc::clearenv() };
    // A heap for each thread takes 64 MB of address space, and a job's memory limit may bind its hook.
    // SAFETY: mallopt only sets a number, while there is one thread.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };

    let null = File::options().read(true).write(true).open("/dev/null")?;
    unistd::dup2_stdin(&null)?;
    unistd::dup2_stdout(&null)?;
    unistd::dup2_stderr(&null)?;
    drop(null);

    // SAFETY: there is one thread, and it never returns to the code that owns these descriptors.
    unsafe { close_fds::close_open_fds(io::stderr().as_raw_fd() + 1, &[keep]) };
    Ok(())
}
