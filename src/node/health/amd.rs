//! The signals that are read from an AMD card. Some have the names of NVIDIA's signals for the same
//! trouble, so that one level serves both.

use super::signal::{Card, REPLACE, Remedy, Seen, Signal, Symptom};
use super::{Level, Need, SignalName, leftovers, links, memory, thermal};
use crate::gpu::{BadPages, DriverError, EccCounter, EccKind};
use crate::os::text;

/// amdgpu's own threshold for an MI200 or an MI300X. It only warns when a card passes it.
const MANY_PAGES: usize = 128;

pub const RESET: Remedy =
    Remedy("reboot, or reset it with amd-smi reset --gpureset once it is idle", Some(Need::Reset));

pub const SIGNALS: [&Signal; 9] = [
    &FAILED_PAGES,
    &PENDING_PAGES,
    &WORN_MEMORY,
    &UNCORRECTED_ERRORS,
    &CORRECTED_ERRORS,
    &thermal::TEMPERATURE,
    &links::PCIE_WIDTH,
    &XGMI_LINKS,
    &leftovers::SIGNAL,
];

fn bad_pages(card: &Card) -> Result<BadPages, DriverError> {
    card.gpu.ask(|device| device.bad_pages())
}

fn pages(count: usize) -> String {
    text::counted(count, "faulty memory page")
}

/// The driver could not take a faulty page out of use.
const FAILED_PAGES: Signal = Signal { look: Some(failed_pages), ..memory::REMAP_FAILURE };

fn failed_pages(card: &Card) -> Seen {
    Ok(match bad_pages(card)? {
        BadPages { failed: count @ 1.., .. } => {
            Some(Symptom::grave(format!("has failed to retire {}", pages(count))))
        }
        BadPages { doubtful: count @ 1.., .. } => Some(Symptom {
            remedy: Some(Remedy(
                "see whether dmesg says the same; Linux 6.1 marks every retired page so",
                None,
            )),
            ..Symptom::mild(format!("may have failed to retire {}", pages(count)))
        }),
        _ => None,
    })
}

/// A faulty page is still in use.
const PENDING_PAGES: Signal =
    Signal { look: Some(pending_pages), remedy: RESET, ..memory::RETIREMENT_PENDING };

fn pending_pages(card: &Card) -> Seen {
    let count = bad_pages(card)?.pending;
    Ok((count > 0).then(|| Symptom::grave(format!("has {} waiting to be retired", pages(count)))))
}

pub const WORN_MEMORY: Signal = Signal {
    name: SignalName::RetiredPages,
    default_level: Level::Warn,
    remedy: REPLACE,
    look: Some(worn_memory),
};

fn worn_memory(card: &Card) -> Seen {
    let BadPages { retired, pending, failed, doubtful } = bad_pages(card)?;
    let count = retired + pending + failed + doubtful;
    Ok((count >= MANY_PAGES).then(|| Symptom::grave(format!("has found {}", pages(count)))))
}

/// The errors that no reset has followed. The card's own count stays up for as long as its driver does.
pub const UNCORRECTED_ERRORS: Signal =
    Signal { look: Some(uncorrected_errors), remedy: RESET, ..memory::ECC_UNCORRECTED };

fn uncorrected_errors(card: &Card) -> Seen {
    let all =
        card.gpu.ask(|device| device.ecc_errors(EccKind::Uncorrected, EccCounter::Volatile))?;
    let count = all.saturating_sub(card.excused_errors);
    let errors = text::counted(count as usize, "new uncorrected error");
    Ok((count > 0).then(|| Symptom::grave(format!("has {errors}"))))
}

/// No reset clears the count.
const CORRECTED_ERRORS: Signal = Signal {
    remedy: Remedy("reboot, and ask its supplier if they go on", Some(Need::Reset)),
    ..memory::ECC_CORRECTED
};

/// One of the card's links to other cards is down.
pub const XGMI_LINKS: Signal = Signal {
    name: SignalName::XgmiLinks,
    default_level: Level::Warn,
    remedy: Remedy("reboot, and if that does not help check its board", Some(Need::Reset)),
    look: Some(xgmi_links),
};

fn xgmi_links(card: &Card) -> Seen {
    let count = card.gpu.ask(|device| device.xgmi_links_down())?;
    let links = text::counted(count as usize, "XGMI link");
    Ok((count > 0).then(|| Symptom::grave(format!("has lost {links}"))))
}
