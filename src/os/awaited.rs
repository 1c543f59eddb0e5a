//! What a worker is waiting for, so that its parent can name the cause of a timeout or a crash.
//!
//! The names are in memory that both processes share. A hook waits for a card hundreds of times, and
//! a message for each wait would slow it.

use std::io;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};

use super::sys::SharedBytes;
use super::text;

/// A wait that finds no free slot goes unnamed.
const SLOTS: usize = 256;
/// A slot has its state, and then a name. A NUL or the slot's end ends the name.
const SLOT_BYTES: usize = 256;

const FREE: u8 = 0;
const BEING_FILLED: u8 = 1;
const FILLED: u8 = 2;

/// This is set only in a worker.
static OWN_BOARD: OnceLock<Arc<Board>> = OnceLock::new();

/// The things that one worker is waiting for. The parent makes the board before it forks.
pub(super) struct Board(SharedBytes);

impl Board {
    pub fn new() -> io::Result<Self> {
        SharedBytes::new(SLOTS * SLOT_BYTES).map(Self)
    }

    /// Has this process show its waits on the board.
    pub fn adopt(self: Arc<Self>) {
        OWN_BOARD.get_or_init(|| self);
    }

    pub fn names(&self) -> Vec<String> {
        let filled = self.slots().filter(|(state, _)| state.load(Ordering::Acquire) == FILLED);
        text::distinct(filled.map(|(_, name)| {
            let bytes = name.iter().map(|byte| byte.load(Ordering::Relaxed));
            String::from_utf8_lossy(&Vec::from_iter(bytes.take_while(|byte| *byte != 0))).into()
        }))
    }

    /// Returns the state of the slot that now has the name.
    fn show(&self, name: &str) -> Option<&AtomicU8> {
        let (state, places) = self.slots().find(|(state, _)| {
            state.compare_exchange(FREE, BEING_FILLED, Ordering::Acquire, Ordering::Relaxed).is_ok()
        })?;
        for (place, byte) in places.iter().zip(name.bytes().chain([0])) {
            place.store(byte, Ordering::Relaxed);
        }
        state.store(FILLED, Ordering::Release);
        Some(state)
    }

    fn slots(&self) -> impl Iterator<Item = (&AtomicU8, &[AtomicU8])> {
        self.0.bytes().chunks(SLOT_BYTES).filter_map(<[_]>::split_first)
    }
}

/// While this guard lives, a timeout or a crash is blamed on the thing that it names.
pub struct Waiting(Option<&'static AtomicU8>);

pub fn waiting_for(what: impl ToString) -> Waiting {
    Waiting(OWN_BOARD.get().and_then(|board| board.show(&what.to_string())))
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.inspect(|state| state.store(FREE, Ordering::Release));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_board_names_each_open_wait_once_and_cuts_a_long_name() {
        let (board, long) = (Board::new().unwrap(), "x".repeat(1000));
        board.show("a wait that has ended").unwrap().store(FREE, Ordering::Release);
        for name in ["GPU 0", &long, "GPU 0", "GPU 1"] {
            board.show(name).unwrap();
        }
        assert_eq!(board.names(), ["GPU 0", &long[..255], "GPU 1"]);
        assert_eq!(std::iter::from_fn(|| board.show("more")).count(), SLOTS - 4);
    }
}
