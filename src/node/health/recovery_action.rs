//! What the driver says that it takes to make the card usable again.

use super::{Card, Level, Look, Signal, SignalName, Symptom};
use crate::gpu::Field;

pub const SIGNAL: Signal = Signal {
    name: SignalName::RecoveryAction,
    default_level: Level::Fail,
    remedy: "do that once the card is idle",
    look: Look::AtCard(look),
};

fn look(card: &Card) -> Option<Symptom> {
    let needs = |action| format!("needs {action}, says the driver");
    match card.fields.get(Field::RecoveryAction)? {
        1 | 4 => Some(Symptom::grave(needs("a reset"))),
        2 => Some(Symptom::grave(needs("a reboot of the node"))),
        3 => Some(Symptom::mild(needs("its traffic with other GPUs drained"))),
        // This one is about the fabric, and not about the card.
        5 => Some(Symptom::mild(needs("its IMEX domain recovered"))),
        _ => None,
    }
}
