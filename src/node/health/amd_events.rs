//! The findings from what amdgpu has written to the kernel's log.

use super::amd::{UNCORRECTED_ERRORS, WORN_MEMORY};
use super::signal::{Remedy, Signal, Symptom};
use super::{Finding, Level, Need, Settings, SignalName};
use crate::gpu::PciId;
use crate::gpu::amd::CardEvent;
use crate::node::spool::CardXids;

/// The driver has reset the card, or has failed to.
pub const RESET: Signal = Signal {
    name: SignalName::Reset,
    default_level: Level::Fail,
    remedy: Remedy("reboot", Some(Need::Reset)),
    look: None,
};

/// A program's work did not end or give way in time. A job can cause this.
pub const HANG: Signal = Signal { name: SignalName::Hang, default_level: Level::Warn, ..RESET };

const LOST: Signal = Signal { name: SignalName::Lost, ..RESET };

/// A page fault is its program's own, and has no signal.
pub fn signal_of(event: CardEvent) -> Option<&'static Signal> {
    match event {
        CardEvent::Reset | CardEvent::FailedReset => Some(&RESET),
        CardEvent::LossFromBus | CardEvent::FailedStart => Some(&LOST),
        CardEvent::Hang => Some(&HANG),
        CardEvent::UncorrectedError => Some(&UNCORRECTED_ERRORS),
        CardEvent::WornMemory => Some(&WORN_MEMORY),
        CardEvent::PageFault => None,
    }
}

pub fn describe(event: CardEvent, times: &str) -> String {
    let (name, meaning) = event.words();
    format!("{name}{times} ({meaning})")
}

/// Returns the finding for one of a card's standing events, without the card's name. A reset or a hang
/// that only warns is a finding until a hook has reported it.
pub fn finding(
    event: CardEvent,
    log: &CardXids,
    pci: PciId,
    settings: &Settings,
) -> Option<Finding> {
    let is_passing = matches!(event, CardEvent::Reset | CardEvent::Hang);
    let symptom = Symptom {
        default_level: is_passing.then_some(Level::Warn),
        ..Symptom::grave(format!("has had {}", describe(event, "")))
    };
    let finding = settings.finding(signal_of(event)?, symptom)?;
    if !is_passing {
        return Some(finding);
    }
    match finding.level {
        Level::Fail => {
            let remedy = format!("reboot, or run gpumode recover --forget {}", pci.as_in_kernel());
            Some(Finding { remedy, ..finding })
        }
        _ => (log.unreported.contains_key(&(event as u32))).then(|| Finding {
            remedy: "watch it for more".to_owned(),
            needs: None,
            ..finding
        }),
    }
}
