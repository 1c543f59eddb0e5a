//! Writes the job maps in the worker, while the driver is still busy with the cards.
//!
//! This only saves time. Whatever is not reported as written, the parent writes afterwards.

use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use crate::gpu::GpuUuid;
use crate::os::parallel::lock;

const TIME_TO_FINISH: Duration = Duration::from_millis(500);

/// The queue of cards whose files are to be written. It exists only within [`Self::during`].
#[derive(Default)]
pub struct HeadStart(Mutex<Option<mpsc::Sender<Vec<GpuUuid>>>>);

impl HeadStart {
    /// Starts on the files of these cards, whose holders have just changed on the spool.
    pub fn begin(&self, cards: impl IntoIterator<Item = GpuUuid>) {
        if let Some(queue) = &*lock(&self.0) {
            let _ = queue.send(cards.into_iter().collect());
        }
    }

    /// Runs `work`, and meanwhile calls `write` on the queued cards. Returns those cards, unless a
    /// write has failed. The thread that writes can be left behind, since a folder may stall.
    pub(super) fn during(
        &self,
        work: impl FnOnce(),
        write: impl Fn(Vec<GpuUuid>) -> bool + Send + 'static,
    ) -> Option<Vec<GpuUuid>> {
        let ((queue, queued), (report, written)) = (mpsc::channel(), mpsc::channel());
        let set_queue = |queue| *lock(&self.0) = queue;
        set_queue(Some(queue));
        let _ = thread::Builder::new().spawn(move || {
            let mut done = Vec::new();
            while let Ok(mut cards) = queued.recv() {
                cards.extend(queued.try_iter().flatten());
                done.extend(cards.clone());
                if !write(cards) {
                    return;
                }
            }
            let _ = report.send(done);
        });
        work();
        set_queue(None);
        written.recv_timeout(TIME_TO_FINISH).ok().filter(|cards| !cards.is_empty())
    }
}
