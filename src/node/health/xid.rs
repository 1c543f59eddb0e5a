//! Xids: the numbered errors that the driver writes to the kernel's log.

use super::{Finding, Level, Look, Settings, Signal, SignalName};
use crate::gpu::{GpuUuid, PciId};
use crate::node::spool::CardXids;

/// `health.levels` may also name one number, as `xid_94`.
pub const SIGNAL: Signal = Signal {
    name: SignalName::Xid,
    default_level: Level::Fail,
    remedy: "reboot, or reset it and run gpumode recover --forget",
    look: Look::InKernelLog,
};

/// After these the card needs a reset or a reboot, by NVIDIA's catalogue.
const FATAL: [u32; 17] =
    [46, 48, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 143, 151, 155, 156, 158];
/// These have a procedure of their own, or a job's load can cause them.
const SUSPECT: [u32; 12] = [54, 78, 109, 144, 145, 146, 147, 148, 149, 150, 154, 159];

/// Whether the remedy for this Xid is to run the program again. Any user can cause most of these.
pub fn is_applications(number: u32) -> bool {
    matches!(number, 8 | 11 | 13 | 25 | 31 | 32 | 39..=41 | 43 | 60 | 68..=72 | 75..=77 | 80)
        || matches!(number, 82..=86 | 88 | 89 | 94 | 96..=105 | 126..=135 | 139)
}

/// Lists the Xids that the site has set to fail, though they are applications' errors.
pub fn failing_at_users_will(settings: &Settings) -> impl Iterator<Item = u32> {
    // Xid 94 stops one application, but the cause is a memory error.
    (0..=u32::from(u8::MAX)).filter(|&number| {
        is_applications(number) && number != 94 && level(number, settings) == Level::Fail
    })
}

fn meaning(number: u32) -> &'static str {
    match number {
        13 => "a kernel ran an illegal instruction, or went out of bounds",
        31 => "a kernel used an address that it may not",
        43 => "a program was stopped after a fault of its own",
        48 => "an uncorrected memory error",
        54 => "a power cable is not connected",
        64 => "a faulty memory row or page could not be replaced",
        74 | 144..=150 => "an NVLink error",
        79 => "it has fallen off the bus",
        94 => "a memory error stopped one process, and harmed nothing else",
        95 => "a memory error that could not be contained",
        119 | 120 => "its firmware has stopped answering",
        140 => "a memory error that could not be recovered from",
        _ if is_applications(number) => "a program on it has failed",
        _ => "see NVIDIA's Xid catalogue",
    }
}

fn level(number: u32, settings: &Settings) -> Level {
    let usual = match number {
        _ if FATAL.contains(&number) => settings.level_of(&SIGNAL),
        _ if SUSPECT.contains(&number) => settings.level_of(&SIGNAL).min(Level::Warn),
        _ => Level::Ignore,
    };
    settings.level_named(SignalName::of_xid(number)).unwrap_or(usual)
}

/// A fatal Xid stays a finding. Any other is one until a hook has reported it.
pub fn findings(
    xids: &CardXids,
    gpu: Option<&GpuUuid>,
    pci: PciId,
    settings: &Settings,
) -> Vec<Finding> {
    let finding = |&number: &u32| {
        let level = level(number, settings);
        let stays = level == Level::Fail || FATAL.contains(&number);
        let remedy = match stays {
            true => format!("{} {}", SIGNAL.remedy, pci.as_in_kernel()),
            false => "watch it for more".to_owned(),
        };
        let text = format!("has had Xid {number} ({})", meaning(number));
        let is_due = level != Level::Ignore && (stays || xids.unreported.contains_key(&number));
        is_due.then(|| {
            Finding::new(SignalName::of_xid(number), level, text, remedy).on(gpu, Some(pci))
        })
    };
    xids.since_boot.keys().filter_map(finding).collect()
}

/// The new Xids that are no finding, each with a sentence that starts after the card's name.
pub fn others(xids: &CardXids, settings: &Settings) -> impl Iterator<Item = (u32, String)> {
    let others =
        xids.unreported.iter().filter(|(number, _)| level(**number, settings) == Level::Ignore);
    others.map(|(&number, &count)| {
        let times = if count > 1 { format!(" {count} times") } else { String::new() };
        (number, format!("has had Xid {number}{times} ({})", meaning(number)))
    })
}
