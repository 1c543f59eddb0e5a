//! The card has fewer active NVLinks than the site expects. Without that figure nothing is judged,
//! since a healthy card without its bridge has every link down.

use super::{Card, Level, Look, Signal, Symptom};
use crate::gpu::DriverError;

const MOST_LINKS: u32 = 18;

pub const SIGNAL: Signal = Signal {
    name: "nvlinks",
    default_level: Level::Fail,
    remedy: "reset it, and if that does not help check its bridge or switch",
    look: Look::AtCard(look),
};

fn look(card: &Card) -> Option<Symptom> {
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
