//! Notices that a long read has come to a halt, as on a file server that has stopped answering.
//!
//! A read of a year's entries can have no deadline, and any of its system calls may be the one that
//! hangs. So a second thread watches whether the process still does anything at all.

use std::io;
use std::os::fd::AsFd;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

const LOOKS: u32 = 4;
/// The watching thread itself takes far less processor time than this for one look.
const LEAST_WORK_MICROSECONDS: i64 = 5_000;

/// Runs `work`, which must start no worker. If `work` stands still for `time`, the process exits with
/// the status that `give_up` returns.
pub fn watch<T>(time: Duration, give_up: impl Fn() -> u8 + Send, work: impl FnOnce() -> T) -> T {
    let (is_running, ended) = mpsc::channel::<()>();
    let look_until_ended = move || {
        let (mut earlier, mut still_looks) = (Activity::so_far(), 0);
        while ended.recv_timeout(time / LOOKS) == Err(RecvTimeoutError::Timeout) {
            let now = Activity::so_far();
            let is_still = now.zip(earlier).is_some_and(|(now, earlier)| now.is_as(earlier));
            still_looks = if is_still && !is_output_held_up() { still_looks + 1 } else { 0 };
            if still_looks == LOOKS {
                std::process::exit(give_up().into());
            }
            earlier = now;
        }
    };
    thread::scope(|scope| {
        // A user at their limit of processes still gets an answer, only unwatched.
        let _ = thread::Builder::new().spawn_scoped(scope, look_until_ended);
        let _is_running = is_running;
        work()
    })
}

#[derive(Clone, Copy)]
struct Activity {
    /// How often the other threads have begun to wait. A slow server that answers makes this rise.
    waits: i64,
    processor_microseconds: i64,
}

impl Activity {
    fn so_far() -> Option<Self> {
        let all = getrusage(UsageWho::RUSAGE_SELF).ok()?;
        let own = getrusage(UsageWho::RUSAGE_THREAD).ok()?;
        Some(Self {
            waits: all.voluntary_context_switches() - own.voluntary_context_switches(),
            processor_microseconds: (all.user_time() + all.system_time()).num_microseconds(),
        })
    }

    fn is_as(self, earlier: Self) -> bool {
        let work = self.processor_microseconds - earlier.processor_microseconds;
        self.waits == earlier.waits && work < LEAST_WORK_MICROSECONDS
    }
}

/// A person may leave a pager open for hours.
fn is_output_held_up() -> bool {
    let (out, err) = (io::stdout(), io::stderr());
    let mut streams = [out.as_fd(), err.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLOUT));
    poll(&mut streams, PollTimeout::ZERO) != Ok(2)
}
