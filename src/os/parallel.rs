//! Does the same thing to several GPUs side by side, with a thread for each.
//!
//! A GPU that has been idle takes seconds to wake, and one that hangs must not hold up the others.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Builder, Scope};

#[cfg(test)]
thread_local! {
    /// The model test sets this switch, because its seeds must repeat.
    pub static IS_IN_ORDER: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Returns the results in the order of the items.
pub fn map<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let items = Vec::from_iter(items);
    let mut results = Vec::from_iter(items.iter().map(|_| None));
    let pairs = Vec::from_iter(items.into_iter().zip(&mut results));
    thread::scope(|scope| start(scope, pairs, |(item, result)| *result = Some(work(item))));
    results.into_iter().flatten().collect()
}

/// Like [`map`], for thousands of files. A file server answers a few threads sooner than one.
pub fn map_many<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    const THREADS: usize = 8;
    let chunks = items.chunks(items.len().div_ceil(THREADS).max(1));
    map(chunks, |chunk| Vec::from_iter(chunk.iter().map(&work))).into_iter().flatten().collect()
}

/// Returns once work has begun on every item. A single item is done there and then.
pub fn start<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    items: Vec<T>,
    work: impl Fn(T) + Send + Sync + 'scope,
) {
    #[cfg(test)]
    if IS_IN_ORDER.get() {
        return items.into_iter().for_each(work);
    }
    let count = items.len();
    let items = Mutex::new(items.into_iter());
    let work_on_next = Arc::new(move || {
        let item = lock(&items).next();
        item.into_iter().for_each(&work);
    });
    for _ in 0..count {
        let on_thread = work_on_next.clone();
        // A job's memory limit may leave no room for a stack.
        if count == 1 || Builder::new().spawn_scoped(scope, move || on_thread()).is_err() {
            work_on_next();
        }
    }
}

/// Takes a lock, even if another thread has panicked while it held the lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
