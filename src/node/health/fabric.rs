//! The card's registration with an NVSwitch fabric, without which CUDA does not start.

use super::{Card, Level, Look, Signal, Symptom};
use crate::gpu::Fabric;

pub const SIGNAL: Signal = Signal {
    name: "fabric",
    default_level: Level::Fail,
    remedy: "check nvidia-fabricmanager",
    look: Look::AtCard(look),
};

fn look(card: &Card) -> Option<Symptom> {
    match card.gpu.read_if_possible(|device| device.fabric())? {
        Fabric { state: 3, status: status @ 1.., .. } => Some(Symptom::grave(format!(
            "has failed to join the NVLink fabric (NVML error {status})"
        ))),
        Fabric { state: 3, health: 2, .. } => {
            Some(Symptom::grave("is on an NVLink fabric that is unhealthy"))
        }
        Fabric { state: 3, health: 3, .. } => {
            Some(Symptom::mild("is on an NVLink fabric with limited capacity"))
        }
        Fabric { state: 1, .. } => Some(Symptom::mild("has not begun to join the NVLink fabric")),
        // State 2 is normal just after a boot.
        _ => None,
    }
}
