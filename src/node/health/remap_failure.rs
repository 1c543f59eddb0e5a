//! The card has run out of spare memory rows. Cards have them from Ampere on.

use super::{Card, Level, Look, Signal, Symptom};
use crate::gpu::Field;

pub const SIGNAL: Signal = Signal {
    name: "remap_failure",
    default_level: Level::Fail,
    remedy: "ask its supplier for a replacement",
    look: Look::AtCard(look),
};

fn look(card: &Card) -> Option<Symptom> {
    (card.fields.get(Field::RemapFailure)? != 0)
        .then(|| Symptom::grave("has failed to remap a faulty memory row"))
}
