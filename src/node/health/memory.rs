//! Signals of faults in a card's memory.

use super::{Card, Level, Look, Signal, SignalName, Symptom};
use crate::gpu::{EccCounter, EccKind, Field};
use crate::os::text;

/// DCGM fails a card that has retired this many pages.
const TOO_MANY_PAGES: u64 = 63;

/// The card has run out of spare memory rows. Cards have them from Ampere on.
pub const REMAP_FAILURE: Signal = Signal {
    name: SignalName::RemapFailure,
    default_level: Level::Fail,
    remedy: "ask its supplier for a replacement",
    look: Look::AtCard(remap_failure),
};

fn remap_failure(card: &Card) -> Option<Symptom> {
    (card.fields.get(Field::RemapFailure)? != 0)
        .then(|| Symptom::grave("has failed to remap a faulty memory row"))
}

/// A faulty memory row will be replaced at the next reset. Jobs are safe until then.
pub const REMAP_PENDING: Signal = Signal {
    name: SignalName::RemapPending,
    default_level: Level::Warn,
    remedy: "reset it with nvidia-smi -r once it is idle",
    look: Look::AtCard(remap_pending),
};

fn remap_pending(card: &Card) -> Option<Symptom> {
    (card.fields.get(Field::RemapPending)? != 0)
        .then(|| Symptom::grave("has a memory row waiting to be remapped"))
}

/// A card before Ampere goes on using a faulty memory page until it is reset.
pub const RETIREMENT_PENDING: Signal = Signal {
    name: SignalName::RetirementPending,
    default_level: Level::Fail,
    remedy: "reset it with nvidia-smi -r once it is idle",
    look: Look::AtCard(retirement_pending),
};

fn retirement_pending(card: &Card) -> Option<Symptom> {
    (card.fields.get(Field::RetirementPending)? != 0)
        .then(|| Symptom::grave("has a faulty memory page waiting to be retired"))
}

/// A card before Ampere can retire only so many faulty memory pages.
pub const RETIRED_PAGES: Signal = Signal {
    name: SignalName::RetiredPages,
    default_level: Level::Fail,
    remedy: "ask its supplier for a replacement",
    look: Look::AtCard(retired_pages),
};

fn retired_pages(card: &Card) -> Option<Symptom> {
    let pages = card
        .fields
        .get(Field::PagesRetiredForCorrectedErrors)?
        .saturating_add(card.fields.get(Field::PagesRetiredForUncorrectedErrors)?);
    (pages >= TOO_MANY_PAGES).then(|| Symptom::grave(format!("has retired {pages} memory pages")))
}

/// Uncorrected memory errors since the driver was loaded.
pub const ECC_UNCORRECTED: Signal = Signal {
    name: SignalName::EccUncorrected,
    default_level: Level::Fail,
    remedy: "reset it with nvidia-smi -r once it is idle",
    look: Look::AtCard(ecc_uncorrected),
};

fn ecc_uncorrected(card: &Card) -> Option<Symptom> {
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

/// The card has had more errors in its caches and registers than NVIDIA allows.
pub const SRAM_THRESHOLD: Signal = Signal {
    name: SignalName::SramThreshold,
    default_level: Level::Fail,
    remedy: "ask its supplier for a replacement",
    look: Look::AtCard(sram_threshold),
};

fn sram_threshold(card: &Card) -> Option<Symptom> {
    let is_exceeded = card.gpu.read_if_possible(|device| device.exceeds_sram_threshold())?;
    is_exceeded.then(|| Symptom::grave("has passed NVIDIA's threshold for SRAM errors"))
}
