//! Does the same thing to several GPUs, side by side as soon as one is slow.
//!
//! A GPU that has been idle takes seconds to wake, and one that hangs must not hold up the others.
//! But with a driver that answers at once, a thread for each would cost more than the work.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError, mpsc};
use std::thread::{self, Builder, Scope};
use std::time::{Duration, Instant};

/// How long items may wait for their turn before each gets a thread.
const LONGEST_WAIT: Duration = Duration::from_millis(5);

/// Once the driver has proved slow, later items get their threads without that wait.
static IS_SLOW: AtomicBool = AtomicBool::new(false);

pub fn map<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let (sender, results) = mpsc::channel();
    let send = |(place, item)| drop(sender.send((place, work(item))));
    thread::scope(|scope| start(scope, items.into_iter().enumerate().collect(), send));
    let mut results: Vec<(usize, R)> = results.try_iter().collect();
    results.sort_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Like [`map`], but starts no thread while the driver is quick. Use it only after a [`map`] has
/// tried the same GPUs, and only where one GPU that hangs fails the whole run anyway.
pub fn map_if_slow<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let (mut items, start) = (items.into_iter(), Instant::now());
    let is_quick = || !IS_SLOW.load(Ordering::Relaxed) && start.elapsed() < LONGEST_WAIT;
    let while_quick = std::iter::from_fn(|| is_quick().then(|| items.next())?);
    let mut results = Vec::from_iter(while_quick.map(&work));
    results.extend(map(items, work));
    results
}

/// Returns once work has begun on every item. A single item is done there and then.
pub fn start<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    items: Vec<T>,
    work: impl Fn(T) + Send + Sync + 'scope,
) {
    if items.len() < 2 {
        return items.into_iter().for_each(work);
    }
    let shared = Arc::new((Mutex::new(items.into_iter()), Condvar::new(), work));
    let own = shared.clone();
    let drain = move || {
        let (queue, emptied, work) = &*own;
        let next = || {
            let mut queue = queue.lock().unwrap_or_else(PoisonError::into_inner);
            if queue.len() == 1 {
                emptied.notify_one();
            }
            queue.next()
        };
        std::iter::from_fn(next).for_each(work);
    };
    let add_thread = || {
        // A job's memory limit may leave no room for a stack.
        if Builder::new().spawn_scoped(scope, drain.clone()).is_err() {
            drain();
        }
    };

    add_thread();
    let (queue, emptied, _) = &*shared;
    let queue = queue.lock().unwrap_or_else(PoisonError::into_inner);
    let wait = if IS_SLOW.load(Ordering::Relaxed) { Duration::ZERO } else { LONGEST_WAIT };
    let waited = emptied.wait_timeout_while(queue, wait, |queue| queue.len() > 0);
    let left = waited.unwrap_or_else(PoisonError::into_inner).0.len();
    IS_SLOW.fetch_or(left > 0, Ordering::Relaxed);
    (0..left).for_each(|_| add_thread());
}
