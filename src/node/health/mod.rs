//! Signals that a GPU is sick, and the story of what each card has been through.

mod amd;
mod amd_events;
mod examination;
pub mod examiner;
mod finding;
mod gate;
pub mod gpu_count;
pub mod kernel_log;
pub mod leftovers;
mod links;
pub mod log_record;
mod memory;
mod mig;
mod name;
mod news;
mod recovery_action;
mod service;
mod settings;
mod signal;
mod story;
mod story_file;
mod thermal;
pub mod xid;

pub use examination::{Examination, Presence};
pub use examiner::Examiner;
pub use finding::{Finding, Level, Need, card_name};
pub use gate::Moment;
pub use kernel_log::KernelLog;
pub use name::SignalName;
pub use news::JobsTime;
pub use service::{Service, TestState};
pub use settings::{Gate, Settings};
pub use signal::LeftoverName;
pub use story::{Story, Turn};
pub use story_file::{StoryError, StoryFile};

use crate::config::TableParser;
use crate::gpu::Vendor;
use crate::node::spool::Xids;
use signal::{Signal, Symptom};

/// A failure to detect NVLinks that has come more often than this is no passing event.
const MOST_DETECTION_FAILURES: u64 = 2;

pub const TABLE: TableParser = TableParser::of::<Settings>("health");

pub const ALL: [&Signal; 23] = [
    &recovery_action::SIGNAL,
    &memory::REMAP_FAILURE,
    &memory::UNREPAIRABLE_MEMORY,
    &memory::REMAP_PENDING,
    &memory::RETIREMENT_PENDING,
    &memory::RETIRED_PAGES,
    &memory::ECC_UNCORRECTED,
    &memory::ECC_CORRECTED,
    &memory::SRAM_THRESHOLD,
    &memory::MEMORY_HELD,
    &thermal::SLOWDOWN,
    &thermal::TEMPERATURE,
    &links::PCIE_WIDTH,
    &links::NVLINKS,
    &links::FABRIC,
    &links::NVSWITCH,
    &gpu_count::SIGNAL,
    &leftovers::SIGNAL,
    &xid::SIGNAL,
    &story::REPEATS,
    &amd::XGMI_LINKS,
    &amd_events::RESET,
    &amd_events::HANG,
];

/// The signals among which are all that are read from one of the vendor's cards.
fn signals_of(vendor: Vendor) -> &'static [&'static Signal] {
    match vendor {
        Vendor::Nvidia => &ALL,
        Vendor::Amd => &amd::SIGNALS,
    }
}

/// The findings from those records of the kernel's log that name no GPU.
pub fn of_fabric(log: &Xids, settings: &Settings) -> Vec<Finding> {
    let of_switch = Symptom::grave("an NVSwitch has logged a fatal error (SXid)");
    let of_links = Symptom {
        remedy: Some(links::NVSWITCH.remedy),
        ..Symptom::mild("the driver has failed again and again to detect NVLinks")
    };
    let of_switch =
        settings.finding(&links::NVSWITCH, of_switch).filter(|_| log.fatal_switch_errors > 0);
    let of_links = settings
        .finding(&links::NVLINKS, of_links)
        .filter(|_| log.link_detection_failures > MOST_DETECTION_FAILURES);
    of_switch.into_iter().chain(of_links).collect()
}
