//! What the site's folder has of one node as it is now. These fields are a stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::gpu::{GpuUuid, PciId};
use crate::node::health::{Finding, Level, SignalName, Story};
use crate::node::history::Position;
use crate::node::survey::{Row, Survey};
use crate::os::clock;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeFile {
    pub node: String,
    /// This is `None` until the node has run `check --apply`.
    pub verdict: Option<Verdict>,
    /// Every card that the node has had, with its serial number.
    pub cards_ever: BTreeMap<GpuUuid, Option<String>>,
    /// The name of each such card's model, if a verdict has had it.
    pub models: BTreeMap<GpuUuid, String>,
    /// How much of the node's history is in the folder.
    pub(super) delivered: Option<Position>,
    /// The month of the last entries that the node has delivered.
    pub(super) last_month: Option<String>,
}

/// Signals, levels and states are kept as text, so that the verdict of a later release can be read.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Verdict {
    /// In seconds since 1970.
    pub time: u64,
    /// The time since the node's verdict before this one, but at least half of that one's interval. So a
    /// check by hand does not make the node look overdue.
    pub interval_seconds: Option<u64>,
    pub release: String,
    /// Why gpumode keeps the node out of service, if it does.
    pub reason: Option<String>,
    /// The gravest comes first.
    pub findings: Vec<FindingInVerdict>,
    pub cards: Vec<CardInVerdict>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FindingInVerdict {
    pub gpu: Option<GpuUuid>,
    pub pci: Option<PciId>,
    pub signal: String,
    pub level: String,
    pub text: String,
    pub remedy: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct CardInVerdict {
    pub gpu: Option<GpuUuid>,
    pub pci: Option<PciId>,
    pub serial: Option<String>,
    pub name: Option<String>,
    /// As `status` has it.
    pub state: String,
    /// The faults of its memory or its bus in the last 30 days.
    pub recent_faults: usize,
}

impl Verdict {
    pub fn of(survey: &Survey, story: &Story, reason: Option<String>) -> Self {
        let time = clock::unix_seconds();
        let card = |row: &Row| {
            let past = row.uuid.as_ref().and_then(|gpu| story.card(gpu));
            CardInVerdict {
                gpu: row.uuid.clone(),
                pci: row.pci,
                serial: past.and_then(|past| past.serial.clone()),
                name: row.name.clone(),
                state: row.state.word(),
                recent_faults: past.map_or(0, |past| past.recent_faults(time)),
            }
        };
        // A verdict that arrives shows that the node is no longer behind.
        let findings = survey.findings.iter().filter(|it| it.signal != SignalName::Site);
        Self {
            time,
            interval_seconds: None,
            release: env!("CARGO_PKG_VERSION").to_owned(),
            reason,
            findings: findings.map(FindingInVerdict::of).collect(),
            cards: survey.gpus.iter().map(card).collect(),
        }
    }

    /// A hook may have found a card sick, and drained the node, since the last health check.
    pub(super) fn with_failures_of(mut self, story: &Story) -> Self {
        for found in story.findings().filter(|it| it.level == Level::Fail).map(FindingInVerdict::of)
        {
            let is_same = |it: &FindingInVerdict| it.signal == found.signal && it.pci == found.pci;
            if !self.findings.iter().any(is_same) {
                self.findings.insert(0, found);
            }
        }
        self
    }
}

impl FindingInVerdict {
    fn of(Finding { gpu, pci, signal, level, text, remedy, .. }: &Finding) -> Self {
        let (gpu, text, remedy) = (gpu.clone(), text.clone(), remedy.clone());
        Self { gpu, pci: *pci, signal: signal.to_string(), level: level.word(), text, remedy }
    }

    /// A level that only a later release has is unknown.
    pub fn level(&self) -> Level {
        let known = [Level::Ignore, Level::Warn, Level::Fail];
        known.into_iter().find(|level| level.word() == self.level).unwrap_or(Level::Unknown)
    }

    pub fn is_about(&self, card: &CardInVerdict) -> bool {
        match (&self.gpu, &card.gpu) {
            (Some(own), Some(cards)) => own == cards,
            _ => self.pci.is_some() && self.pci == card.pci,
        }
    }
}

impl NodeFile {
    pub(super) fn take_verdict(&mut self, verdict: Verdict) {
        for card in &verdict.cards {
            card.gpu.iter().for_each(|gpu| self.note_card(gpu, card.serial.as_ref()));
            self.models.extend(card.gpu.clone().zip(card.name.clone()));
        }
        let interval_seconds = match &self.verdict {
            Some(last) if last.time == verdict.time => last.interval_seconds,
            Some(last) => {
                verdict.time.checked_sub(last.time).max(last.interval_seconds.map(|it| it / 2))
            }
            None => None,
        };
        self.verdict = Some(Verdict { interval_seconds, ..verdict });
    }

    pub(super) fn note_card(&mut self, gpu: &GpuUuid, serial: Option<&String>) {
        let known = self.cards_ever.entry(gpu.clone()).or_default();
        *known = serial.cloned().or(known.take());
    }
}
