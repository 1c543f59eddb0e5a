//! Waits that end well before the deadline, for things whose slowness must not be a node's fault.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(10);

static HAS_LEFT_THREAD_BEHIND: AtomicBool = AtomicBool::new(false);

/// Runs `work` on a thread, which is left behind if it takes longer than `time`. This process can
/// then start no worker, so call this function within a worker, or after the last one.
pub fn within<T: Send + 'static>(
    time: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, answer) = mpsc::channel();
    let thread = thread::Builder::new().spawn(move || drop(sender.send(work()))).ok()?;
    let answer = answer.recv_timeout(time).ok();
    match answer {
        Some(_) => drop(thread.join()),
        None => HAS_LEFT_THREAD_BEHIND.store(true, Ordering::SeqCst),
    }
    answer
}

pub(super) fn has_left_thread_behind() -> bool {
    HAS_LEFT_THREAD_BEHIND.load(Ordering::SeqCst)
}

/// Whether `condition` came true in `time`.
pub fn until(time: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() >= time {
            return false;
        }
        thread::sleep(PAUSE);
    }
    true
}
