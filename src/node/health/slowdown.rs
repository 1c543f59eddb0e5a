//! The hardware is holding the clocks down. A power cap or an idle card is no such slowdown.

use std::thread;

use super::{Card, Level, Look, Signal, Symptom};
use crate::gpu::{Field, USUAL_SAMPLE_PERIOD};

pub const SIGNAL: Signal = Signal {
    name: "slowdown",
    default_level: Level::Warn,
    remedy: "check its cooling and its power supply",
    look: Look::AtCard(look),
};

fn look(card: &Card) -> Option<Symptom> {
    let read = || card.gpu.read_if_possible(|device| device.slowdown());
    let first = read().filter(|first| first.for_heat || first.for_power)?;
    // A change of clocks can look like a slowdown for a moment, so a later sample must show it too.
    thread::sleep(2 * USUAL_SAMPLE_PERIOD);
    let second = read()?;
    let (cause, total) = if first.for_power && second.for_power {
        ("its power brake", Field::BrakeSlowdownNanoseconds)
    } else if first.for_heat && second.for_heat {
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
