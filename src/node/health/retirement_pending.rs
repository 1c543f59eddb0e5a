//! A card before Ampere goes on using a faulty memory page until it is reset.

use super::{Card, Level, Look, Signal, Symptom};
use crate::gpu::Field;

pub const SIGNAL: Signal = Signal {
    name: "retirement_pending",
    default_level: Level::Fail,
    remedy: "reset it with nvidia-smi -r once it is idle",
    look: Look::AtCard(look),
};

fn look(card: &Card) -> Option<Symptom> {
    (card.fields.get(Field::RetirementPending)? != 0)
        .then(|| Symptom::grave("has a faulty memory page waiting to be retired"))
}
