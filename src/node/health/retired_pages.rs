//! A card before Ampere can retire only so many faulty memory pages.

use super::{Card, Level, Look, Signal, Symptom};
use crate::gpu::Field;

/// DCGM fails a card at this count.
const TOO_MANY: u64 = 63;

pub const SIGNAL: Signal = Signal {
    name: "retired_pages",
    default_level: Level::Fail,
    remedy: "ask its supplier for a replacement",
    look: Look::AtCard(look),
};

fn look(card: &Card) -> Option<Symptom> {
    let pages = card
        .fields
        .get(Field::PagesRetiredForCorrectedErrors)?
        .saturating_add(card.fields.get(Field::PagesRetiredForUncorrectedErrors)?);
    (pages >= TOO_MANY).then(|| Symptom::grave(format!("has retired {pages} memory pages")))
}
