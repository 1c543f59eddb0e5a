//! Signals that a card is too hot, or short of power.

use super::{Card, Level, Look, Signal, SignalName, Symptom};
use crate::gpu::Field;

/// No card slows down below this many degrees Celsius.
const LOWEST_THRESHOLD: u32 = 60;

/// The hardware is holding the clocks down. A power cap or an idle card is no such slowdown.
pub const SLOWDOWN: Signal = Signal {
    name: SignalName::Slowdown,
    default_level: Level::Warn,
    remedy: "check its cooling and its power supply",
    look: Look::AtCard(slowdown),
};

fn slowdown(card: &Card) -> Option<Symptom> {
    let slowdown = card.gpu.lasting_slowdown(card.deadline)?;
    let (cause, total) = if slowdown.for_power {
        ("its power brake", Field::BrakeSlowdownNanoseconds)
    } else if slowdown.for_heat {
        ("heat", Field::HeatSlowdownNanoseconds)
    } else {
        return None;
    };
    let nanoseconds = card.gpu.read_if_possible(|device| device.field(total));
    let seconds = nanoseconds.map(|nanoseconds| nanoseconds / 1_000_000_000);
    let total = seconds.map(|seconds| format!(" ({seconds} s in all since the driver was loaded)"));
    let text = format!("is slowed down by {cause}{}", total.unwrap_or_default());
    // A job's own load can cause either.
    Some(if card.has_been_working { Symptom::mild(text) } else { Symptom::grave(text) })
}

/// The card is at the temperature where it slows itself down, though it has no work.
pub const TEMPERATURE: Signal = Signal {
    name: SignalName::Temperature,
    default_level: Level::Warn,
    remedy: "check its cooling",
    look: Look::AtCard(temperature),
};

fn temperature(card: &Card) -> Option<Symptom> {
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
