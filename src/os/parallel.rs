//! Does the same thing to several GPUs, side by side as soon as one is slow.
//!
//! A GPU that has been idle takes seconds to wake, and one that hangs must not hold up the others.
//! But with a driver that answers at once, a thread for each would cost more than the work.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Builder, Scope};
use std::time::{Duration, Instant};

/// How long items may wait for their turn before each gets a thread.
const LONGEST_WAIT: Duration = Duration::from_millis(5);

/// Work on another thread during this time would slow the loading of the driver's library.
const TIME_TO_LOAD_DRIVER: Duration = Duration::from_millis(3);

/// Once the driver has proved slow, later items get their threads without that wait.
static IS_SLOW: AtomicBool = AtomicBool::new(false);

/// The model test is many runs in one process, and one pause must not give them all threads.
#[cfg(test)]
pub fn forget_slowness() {
    IS_SLOW.store(false, Ordering::Relaxed);
}

pub fn map<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let items = in_slots(items);
    let results = Vec::from_iter(items.iter().map(|_| Mutex::new(None)));
    for_each_place(items.len(), &|place| {
        let item = lock(&items[place]).take();
        *lock(&results[place]) = item.map(&work);
    });
    results.iter().filter_map(|result| lock(result).take()).collect()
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
    let items = in_slots(items);
    let count = items.len();
    let work_on = move |place: usize| {
        let item = lock(&items[place]).take();
        item.into_iter().for_each(&work);
    };
    let queue = Queue::new(count, Arc::new(work_on));
    if count < 2 {
        return queue.drain();
    }
    queue.add_thread(scope);
    queue.add_threads_if_slow(scope);
}

/// Runs `work`, which starts the driver. Only if that lasts, a thread runs `meanwhile` beside it.
pub fn beside_slow_start(work: impl FnOnce(), meanwhile: &(dyn Fn() + Sync)) {
    let (is_working, has_ended) = mpsc::channel::<()>();
    let after_loading = move || {
        if has_ended.recv_timeout(TIME_TO_LOAD_DRIVER) == Err(RecvTimeoutError::Timeout) {
            meanwhile();
        }
    };
    thread::scope(|scope| {
        let _is_working = is_working;
        // If there is no thread to be had, `meanwhile` is left out as it is after a quick start.
        let _ = Builder::new().spawn_scoped(scope, after_loading);
        work();
    });
}

/// The threads know an item only by its place, so that the binary has their code just once.
fn in_slots<T>(items: impl IntoIterator<Item = T>) -> Vec<Mutex<Option<T>>> {
    items.into_iter().map(|item| Mutex::new(Some(item))).collect()
}

/// The caller works through the places itself, and one thread watches in case the work is slow.
fn for_each_place(count: usize, work: &(dyn Fn(usize) + Sync)) {
    let queue = Queue::new(count, Arc::new(work));
    thread::scope(|scope| {
        if count > 1 {
            // Without a thread to watch, the places are only done one after another.
            let _ = Builder::new().spawn_scoped(scope, || queue.add_threads_if_slow(scope));
        }
        queue.drain();
    });
}

/// The places on which work has not begun.
struct Queue<'a> {
    places: Mutex<Range<usize>>,
    emptied: Condvar,
    work: Arc<dyn Fn(usize) + Send + Sync + 'a>,
}

impl<'a> Queue<'a> {
    fn new(count: usize, work: Arc<dyn Fn(usize) + Send + Sync + 'a>) -> Arc<Self> {
        Arc::new(Self { places: Mutex::new(0..count), emptied: Condvar::new(), work })
    }

    fn drain(&self) {
        let next = || {
            let mut places = lock(&self.places);
            if places.len() == 1 {
                self.emptied.notify_one();
            }
            places.next()
        };
        std::iter::from_fn(next).for_each(&*self.work);
    }

    fn add_thread<'scope>(self: &Arc<Self>, scope: &'scope Scope<'scope, '_>)
    where
        'a: 'scope,
    {
        let own = self.clone();
        // A job's memory limit may leave no room for a stack.
        if Builder::new().spawn_scoped(scope, move || own.drain()).is_err() {
            self.drain();
        }
    }

    fn add_threads_if_slow<'scope>(self: &Arc<Self>, scope: &'scope Scope<'scope, '_>)
    where
        'a: 'scope,
    {
        let wait = if IS_SLOW.load(Ordering::Relaxed) { Duration::ZERO } else { LONGEST_WAIT };
        let has_more = |places: &mut Range<usize>| places.start < places.end;
        let waited = self.emptied.wait_timeout_while(lock(&self.places), wait, has_more);
        let left = waited.unwrap_or_else(PoisonError::into_inner).0.len();
        IS_SLOW.fetch_or(left > 0, Ordering::Relaxed);
        (0..left).for_each(|_| self.add_thread(scope));
    }
}

/// Takes a lock, even if another thread has panicked while it held the lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
