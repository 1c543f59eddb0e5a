//! What each card has been through, and what has been done about it. No I/O.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::examination::{Examination, Presence};
use super::name::XidNumber;
use super::service::Service;
use super::signal::{REPLACE, Remedy, Signal, Symptom};
use super::{Finding, Level, Need, SignalName};
use crate::gpu::{GpuUuid, PciId};

const MOST_FAULTS: usize = 3;
const WITHIN_SECONDS: u64 = 30 * 24 * 3600;

/// The card has had a fault of its memory or its bus again and again, though it was reset in between.
pub const REPEATS: Signal = Signal {
    name: SignalName::Repeats,
    default_level: Level::Fail,
    remedy: Remedy(
        "ask its supplier for a replacement, or run gpumode recover --forget on it to try it again",
        REPLACE.1,
    ),
    look: None,
};

/// These fields are a stored format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Story {
    pub(super) version: u64,
    /// Each change raises this number, which tells the newer of two copies.
    pub(super) edition: u64,
    boot_id: String,
    /// The story is from before this boot, so the node does not forget it when it reboots.
    pub has_outlasted_a_boot: bool,
    /// The most cards that the node has had at once.
    pub most_cards: usize,
    cards: BTreeMap<GpuUuid, CardStory>,
    findings: Vec<Standing>,
    pub service: Service,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CardStory {
    /// This is `None` once the card has been taken out of the node.
    pub pci: Option<PciId>,
    pub minor: Option<u32>,
    pub serial: Option<String>,
    pub most_nvlinks: u32,
    pub most_lanes: u32,
    /// When each recent fault of the memory or the bus was first seen, in seconds since 1970.
    faults: Vec<u64>,
    /// The boot of the last of those faults, until the card is seen to be free of it.
    at_fault_in: Option<String>,
    repeats: bool,
}

/// A finding that has been raised, and not yet cleared.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Standing {
    finding: Finding,
    boot_id: String,
    /// The seconds since that boot when the finding was first seen in it.
    uptime: f64,
}

/// A change for the history.
pub enum Turn {
    Raised(Finding),
    Cleared(Finding),
}

impl Story {
    pub fn card(&self, gpu: &GpuUuid) -> Option<&CardStory> {
        self.cards.get(gpu)
    }

    /// The cards that were in the node when they were last looked for.
    pub fn installed_cards(&self) -> impl Iterator<Item = (&GpuUuid, &CardStory)> {
        self.cards.iter().filter(|(_, card)| card.pci.is_some())
    }

    pub fn card_at(&self, pci: PciId) -> Option<&GpuUuid> {
        self.cards.iter().find(|(_, card)| card.pci == Some(pci)).map(|(gpu, _)| gpu)
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().map(|standing| &standing.finding)
    }

    /// For how many seconds of this boot the examined card has had a finding of `signal`.
    pub fn age_of(&self, signal: SignalName, look: &Examination) -> f64 {
        let is_own = |it: &&Standing| {
            it.is_about(look) && it.finding.signal == signal && it.boot_id == look.boot_id
        };
        self.findings.iter().find(is_own).map_or(0.0, |standing| look.uptime - standing.uptime)
    }

    /// Returns all that stands against the examined card: what was found, and what is not known to have ended.
    pub fn verdict_on(
        &self,
        look: &Examination,
        now: u64,
        level_of_repeats: Option<Level>,
    ) -> Vec<Finding> {
        let mut story = self.clone();
        story.take_in(look, now, level_of_repeats);
        let standing =
            story.findings.into_iter().filter(|it| it.is_about(look)).map(|it| it.finding);
        let is_unseen =
            |old: &Finding| look.findings.iter().all(|found| found.signal != old.signal);
        look.findings.iter().cloned().chain(standing.filter(is_unseen)).collect()
    }

    /// `now` is in seconds since 1970. `level_of_repeats` is the level that the site has given that signal.
    pub fn take_in(
        &mut self,
        look: &Examination,
        now: u64,
        level_of_repeats: Option<Level>,
    ) -> Vec<Turn> {
        self.has_outlasted_a_boot |= !self.boot_id.is_empty() && self.boot_id != look.boot_id;
        self.boot_id.clone_from(&look.boot_id);
        self.note_presence(look);

        let mut turns = Vec::from_iter(look.healed.iter().filter_map(|it| self.raise(it, look)));
        let has_ended = |it: &mut Standing| it.is_about(look) && it.is_ended_by(look);
        turns.extend(self.findings.extract_if(.., has_ended).map(|it| Turn::Cleared(it.finding)));
        turns.extend(
            look.findings.iter().filter(|it| is_kept(it)).filter_map(|it| self.raise(it, look)),
        );

        let repeats = self.count_faults(look, now) && !matches!(look.presence, Presence::Removed);
        let symptom =
            Symptom::grave("has had a fault of its memory or its bus three times in 30 days");
        match REPEATS.finding(symptom, level_of_repeats).filter(|_| repeats) {
            Some(finding) => {
                turns.extend(self.raise(&finding.on(look.gpu.as_ref(), look.pci), look))
            }
            None => turns.extend(
                self.clear(look, |finding| finding.signal == SignalName::Repeats)
                    .map(Turn::Cleared),
            ),
        }
        turns
    }

    /// Drops what stands against a card, and what it has had. Returns the findings that this clears.
    /// Faults still count toward `repeats` unless that is raised, since a reset may need a `--forget`.
    pub fn forget(&mut self, card: &Examination) -> Vec<Finding> {
        if let Some(own) = card.gpu.as_ref().and_then(|gpu| self.cards.get_mut(gpu)) {
            (own.most_nvlinks, own.most_lanes) = (0, 0);
            if std::mem::take(&mut own.repeats) {
                own.faults.clear();
            }
            if matches!(card.presence, Presence::Removed) && own.pci.take().is_some() {
                self.most_cards = self.most_cards.saturating_sub(1);
            }
        }
        self.clear(card, |_| true).collect()
    }

    fn note_presence(&mut self, look: &Examination) {
        let Some(gpu) = &look.gpu else { return };
        match &look.presence {
            Presence::Answers(description) => {
                // The card may have replaced another in its slot.
                for (_, other) in self.cards.iter_mut().filter(|(other, _)| *other != gpu) {
                    other.pci.take_if(|pci| Some(*pci) == look.pci);
                }
                let card = self.cards.entry(gpu.clone()).or_default();
                (card.pci, card.minor) = (look.pci, description.minor);
                card.serial = card.serial.take().or(description.serial.clone());
                card.most_nvlinks = card.most_nvlinks.max(description.nvlinks);
                card.most_lanes = card.most_lanes.max(description.lanes);
            }
            // The card's faults count even if it has never answered.
            Presence::Silent => drop(
                self.cards
                    .entry(gpu.clone())
                    .or_insert_with(|| CardStory { pci: look.pci, ..CardStory::default() }),
            ),
            Presence::Removed => {
                self.cards.entry(gpu.clone()).and_modify(|card| card.pci = None);
            }
        }
        // A cloud node gets other cards at each start, so only those with a past are kept.
        self.cards
            .retain(|other, card| other == gpu || card.pci.is_some() || !card.faults.is_empty());
    }

    /// Returns a turn if the finding is new, or has a new level.
    fn raise(&mut self, finding: &Finding, look: &Examination) -> Option<Turn> {
        let mut new = Standing {
            // Every user can read the story.
            finding: finding.clone().naming(None),
            boot_id: look.boot_id.clone(),
            uptime: look.uptime,
        };
        let is_same = |it: &&mut Standing| it.is_about(look) && it.finding.signal == finding.signal;
        let Some(old) = self.findings.iter_mut().find(is_same) else {
            self.findings.push(new);
            return Some(Turn::Raised(finding.clone()));
        };
        let is_of_this_boot = old.boot_id == new.boot_id;
        // A text can have a number that keeps changing, and that must not cost each run a write.
        if is_of_this_boot
            && (old.finding.level, old.finding.needs) == (finding.level, finding.needs)
        {
            return None;
        }
        new.uptime = if is_of_this_boot { old.uptime } else { new.uptime };
        *old = new;
        Some(Turn::Raised(finding.clone()))
    }

    fn clear(
        &mut self,
        card: &Examination,
        is_chosen: impl Fn(&Finding) -> bool,
    ) -> impl Iterator<Item = Finding> {
        self.findings
            .extract_if(.., move |it| it.is_about(card) && is_chosen(&it.finding))
            .map(|it| it.finding)
    }

    /// Counts a fault once, however many findings it causes and however long it lasts. Returns whether
    /// the card has had too many.
    fn count_faults(&mut self, look: &Examination, now: u64) -> bool {
        let is_at_fault =
            self.findings.iter().any(|it| it.is_about(look) && is_cards_fault(&it.finding));
        let Some(card) = look.gpu.as_ref().and_then(|gpu| self.cards.get_mut(gpu)) else {
            return false;
        };
        if look.healed.iter().any(is_cards_fault) {
            card.count_fault(&look.boot_id, now);
            card.at_fault_in = None;
        }
        if is_at_fault {
            card.count_fault(&look.boot_id, now);
        } else if matches!(look.presence, Presence::Answers(_)) {
            card.at_fault_in = None;
        }
        card.repeats
    }
}

impl CardStory {
    pub fn recent_faults(&self, now: u64) -> usize {
        self.faults.iter().filter(|time| now.saturating_sub(**time) < WITHIN_SECONDS).count()
    }

    fn count_fault(&mut self, boot_id: &str, now: u64) {
        if self.at_fault_in.replace(boot_id.to_owned()).as_deref() != Some(boot_id) {
            self.faults.retain(|time| now.saturating_sub(*time) < WITHIN_SECONDS);
            self.faults.push(now);
            self.repeats |= self.faults.len() >= MOST_FAULTS;
        }
    }
}

impl Standing {
    fn is_about(&self, look: &Examination) -> bool {
        look.is_about(self.finding.gpu.as_ref(), self.finding.pci)
    }

    fn is_ended_by(&self, look: &Examination) -> bool {
        let (signal, is_of_this_boot) = (self.finding.signal, self.boot_id == look.boot_id);
        let is_found = look.findings.iter().any(|finding| finding.signal == signal);
        // Another run may have raised the finding while this look was under way.
        let is_newer = is_of_this_boot && self.uptime > look.uptime;
        let may_last = is_of_this_boot || self.finding.needs == Some(Need::Replacement);
        signal != SignalName::Repeats
            && !(is_found || is_newer || (may_last && look.unknown.contains(&signal)))
    }
}

/// A leftover is its user's business, and says nothing about the card.
fn is_kept(finding: &Finding) -> bool {
    finding.signal != SignalName::Leftovers && finding.level != Level::Unknown
}

/// Whether the finding shows a fault of the card's memory or bus. One user's program can raise a
/// recovery action, or a fault of the fabric or the driver, on every card. So those never count.
fn is_cards_fault(finding: &Finding) -> bool {
    use SignalName::{EccUncorrected, Lost, OneXid, RemapPending, RetirementPending};
    let is_of_memory_or_bus = match finding.signal {
        OneXid(XidNumber(number)) => [48, 64, 79, 95, 140, 167, 171, 172].contains(&number),
        signal => matches!(signal, Lost | EccUncorrected | RemapPending | RetirementPending),
    };
    is_of_memory_or_bus && finding.level == Level::Fail && finding.needs == Some(Need::Reset)
}
