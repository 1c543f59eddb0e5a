//! Signals that a GPU is sick. They only read, and what is unknown is never sick.

mod finding;
mod gate;
mod gpu_count;
pub mod kernel_log;
pub mod leftovers;
mod links;
mod memory;
mod mig;
mod name;
mod recovery_action;
mod settings;
mod thermal;
pub mod xid;

use serde::{Deserialize, Serialize};

pub use finding::{Finding, Level, card_name};
pub use gate::Moment;
pub use kernel_log::KernelLog;
pub use name::SignalName;
pub use settings::{Gate, Settings};

use crate::config::TableParser;
use crate::gpu::{Fields, Gpu, GpuUuid, PciId};
use crate::os::worker::{self, Deadline};

pub const TABLE: TableParser = TableParser::of::<Settings>("health");

pub const ALL: [&Signal; 15] = [
    &recovery_action::SIGNAL,
    &memory::REMAP_FAILURE,
    &memory::REMAP_PENDING,
    &memory::RETIREMENT_PENDING,
    &memory::RETIRED_PAGES,
    &memory::ECC_UNCORRECTED,
    &memory::SRAM_THRESHOLD,
    &thermal::SLOWDOWN,
    &thermal::TEMPERATURE,
    &links::PCIE_WIDTH,
    &links::NVLINKS,
    &links::FABRIC,
    &gpu_count::SIGNAL,
    &leftovers::SIGNAL,
    &xid::SIGNAL,
];

pub struct Signal {
    pub name: SignalName,
    default_level: Level,
    remedy: &'static str,
    look: Look,
}

enum Look {
    AtCard(fn(&Card) -> Option<Symptom>),
    AtNode(fn(&Counts) -> Option<Symptom>),
    /// A card has Xids even when it can no longer be opened, and may have several.
    InKernelLog,
}

/// One open GPU, as a signal sees it.
struct Card<'a> {
    gpu: &'a Gpu<'a>,
    fields: &'a Fields,
    settings: &'a Settings,
    /// A job is running on the card or has just ended, so the card may well be hot.
    has_been_working: bool,
    leftovers: &'a [LeftoverName],
    deadline: Deadline,
}

/// A leftover process, for a finding.
#[derive(Serialize, Deserialize)]
pub struct LeftoverName {
    pub name: String,
    /// No running job can own the process.
    pub is_certain: bool,
    /// The site has set `leftovers = "fail"`.
    pub fails_hooks: bool,
}

pub struct Counts {
    pub shown: usize,
    pub in_kernel: usize,
    pub expected: Option<usize>,
}

struct Symptom {
    /// What is wrong. For a card, the sentence starts after the card's name.
    text: String,
    /// The gravest level that this symptom can have, whatever the signal's level is.
    at_most: Level,
    /// Stands in for the signal's default level.
    default_level: Option<Level>,
}

impl Symptom {
    fn grave(text: impl ToString) -> Self {
        Self { text: text.to_string(), at_most: Level::Fail, default_level: None }
    }

    fn mild(text: impl ToString) -> Self {
        Self { text: text.to_string(), at_most: Level::Warn, default_level: None }
    }
}

/// Asks `look` for each signal that the site has not turned off.
fn findings(settings: &Settings, look: impl Fn(&Look) -> Option<Symptom>) -> Vec<Finding> {
    let finding = |signal: &Signal| {
        let level = Some(settings.level_of(signal)).filter(|level| *level != Level::Ignore)?;
        let Symptom { text, at_most, default_level } = look(&signal.look)?;
        let level = settings.level_named(signal.name).or(default_level).unwrap_or(level);
        Some(Finding::new(signal.name, level.min(at_most), text, signal.remedy))
    };
    ALL.into_iter().filter_map(finding).collect()
}

/// What the driver shows to be wrong with one card.
pub fn of_card(
    gpu: &Gpu,
    settings: &Settings,
    has_been_working: bool,
    leftovers: &[LeftoverName],
    deadline: Deadline,
) -> Vec<Finding> {
    let _waiting = worker::waiting_for(&gpu.uuid);
    let card = Card { gpu, fields: gpu.fields(), settings, has_been_working, leftovers, deadline };
    let found =
        findings(settings, |look| if let Look::AtCard(look) = look { look(&card) } else { None });
    found.into_iter().map(|finding| finding.on(Some(&gpu.uuid), gpu.pci)).collect()
}

/// A plain `recover` cannot help, since it needs the card to answer.
pub fn remedy_for_lost(uuid: Option<&GpuUuid>, pci: Option<PciId>) -> String {
    let name = pci.map(PciId::as_in_kernel).or(uuid.map(|uuid| uuid.short().to_string()));
    let forget = name.map(|name| {
        format!(", or if the card is gone for good run gpumode recover --forget {name}")
    });
    format!("drain the node and reboot it{}", forget.unwrap_or_default())
}

pub fn of_node(counts: &Counts, settings: &Settings) -> Vec<Finding> {
    findings(settings, |look| if let Look::AtNode(look) = look { look(counts) } else { None })
}
