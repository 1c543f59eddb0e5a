//! Signals of faults in a card's links: to the host, and to other cards.

use super::{Card, Level, Look, Signal, SignalName, Symptom};
use crate::gpu::{DriverError, Fabric};

const MOST_LINKS: u32 = 18;

/// The card has fewer PCIe lanes than the site expects. The link's speed is never judged, since
/// an idle card drops to generation 1.
pub const PCIE_WIDTH: Signal = Signal {
    name: SignalName::PcieWidth,
    default_level: Level::Warn,
    remedy: "reseat the card, or check its slot",
    look: Look::AtCard(pcie_width),
};

fn pcie_width(card: &Card) -> Option<Symptom> {
    let expected = card.settings.pcie_width?;
    let lanes = card.gpu.read_if_possible(|device| device.pcie_width())?;
    (1..expected)
        .contains(&lanes)
        .then(|| Symptom::grave(format!("has {lanes} PCIe lanes, not {expected}")))
}

/// The card has fewer active NVLinks than the site expects. Without that figure nothing is judged,
/// since a healthy card without its bridge has every link down.
pub const NVLINKS: Signal = Signal {
    name: SignalName::Nvlinks,
    default_level: Level::Fail,
    remedy: "reset it, and if that does not help check its bridge or switch",
    look: Look::AtCard(nvlinks),
};

fn nvlinks(card: &Card) -> Option<Symptom> {
    let expected = card.settings.nvlinks?;
    let mut states = Vec::new();
    for link in 0..expected.max(MOST_LINKS) {
        match card.gpu.read("NVLink state", |device| device.is_nvlink_active(link)) {
            Ok(state) => states.extend(state),
            Err(error) if error.cause() == Some(&DriverError::BadValue) => break,
            // This may be a state that is newer than gpumode, such as a sleeping link.
            Err(_) => return None,
        }
    }
    let active = states.iter().filter(|is_active| **is_active).count();
    (!states.is_empty() && active < expected as usize)
        .then(|| Symptom::grave(format!("has {active} active NVLinks, not {expected}")))
}

/// The card's registration with an NVSwitch fabric, without which CUDA does not start.
pub const FABRIC: Signal = Signal {
    name: SignalName::Fabric,
    default_level: Level::Fail,
    remedy: "check nvidia-fabricmanager",
    look: Look::AtCard(fabric),
};

fn fabric(card: &Card) -> Option<Symptom> {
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
