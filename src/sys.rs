//! The only `unsafe` code in gpumode: making a child process, and isolating it.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, RawFd};

use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{self, ForkResult, Pid};

/// Runs `child` in a new process that has an empty environment, /dev/null for its standard
/// streams, and no other descriptor than `keep`. It is killed if this process ends first.
///
/// Threads are only ever started inside such a child, which never calls this again.
pub fn spawn_isolated(keep: RawFd, child: impl FnOnce(io::Result<()>)) -> io::Result<Pid> {
    let parent = unistd::getpid();
    // SAFETY: this process has one thread, so the child's copy of it is whole.
    match unsafe { unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            // A panic must not unwind into the parent's code.
            let run = std::panic::AssertUnwindSafe(|| child(isolate(parent, keep)));
            let status = i32::from(std::panic::catch_unwind(run).is_err());
            // SAFETY: always sound. It skips the driver's exit handlers, which could hang.
            unsafe { libc::_exit(status) }
        }
    }
}

fn isolate(parent: Pid, keep: RawFd) -> io::Result<()> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    if unistd::getppid() != parent {
        return Err(io::Error::other("the parent has already ended"));
    }
    // SAFETY: there is one thread, and Rust keeps no pointer into the environment.
    unsafe { libc::clearenv() };

    let null = File::options().read(true).write(true).open("/dev/null")?;
    unistd::dup2_stdin(&null)?;
    unistd::dup2_stdout(&null)?;
    unistd::dup2_stderr(&null)?;
    drop(null);

    let open: Vec<RawFd> = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for descriptor in open {
        if descriptor > io::stderr().as_raw_fd() && descriptor != keep {
            // SAFETY: the child never returns to the code that owns these descriptors.
            unsafe { libc::close(descriptor) };
        }
    }
    Ok(())
}
