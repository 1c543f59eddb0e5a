//! Uncorrected memory errors since the driver was loaded.

use super::{Card, Level, Look, Signal, Symptom};
use crate::gpu::{EccCounter, EccKind, Field};
use crate::os::text;

pub const SIGNAL: Signal = Signal {
    name: "ecc_uncorrected",
    default_level: Level::Fail,
    remedy: "reset it with nvidia-smi -r once it is idle",
    look: Look::AtCard(look),
};

fn look(card: &Card) -> Option<Symptom> {
    // The count stays up even after an error that harmed only one process. So where the driver has a
    // recovery action, the errors matter only if that is a reset or a reboot.
    if card.fields.get(Field::RecoveryAction).is_some_and(|action| ![1, 2, 4].contains(&action)) {
        return None;
    }
    let by_older_call = || {
        card.gpu.read_if_possible(|device| {
            device.ecc_errors(EccKind::Uncorrected, EccCounter::Volatile)
        })
    };
    let count = card.fields.get(Field::UncorrectedErrors).or_else(by_older_call)?;
    (count > 0).then(|| {
        Symptom::grave(format!("has {}", text::counted(count as usize, "uncorrected ECC error")))
    })
}
