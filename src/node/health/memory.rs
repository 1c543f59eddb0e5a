//! Signals about a card's memory.

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::recovery_action::asks_for_reset;
use super::signal::{Card, NOT_NOW, REPLACE, RESET, Remedy, Seen, Signal, Symptom};
use super::{Level, SignalName};
use crate::gpu::{DriverError, EccCounter, EccKind, Field, ProcessKind};
use crate::os::text;

/// DCGM fails a card that has retired this many pages.
const TOO_MANY_PAGES: u64 = 63;
const TOO_MANY_CORRECTED_ERRORS: u64 = 1_000_000;
/// An idle card shows a few MiB in use, and the smallest CUDA context takes more than this.
const MOST_MIB_WHEN_IDLE: u64 = 64;

/// The card has run out of spare memory rows. Cards have them from Ampere on.
pub const REMAP_FAILURE: Signal = Signal {
    name: SignalName::RemapFailure,
    default_level: Level::Fail,
    remedy: REPLACE,
    look: Some(remap_failure),
};

fn remap_failure(card: &Card) -> Seen {
    Ok((card.field(Field::RemapFailure)? != 0)
        .then(|| Symptom::grave("has failed to remap a faulty memory row")))
}

/// The card has faulty memory that neither a spare row nor a spare channel can replace.
pub const UNREPAIRABLE_MEMORY: Signal = Signal {
    name: SignalName::UnrepairableMemory,
    default_level: Level::Fail,
    remedy: REPLACE,
    look: Some(unrepairable_memory),
};

fn unrepairable_memory(card: &Card) -> Seen {
    let is_flagged = card.gpu.ask(|device| device.has_unrepairable_memory())?;
    Ok(is_flagged.then(|| Symptom::grave("has faulty memory that cannot be repaired")))
}

/// A faulty memory row will be replaced at the next reset. If its errors were corrected, that can wait.
pub const REMAP_PENDING: Signal = Signal {
    name: SignalName::RemapPending,
    default_level: Level::Warn,
    remedy: RESET,
    look: Some(remap_pending),
};

fn remap_pending(card: &Card) -> Seen {
    if card.field(Field::RemapPending)? == 0 {
        return Ok(None);
    }
    let text = "has a memory row waiting to be remapped";
    let rows = || card.gpu.ask(|device| device.field(Field::RowsRemappedForUncorrectedErrors));
    // A driver that has a recovery action says itself when the reset cannot wait.
    Ok(Some(match card.field(Field::RecoveryAction).is_err() && matches!(rows(), Ok(1..)) {
        true => Symptom {
            default_level: Some(Level::Fail),
            ..Symptom::grave(format!("{text} after an uncorrected error"))
        },
        false => Symptom::grave(text),
    }))
}

/// A card before Ampere goes on using a faulty memory page until it is reset.
pub const RETIREMENT_PENDING: Signal = Signal {
    name: SignalName::RetirementPending,
    default_level: Level::Fail,
    remedy: RESET,
    look: Some(retirement_pending),
};

fn retirement_pending(card: &Card) -> Seen {
    Ok((card.field(Field::RetirementPending)? != 0)
        .then(|| Symptom::grave("has a faulty memory page waiting to be retired")))
}

/// A card before Ampere can retire only so many faulty memory pages.
pub const RETIRED_PAGES: Signal = Signal {
    name: SignalName::RetiredPages,
    default_level: Level::Fail,
    remedy: REPLACE,
    look: Some(retired_pages),
};

fn retired_pages(card: &Card) -> Seen {
    let pages = (card.field(Field::PagesRetiredForCorrectedErrors)?)
        .saturating_add(card.field(Field::PagesRetiredForUncorrectedErrors)?);
    Ok((pages >= TOO_MANY_PAGES)
        .then(|| Symptom::grave(format!("has retired {pages} memory pages"))))
}

/// Uncorrected memory errors since the driver was loaded.
pub const ECC_UNCORRECTED: Signal = Signal {
    name: SignalName::EccUncorrected,
    default_level: Level::Fail,
    remedy: RESET,
    look: Some(ecc_uncorrected),
};

fn ecc_uncorrected(card: &Card) -> Seen {
    // The count stays up even after an error that harmed only one process. So where the driver has a
    // recovery action, the errors matter only if that is a reset or a reboot.
    if card.field(Field::RecoveryAction).is_ok_and(|action| !asks_for_reset(action)) {
        return Ok(None);
    }
    let count = recent_errors(card, Field::UncorrectedErrors, EccKind::Uncorrected)?;
    let errors = text::counted(count as usize, "uncorrected ECC error");
    Ok((count > 0).then(|| Symptom::grave(format!("has {errors}"))))
}

/// Corrected errors do no harm, but a flood of them can stall the driver.
pub const ECC_CORRECTED: Signal = Signal {
    name: SignalName::EccCorrected,
    default_level: Level::Warn,
    remedy: RESET,
    look: Some(ecc_corrected),
};

fn ecc_corrected(card: &Card) -> Seen {
    let count = recent_errors(card, Field::CorrectedErrors, EccKind::Corrected)?;
    Ok((count >= TOO_MANY_CORRECTED_ERRORS)
        .then(|| Symptom::grave(format!("has had {count} corrected ECC errors"))))
}

fn recent_errors(card: &Card, field: Field, kind: EccKind) -> Result<u64, DriverError> {
    let by_older_call = |_| card.gpu.ask(|device| device.ecc_errors(kind, EccCounter::Volatile));
    card.field(field).or_else(by_older_call)
}

/// The card has had more errors in its caches and registers than NVIDIA allows.
pub const SRAM_THRESHOLD: Signal = Signal {
    name: SignalName::SramThreshold,
    default_level: Level::Fail,
    remedy: REPLACE,
    look: Some(sram_threshold),
};

fn sram_threshold(card: &Card) -> Seen {
    let is_exceeded = card.gpu.ask(|device| device.exceeds_sram_threshold())?;
    Ok(is_exceeded.then(|| Symptom::grave("has passed NVIDIA's threshold for SRAM errors")))
}

/// Something holds the card, though no live process does. A live one is a leftover.
pub const MEMORY_HELD: Signal = Signal {
    name: SignalName::MemoryHeld,
    default_level: Level::Warn,
    remedy: Remedy("look for a process with fuser -v /dev/nvidia*, or reset it", RESET.1),
    look: Some(memory_held),
};

fn memory_held(card: &Card) -> Seen {
    if card.has_been_working {
        return NOT_NOW;
    }
    let pids = |kind| card.gpu.ask(|device| device.processes(kind));
    // Inside a container the driver's ids are of another namespace.
    let is_gone = |pid: &u32| {
        kill(Pid::from_raw(pid.cast_signed()), None) == Err(Errno::ESRCH)
            && card.inventory.is_in_first_pid_namespace()
    };
    let computing = pids(ProcessKind::Compute)?;
    // A process may have ended since the driver listed it, so the driver is asked again.
    if let Some(pid) = computing.iter().find(|pid| is_gone(pid))
        && pids(ProcessKind::Compute)?.contains(pid)
    {
        let symptom = Symptom::grave("is still held by a process that is gone");
        return Ok(Some(Symptom { names: Some(format!("process {pid}")), ..symptom }));
    }
    let mib = card.gpu.ask(|device| device.used_memory_bytes())? >> 20;
    let is_explained = || {
        let has_process = |kind| pids(kind).is_ok_and(|pids| !pids.is_empty());
        !computing.is_empty()
            || [ProcessKind::Compute, ProcessKind::Graphics, ProcessKind::MpsClient].into_iter().any(has_process)
            // Each MIG instance takes some memory for itself.
            || card.gpu.is_in_mig_mode().unwrap_or(true)
    };
    let is_held = mib > MOST_MIB_WHEN_IDLE && !is_explained();
    Ok(is_held.then(|| Symptom::grave(format!("has {mib} MiB in use, though no process is on it"))))
}
