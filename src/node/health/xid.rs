//! Xids: the numbered errors that NVIDIA's driver writes to the kernel's log. AMD's events are counted
//! among them, and are passed on from here.

use std::collections::BTreeMap;

use super::signal::{Remedy, Signal};
use super::{Finding, Level, Need, Settings, SignalName, amd_events};
use crate::gpu::PciId;
use crate::gpu::amd::CardEvent;
use crate::node::spool::{CardXids, StandingXid};

/// `health.levels` may also name one number, as `xid_94`.
pub const SIGNAL: Signal = Signal {
    name: SignalName::Xid,
    default_level: Level::Fail,
    remedy: Remedy("reboot, or reset it and run gpumode recover --forget", Some(Need::Reset)),
    look: None,
};

/// After these the card needs a reset or a reboot, by NVIDIA's catalogue and its driver's source.
const FATAL: [u32; 23] = [
    46, 48, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 143, 151, 155, 156, 158, 167, 169, 171,
    172, 173, 175,
];
/// These fatal ones can also come from a usable card, so the driver's recovery action decides.
const DRIVER_DECIDES: [u32; 3] = [74, 119, 155];
/// These have a procedure of their own, or a job's load can cause them.
const SUSPECT: [u32; 12] = [54, 78, 109, 144, 145, 146, 147, 148, 149, 150, 154, 159];
/// A suspect Xid that has come this often is no passing event.
const AGAIN_AND_AGAIN: u64 = 3;

/// Whether the remedy for this Xid is to run the program again. Any user can cause most of these.
pub fn is_applications(number: u32) -> bool {
    matches!(number, 8 | 11 | 13 | 25 | 31 | 32 | 39..=41 | 43 | 60 | 68..=72 | 75..=77 | 80)
        || matches!(number, 82..=86 | 88 | 89 | 94 | 96..=105 | 126..=135 | 139)
}

/// Lists the Xids that the site has set to fail, though they are applications' errors.
pub fn failing_at_users_will(settings: &Settings) -> impl Iterator<Item = u32> {
    // Xid 94 stops one application, but the cause is a memory error.
    (0..=u32::from(u8::MAX)).filter(|&number| {
        is_applications(number)
            && number != 94
            && settings.level_named(SignalName::of_xid(number)) == Some(Level::Fail)
    })
}

/// The signal under which the Xid is a finding, if it is one.
pub fn signal_of(number: u32) -> Option<SignalName> {
    match CardEvent::with_number(number) {
        Some(event) => amd_events::signal_of(event).map(|signal| signal.name),
        None => Some(SignalName::of_xid(number)),
    }
}

/// Returns the Xid's number, how often it came, and its meaning. `batch` counts the Xids that came together.
pub fn describe(number: u32, batch: &BTreeMap<u32, u64>) -> String {
    let times =
        batch.get(&number).filter(|count| **count > 1).map(|count| format!(" {count} times"));
    if let Some(event) = CardEvent::with_number(number) {
        return amd_events::describe(event, &times.unwrap_or_default());
    }
    let meaning = match number {
        13 => "a kernel ran an illegal instruction, or went out of bounds",
        31 => "a kernel used an address that it may not",
        43 => "a program was stopped after a fault of its own",
        45 => "a program's work was cut short, by a signal or after another error",
        48 | 171 | 172 => "an uncorrected memory error",
        54 => "a power cable is not connected",
        62 => "one of its microcontrollers has halted",
        63 => "a faulty memory row or page was marked to be replaced",
        64 => "a faulty memory row or page could not be replaced",
        74 | 144..=150 | 155 => "an NVLink error",
        79 => "it has fallen off the bus",
        // After Xid 137, the driver stops the process in the same way as after a memory error.
        94 if batch.contains_key(&137) => "one process was stopped",
        94 => "a memory error stopped a process",
        95 => "a memory error that could not be contained",
        109 => "it took too long to switch from one program to another",
        119 | 120 => "its firmware has stopped answering",
        137 => "a program made a bad access to another GPU",
        140 => "a memory error that could not be recovered from",
        154 => "the driver has changed its view of whether the card is usable",
        _ if is_applications(number) => "a program on it has failed",
        _ => "see NVIDIA's Xid catalogue",
    };
    format!("Xid {number}{} ({meaning})", times.unwrap_or_default())
}

/// Returns the findings without the card's name. `action` is the driver's recovery action, read after
/// the log. A suspect Xid is a finding until a hook has reported it, and the others last.
pub fn findings(
    xids: &CardXids,
    action: Option<u64>,
    pci: PciId,
    settings: &Settings,
) -> Vec<Finding> {
    let finding = |(&number, xid): (&u32, &StandingXid)| {
        if let Some(event) = CardEvent::with_number(number) {
            return amd_events::finding(event, xids, pci, settings);
        }
        let is_fatal = FATAL.contains(&number) || xid.is_called_fatal;
        let is_excused = DRIVER_DECIDES.contains(&number) && action == Some(0);
        let usual = match settings.level_of(&SIGNAL) {
            level if is_fatal && !is_excused => level,
            level if is_fatal || SUSPECT.contains(&number) => level.min(Level::Warn),
            _ => Level::Ignore,
        };
        let level = settings.level_named(SignalName::of_xid(number)).unwrap_or(usual);
        let recurs = match number {
            109 => xid.count_without_job >= AGAIN_AND_AGAIN,
            144..=150 => xid.count >= AGAIN_AND_AGAIN,
            _ => false,
        };
        let lasts = level == Level::Fail || is_fatal || recurs;
        if level == Level::Ignore || !(lasts || xids.unreported.contains_key(&number)) {
            return None;
        }
        let batch = xids.standing.iter().map(|(number, xid)| (*number, xid.count)).collect();
        let text = format!("has had {}", describe(number, &batch));
        let finding = |remedy| Finding::new(SignalName::of_xid(number), level, text, remedy);
        Some(match level == Level::Fail || (is_fatal && !is_excused) || recurs {
            true => {
                finding(format!("{} {}", SIGNAL.remedy.0, pci.as_in_kernel())).needing(Need::Reset)
            }
            false => finding("watch it for more".to_owned()),
        })
    };
    xids.standing.iter().filter_map(finding).collect()
}
