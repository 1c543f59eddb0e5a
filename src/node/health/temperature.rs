//! The card is at the temperature where it slows itself down, though it has no work.

use super::{Card, Level, Look, Signal, Symptom};

/// No card slows down below this many degrees Celsius.
const LOWEST_THRESHOLD: u32 = 60;

pub const SIGNAL: Signal = Signal {
    name: "temperature",
    default_level: Level::Warn,
    remedy: "check its cooling",
    look: Look::AtCard(look),
};

fn look(card: &Card) -> Option<Symptom> {
    if card.has_been_working {
        return None;
    }
    let degrees = card
        .gpu
        .read_if_possible(|device| device.temperature())
        .filter(|degrees| *degrees >= LOWEST_THRESHOLD)?;
    // Some healthy cards report a threshold of zero or less.
    let threshold = card
        .gpu
        .read_if_possible(|device| device.slowdown_temperature())
        .filter(|threshold| *threshold >= LOWEST_THRESHOLD)?;
    (degrees >= threshold)
        .then(|| Symptom::grave(format!("is at {degrees} C, and slows down at {threshold} C")))
}
