//! A faulty memory row will be replaced at the next reset. Jobs are safe until then.

use super::{Card, Level, Look, Signal, Symptom};
use crate::gpu::Field;

pub const SIGNAL: Signal = Signal {
    name: "remap_pending",
    default_level: Level::Warn,
    remedy: "reset it with nvidia-smi -r once it is idle",
    look: Look::AtCard(look),
};

fn look(card: &Card) -> Option<Symptom> {
    (card.fields.get(Field::RemapPending)? != 0)
        .then(|| Symptom::grave("has a memory row waiting to be remapped"))
}
