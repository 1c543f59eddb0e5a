//! One card's life, on every node and in every slot that it has been in. It goes to the card's
//! supplier, so it names no user and no job.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use crate::gpu::{GpuUuid, PciId};
use crate::node::health::{Level, SignalName};
use crate::node::history::{Action, Entry};
use crate::node::site::NodeFile;
use crate::node::spool::HoldId;
use crate::node::usage::{Usage, sum_of_known};
use crate::os::{clock, text};

/// These signals are about what jobs have done, and their entries name jobs and processes.
const ABOUT_JOBS: [SignalName; 6] = {
    use SignalName::{Drift, EndedJob, Leftovers, MemoryHeld, Mps, Unrestored};
    [Drift, EndedJob, Leftovers, MemoryHeld, Mps, Unrestored]
};

/// The fields are a public interface.
#[derive(Serialize)]
pub struct Life {
    pub gpu: GpuUuid,
    pub serial: Option<String>,
    pub name: Option<String>,
    /// The card in the newest verdict that has it.
    pub last_seen: Option<LastSeen>,
    pub stays: Vec<Stay>,
    pub events: Vec<Event>,
    /// The nodes that are out of service for this card, as of the entry that was taken in last.
    #[serde(skip)]
    drained: HashSet<String>,
}

#[derive(Serialize)]
pub struct LastSeen {
    pub time: String,
    pub node: String,
    pub pci: Option<PciId>,
    pub state: String,
}

/// The card's time in one slot of one node.
#[derive(Default, Serialize)]
pub struct Stay {
    pub node: String,
    pub pci: Option<PciId>,
    pub first: String,
    pub last: String,
    /// The failing findings that were raised, by their signals.
    pub failures: BTreeMap<String, u64>,
    /// The boots in which the card had a job.
    pub boots: usize,
    pub jobs: u64,
    pub job_hours: f64,
    pub ecc_corrected: Option<u64>,
    pub ecc_uncorrected: Option<u64>,
    /// How many jobs saw each Xid.
    pub xids: BTreeMap<u32, u64>,
    #[serde(skip)]
    last_boot: Option<u32>,
}

#[derive(Serialize)]
pub struct Event {
    pub time: String,
    pub node: String,
    pub action: Action,
    pub text: String,
}

/// The cards that have `name` as their serial number, or as the start of their UUID. The two GPUs of
/// one board share a serial number.
pub fn cards_named<'f>(name: &str, files: &'f [NodeFile]) -> Vec<&'f GpuUuid> {
    let start = GpuUuid::try_from(name.to_owned()).ok();
    let is_named = |(gpu, serial): &(&GpuUuid, &Option<String>)| {
        serial.as_ref().is_some_and(|serial| serial.eq_ignore_ascii_case(name))
            || start.as_ref().is_some_and(|start| gpu.starts_with(start))
    };
    let cards = files.iter().flat_map(|file| &file.cards_ever);
    text::distinct(cards.filter(is_named).map(|(gpu, _)| gpu))
}

impl Life {
    /// Starts with what the nodes' files know. The rest comes from [`Self::take_in`].
    pub fn of(gpu: &GpuUuid, files: &[NodeFile]) -> Self {
        let sightings = files.iter().filter_map(|file| {
            let verdict = file.verdict.as_ref()?;
            let card = verdict.cards.iter().find(|card| card.gpu.as_ref() == Some(gpu))?;
            Some((verdict.time, &file.node, card))
        });
        let newest = sightings.max_by_key(|(time, ..)| *time);
        Self {
            gpu: gpu.clone(),
            serial: files.iter().find_map(|file| file.cards_ever.get(gpu)?.clone()),
            name: files.iter().find_map(|file| file.models.get(gpu).cloned()),
            last_seen: newest.map(|(time, node, card)| LastSeen {
                time: clock::in_utc(time),
                node: node.clone(),
                pci: card.pci,
                state: card.state.clone(),
            }),
            stays: Vec::new(),
            events: Vec::new(),
            drained: HashSet::new(),
        }
    }

    /// Takes every entry of the card's nodes, in the order of time, with its node's name in the folder.
    pub fn take_in(&mut self, node: &str, entry: &Entry) {
        let is_own = entry.gpu.as_ref() == Some(&self.gpu);
        if is_own {
            self.stay_of(node, entry).take_in(entry);
        }
        let is_about_jobs =
            |signal: &SignalName| entry.findings.iter().any(|it| it.signal == signal.to_string());
        let text = match (&entry.action, &entry.usage) {
            _ if entry.usage.is_none() && ABOUT_JOBS.iter().any(is_about_jobs) => None,
            (Action::Finding | Action::Cleared, _) if is_own => entry.message.clone(),
            (Action::Drain | Action::Reboot, _) if is_own => {
                self.drained.insert(node.to_owned());
                entry.message.clone()
            }
            (Action::Test, _) if self.drained.contains(node) => entry.message.clone(),
            (Action::Resume, _) if self.drained.remove(node) => entry.message.clone(),
            (Action::EccReset, _) if is_own => Some("its ECC counts were cleared".to_owned()),
            (_, Some(Usage { ecc_uncorrected: Some(errors @ 1..), .. })) if is_own => {
                let errors = text::counted(*errors as usize, "uncorrected memory error");
                Some(format!("a job has had {errors} on it"))
            }
            _ => None,
        };
        let (time, action) = (entry.time.clone(), entry.action.clone());
        self.events.extend(text.map(|text| Event { time, node: node.to_owned(), action, text }));
    }

    fn stay_of(&mut self, node: &str, entry: &Entry) -> &mut Stay {
        let goes_on = |stay: &mut Stay| {
            stay.node == node && stay.pci.zip(entry.pci).is_none_or(|(old, new)| old == new)
        };
        let new = || Stay { node: node.to_owned(), first: entry.time.clone(), ..Stay::default() };
        let stay = self.stays.pop_if(goes_on).unwrap_or_else(new);
        self.stays.push(stay);
        let last = self.stays.len() - 1;
        &mut self.stays[last]
    }
}

impl Stay {
    fn take_in(&mut self, entry: &Entry) {
        (self.pci, self.last) = (self.pci.or(entry.pci), entry.time.clone());
        let raised = entry.findings.iter().filter(|_| entry.action == Action::Finding);
        for finding in raised.filter(|it| it.level == Level::Fail.word()) {
            *self.failures.entry(finding.signal.clone()).or_default() += 1;
        }
        // Only a prolog is sure to be logged in its own boot.
        if let Some(hold) = entry.over_before.and(entry.hold.as_deref()).and_then(HoldId::parse) {
            self.boots += usize::from(self.last_boot.replace(hold.boot) != Some(hold.boot));
        }
        let Some(usage) = &entry.usage else { return };
        self.jobs += 1;
        self.job_hours += usage.seconds.unwrap_or(0.0) / 3600.0;
        self.ecc_corrected = sum_of_known([self.ecc_corrected, usage.ecc_corrected]);
        self.ecc_uncorrected = sum_of_known([self.ecc_uncorrected, usage.ecc_uncorrected]);
        usage.xids.iter().flatten().for_each(|xid| *self.xids.entry(*xid).or_default() += 1);
    }
}
