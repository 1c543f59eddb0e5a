//! The card has had more errors in its caches and registers than NVIDIA allows.

use super::{Card, Level, Look, Signal, Symptom};

pub const SIGNAL: Signal = Signal {
    name: "sram_threshold",
    default_level: Level::Fail,
    remedy: "ask its supplier for a replacement",
    look: Look::AtCard(look),
};

fn look(card: &Card) -> Option<Symptom> {
    let is_exceeded = card.gpu.read_if_possible(|device| device.exceeds_sram_threshold())?;
    is_exceeded.then(|| Symptom::grave("has passed NVIDIA's threshold for SRAM errors"))
}
