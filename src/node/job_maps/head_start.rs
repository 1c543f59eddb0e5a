//! Writes the job maps in the worker, while the driver is still busy with the cards.
//!
//! This only saves time. Whatever is not reported as written, the parent writes afterwards.

use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::gpu::GpuUuid;
use crate::os::parallel::lock;

const TIME_TO_FINISH: Duration = Duration::from_millis(500);

/// The queue of cards whose files are to be written. It exists only within [`Self::during`].
#[derive(Default)]
pub struct HeadStart(Mutex<Option<Queue>>);

struct Queue {
    cards: mpsc::Sender<Vec<GpuUuid>>,
    /// How many cards have been queued in all.
    count: usize,
    /// It gets its thread with the first cards, since an earlier thread delays the driver's start.
    writer: Option<Box<dyn FnOnce() + Send>>,
}

impl HeadStart {
    /// Starts on the files of these cards, whose holders have just changed on the spool.
    pub fn begin(&self, cards: impl IntoIterator<Item = GpuUuid>) {
        if let Some(queue) = &mut *lock(&self.0) {
            let cards = Vec::from_iter(cards);
            queue.count += cards.len();
            let _ = queue.cards.send(cards);
            let _ = queue.writer.take().map(|writer| thread::Builder::new().spawn(writer));
        }
    }

    /// Runs `work`, and meanwhile calls `write` on the queued cards. Returns those cards, unless a
    /// write has failed. The thread that writes can be left behind, since a folder may stall.
    pub(super) fn during(
        &self,
        work: impl FnOnce(),
        write: impl Fn(Vec<GpuUuid>) -> bool + Send + 'static,
    ) -> Option<Vec<GpuUuid>> {
        let ((cards, queued), (report, written)) = (mpsc::channel(), mpsc::channel());
        let writer = move || {
            while let Ok(first) = queued.recv() {
                let cards = Vec::from_iter([first].into_iter().chain(queued.try_iter()).flatten());
                if !write(cards.clone()) || report.send(cards).is_err() {
                    return;
                }
            }
        };
        *lock(&self.0) = Some(Queue { cards, count: 0, writer: Some(Box::new(writer)) });
        work();

        let count = lock(&self.0).take()?.count;
        let (mut done, give_up) = (Vec::new(), Instant::now() + TIME_TO_FINISH);
        while done.len() < count {
            let time_left = give_up.saturating_duration_since(Instant::now());
            done.extend(written.recv_timeout(time_left).ok()?);
        }
        Some(done).filter(|cards| !cards.is_empty())
    }
}
