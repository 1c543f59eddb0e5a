//! What the driver says that it takes to make the card usable again.

use super::signal::{Card, Remedy, Seen, Signal, Symptom};
use super::{Level, Need, SignalName};
use crate::gpu::Field;

pub const SIGNAL: Signal = Signal {
    name: SignalName::RecoveryAction,
    default_level: Level::Fail,
    remedy: Remedy("do that once the card is idle", Some(Need::Reset)),
    look: Some(look),
};

/// Whether this value of NVML's field asks for a reset of the card, or a reboot of the node.
pub fn asks_for_reset(action: u64) -> bool {
    matches!(action, 1 | 2 | 4 | 6 | 7)
}

pub fn needs(action: &str) -> String {
    format!("needs {action}, says the driver")
}

fn look(card: &Card) -> Seen {
    Ok(Some(match card.field(Field::RecoveryAction)? {
        0 => return Ok(None),
        2 | 7 => Symptom::grave(needs("a reboot of the node")),
        action if asks_for_reset(action) => Symptom::grave(needs("a reset")),
        3 => Symptom::mild(needs("its traffic with other GPUs drained")),
        // This one is about the fabric, and not about the card.
        5 => Symptom::mild(needs("its IMEX domain recovered")),
        other => Symptom {
            remedy: Some(Remedy("see what nvidia-smi -q calls it", None)),
            ..Symptom::mild(needs(&format!("recovery action {other}")))
        },
    }))
}
