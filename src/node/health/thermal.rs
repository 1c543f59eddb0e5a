//! Signals that a card is too hot, or short of power.

use super::signal::{Card, NOT_NOW, Remedy, Seen, Signal, Symptom};
use super::{Level, SignalName};
use crate::gpu::Field;

/// No card slows down below this many degrees Celsius.
const LOWEST_THRESHOLD: u32 = 60;

/// The hardware is holding the clocks down. A power cap or an idle card is no such slowdown.
pub const SLOWDOWN: Signal = Signal {
    name: SignalName::Slowdown,
    default_level: Level::Warn,
    remedy: Remedy("check its cooling and its power supply", None),
    look: Some(slowdown),
};

fn slowdown(card: &Card) -> Seen {
    let slowdown = card.gpu.lasting_slowdown(card.deadline)?;
    let (cause, total) = if slowdown.for_power {
        ("its power brake", Field::BrakeSlowdownNanoseconds)
    } else if slowdown.for_heat {
        ("heat", Field::HeatSlowdownNanoseconds)
    } else {
        return Ok(None);
    };
    let nanoseconds = card.gpu.read_if_possible(|device| device.field(total));
    let seconds = nanoseconds.map(|nanoseconds| nanoseconds / 1_000_000_000);
    let total = seconds.map(|seconds| format!(" ({seconds} s in all since the driver was loaded)"));
    let text = format!("is slowed down by {cause}{}", total.unwrap_or_default());
    // A job's own load can cause either.
    Ok(Some(if card.has_been_working { Symptom::mild(text) } else { Symptom::grave(text) }))
}

/// The card is at the temperature where it slows itself down, though it has no work.
pub const TEMPERATURE: Signal = Signal {
    name: SignalName::Temperature,
    default_level: Level::Warn,
    remedy: Remedy("check its cooling", None),
    look: Some(temperature),
};

fn temperature(card: &Card) -> Seen {
    if card.has_been_working {
        return NOT_NOW;
    }
    let degrees = card.gpu.ask(|device| device.temperature())?;
    if degrees < LOWEST_THRESHOLD {
        return Ok(None);
    }
    // Some healthy cards report a threshold of zero or less.
    let threshold = card.gpu.ask(|device| device.slowdown_temperature())?;
    let is_hot = threshold >= LOWEST_THRESHOLD && degrees >= threshold;
    Ok(is_hot
        .then(|| Symptom::grave(format!("is at {degrees} C, and slows down at {threshold} C"))))
}
