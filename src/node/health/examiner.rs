//! Examines cards, for the hooks and for the survey alike. It only reads the cards.

use std::fmt::Display;
use std::sync::OnceLock;

use super::examination::{Description, Examination, Presence};
use super::signal::{Card, LeftoverName, Links};
use super::story::Story;
use super::story_file::StoryFile;
use super::{
    ALL, Finding, KernelLog, Level, Need, Settings, SignalName, links, recovery_action, signals_of,
    xid,
};
use crate::gpu::{DriverError, EccCounter, EccKind, Field, Gpu, GpuUuid, Inventory, PciId, Vendor};
use crate::node::spool::CardXids;
use crate::os::text;
use crate::os::worker::{self, Deadline};

pub struct Examiner<'a> {
    pub inventory: &'a Inventory,
    pub settings: &'a Settings,
    pub kernel_log: KernelLog<'a>,
    pub story_file: StoryFile<'a>,
    pub story: OnceLock<Story>,
    pub deadline: Deadline,
}

impl Examiner<'_> {
    /// The story as it was when this run first needed it.
    pub fn story(&self) -> &Story {
        self.story.get_or_init(|| self.story_file.read())
    }

    pub fn boot_id(&self) -> String {
        self.inventory.boot_id().unwrap_or_default()
    }

    /// See [`Card`] for `has_been_working`.
    pub fn examine(
        &self,
        gpu: &Gpu,
        has_been_working: bool,
        leftovers: &[LeftoverName],
    ) -> Examination {
        let _waiting = worker::waiting_for(&gpu.uuid);
        let (settings, past) = (self.settings, self.story().card(&gpu.uuid));
        let mut found = Examination {
            gpu: Some(gpu.uuid.clone()),
            pci: gpu.pci,
            boot_id: self.boot_id(),
            uptime: self.inventory.uptime(),
            ..Examination::default()
        };
        let card = Card {
            gpu,
            inventory: self.inventory,
            nvlinks: Links {
                present: links::count_nvlinks(gpu, settings.nvlinks),
                configured: settings.nvlinks,
                most_before: past.map_or(0, |past| past.most_nvlinks),
            },
            lanes: Links {
                present: gpu.ask(|device| device.pcie_width()),
                configured: settings.pcie_width,
                most_before: past.map_or(0, |past| past.most_lanes),
            },
            has_been_working,
            seconds_without_fabric: self.story().age_of(SignalName::Fabric, &found),
            excused_errors: self.note_errors(gpu, &found.boot_id),
            leftovers,
            deadline: self.deadline,
        };
        self.read_signals(&card, &mut found);
        let serial = || gpu.read_if_possible(|device| device.serial());
        found.presence = Presence::Answers(Description {
            minor: gpu.minor,
            serial: past.is_none().then(serial).flatten(),
            nvlinks: card.nvlinks.present.unwrap_or(0),
            lanes: card.lanes.present.unwrap_or(0),
        });
        // The log comes last, since starting the driver and reading the card can cause an Xid.
        self.read_xids(gpu, &mut found);
        found
    }

    /// Stores an AMD card's count of uncorrected errors, and returns how many of them are excused.
    fn note_errors(&self, gpu: &Gpu, boot_id: &str) -> u64 {
        let Some(pci) = gpu.pci.filter(|_| gpu.vendor() == Vendor::Amd) else { return 0 };
        let count = gpu.read_if_possible(|device| {
            device.ecc_errors(EccKind::Uncorrected, EccCounter::Volatile)
        });
        let (log, _) = self.kernel_log.update(boot_id, |log| {
            log.cards.entry(pci).or_default().note_errors(count, log.next_sequence);
        });
        log.of(gpu.pci).errors.map_or(0, |errors| errors.excused)
    }

    fn read_signals(&self, card: &Card, found: &mut Examination) {
        let (vendor, mut failures) = (self.inventory.vendor(), Vec::new());
        for signal in signals_of(vendor)
            .iter()
            .filter(|signal| self.settings.level_of(signal) != Level::Ignore)
        {
            match signal.look.map(|look| look(card)) {
                None | Some(Ok(None)) => {}
                Some(Ok(Some(symptom))) => {
                    self.settings.finding(signal, symptom).into_iter().for_each(|it| found.add(it))
                }
                Some(Err(error)) => {
                    found.unknown.push(signal.name);
                    failures.push(error);
                }
            }
        }
        for error in failures {
            let finding = match error {
                // Only root may read some values, and a driver may reject a field that it does not know.
                DriverError::NotSupported | DriverError::NoPermission | DriverError::BadValue => {
                    None
                }
                // The log will say how the reset has ended.
                DriverError::Busy => None,
                DriverError::Lost | DriverError::NeedsReset => {
                    Some(unanswering(Some(&error), &error, found, vendor))
                }
                error => {
                    let text = format!(
                        "cannot be checked in full: {}",
                        text::one_line(&error.to_string(), 200)
                    );
                    let remedy = match vendor {
                        Vendor::Nvidia => "see what nvidia-smi -q and dmesg say".to_owned(),
                        Vendor::Amd => vendor.where_to_look(),
                    };
                    Some(Finding::new(SignalName::Driver, Level::Warn, text, remedy))
                }
            };
            finding.into_iter().for_each(|finding| found.add(finding));
        }
    }

    fn read_xids(&self, gpu: &Gpu, found: &mut Examination) {
        let Some(pci) = gpu.pci else { return };
        self.kernel_log.mark(pci);
        let log = self.kernel_log.xids(&found.boot_id);
        let (before, position) = (log.of(gpu.pci), log.next_sequence);
        if before.standing.is_empty() && !before.has_dropped_out {
            return;
        }
        // An answer from before the log was read would make a new Xid look as if a reset had ended it.
        let action = gpu.read_if_possible(|device| device.field(Field::RecoveryAction));
        let (log, _) =
            self.kernel_log.update(&found.boot_id, |log| match (log.cards.get_mut(&pci), action) {
                (Some(xids), Some(0)) => xids.note_that_no_reset_is_asked(position),
                (Some(xids), Some(action)) if recovery_action::asks_for_reset(action) => {
                    xids.reset_asked_at = xids.reset_asked_at.max(Some(position));
                }
                _ => {}
            });
        let after = log.of(gpu.pci);
        let mut healed = before;
        healed.standing.retain(|number, _| !after.standing.contains_key(number));
        let name = |finding: Finding| finding.on(Some(&gpu.uuid), gpu.pci);
        found.healed =
            xid::findings(&healed, None, pci, self.settings).into_iter().map(name).collect();
        xid::findings(&after, action, pci, self.settings)
            .into_iter()
            .for_each(|finding| found.add(finding));
        if after.has_dropped_out {
            let text =
                "has fallen off the bus or failed to start since the boot, and answers again";
            found.add(Finding::new(SignalName::Lost, Level::Warn, text, "see what dmesg says"));
        }
    }
}

/// Starts the examination of a card that has not answered. Only the kernel's log can add to what is known.
pub fn of_silent_card(
    (gpu, pci): (Option<GpuUuid>, Option<PciId>),
    xids: &CardXids,
    (boot_id, uptime): (&str, f64),
    settings: &Settings,
) -> Examination {
    let from_card =
        ALL.into_iter().filter(|signal| signal.look.is_some()).map(|signal| signal.name);
    let (boot_id, unknown) = (boot_id.to_owned(), from_card.chain([SignalName::Lost]).collect());
    let mut found = Examination { gpu, pci, boot_id, uptime, unknown, ..Examination::default() };
    for finding in pci.iter().flat_map(|pci| xid::findings(xids, None, *pci, settings)) {
        found.add(finding);
    }
    if xids.has_dropped_out {
        found.add(lost("has fallen off the bus or failed to start", &found));
    }
    found
}

/// The finding for a card that gives `cause` in place of an answer. `words` say what was asked.
pub fn unanswering(
    cause: Option<&DriverError>,
    words: &dyn Display,
    card: &Examination,
    vendor: Vendor,
) -> Finding {
    let text = format!("does not answer: {words}");
    match cause {
        Some(DriverError::Lost | DriverError::NotFound) => lost(&text, card),
        // Such a card is unusable, whatever level the site has given the signal.
        Some(DriverError::NeedsReset) => {
            let (text, remedy) =
                (recovery_action::needs("a reset"), recovery_action::SIGNAL.remedy.0);
            Finding::new(SignalName::RecoveryAction, Level::Fail, text, remedy).needing(Need::Reset)
        }
        _ => Finding::new(SignalName::Lost, Level::Fail, text, vendor.where_to_look()),
    }
}

/// The finding for a card that is surely gone. A plain `recover` cannot help, since it needs the card to answer.
pub fn lost(text: &str, card: &Examination) -> Finding {
    let name =
        card.pci.map(PciId::as_in_kernel).or(card.gpu.as_ref().map(|uuid| uuid.short().to_owned()));
    let forget = name.map(|name| {
        format!(", or if the card is gone for good run gpumode recover --forget {name}")
    });
    let remedy = format!("drain the node and reboot it{}", forget.unwrap_or_default());
    Finding::new(SignalName::Lost, Level::Fail, text, remedy).needing(Need::Reset)
}
