//! The hardware is holding the clocks down. A power cap or an idle card is no such slowdown.

use super::{Card, Level, Look, Signal, Symptom};
use crate::gpu::Field;

pub const SIGNAL: Signal = Signal {
    name: "slowdown",
    default_level: Level::Warn,
    remedy: "check its cooling and its power supply",
    look: Look::AtCard(look),
};

fn look(card: &Card) -> Option<Symptom> {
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
