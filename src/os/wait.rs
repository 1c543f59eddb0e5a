//! Waits that end well before the deadline, for things whose slowness must not be a node's fault.

use std::any::Any;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(10);

/// Runs `work` on a thread, which is left behind if it takes longer than `time`.
pub fn within<T: Send + 'static>(
    time: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let answer = boxed_within(time, Box::new(move || Box::new(work())))?;
    answer.downcast().ok().map(|answer| *answer)
}

type Answer = Box<dyn Any + Send>;

/// With the types erased, the binary has the code of the thread and the channel just once.
fn boxed_within(time: Duration, work: Box<dyn FnOnce() -> Answer + Send>) -> Option<Answer> {
    let (sender, answer) = mpsc::channel();
    thread::Builder::new().spawn(move || drop(sender.send(work()))).ok()?;
    answer.recv_timeout(time).ok()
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
