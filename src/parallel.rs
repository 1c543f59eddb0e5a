//! Does the same slow thing to several GPUs at once.

use std::panic::resume_unwind;
use std::thread::{self, Builder};

/// Like `map`, with a thread for each item. A GPU that has been idle takes seconds to wake, and
/// eight in a row would use up the deadline.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    if let [only] = items {
        return vec![work(only)];
    }
    let work = &work;
    thread::scope(|scope| {
        let spawn = |item| Builder::new().spawn_scoped(scope, move || work(item));
        let threads: Vec<_> = items.iter().map(spawn).collect();
        let results = threads.into_iter().zip(items).map(|(thread, item)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
            // A job's memory limit may leave no room for a stack.
            Err(_) => work(item),
        });
        results.collect()
    })
}
