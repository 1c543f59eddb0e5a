//! The card has fewer PCIe lanes than the site expects. The link's speed is never judged, since
//! an idle card drops to generation 1.

use super::{Card, Level, Look, Signal, Symptom};

pub const SIGNAL: Signal = Signal {
    name: "pcie_width",
    default_level: Level::Warn,
    remedy: "reseat the card, or check its slot",
    look: Look::AtCard(look),
};

fn look(card: &Card) -> Option<Symptom> {
    let expected = card.settings.pcie_width?;
    let lanes = card.gpu.read_if_possible(|device| device.pcie_width())?;
    (1..expected)
        .contains(&lanes)
        .then(|| Symptom::grave(format!("has {lanes} PCIe lanes, not {expected}")))
}
