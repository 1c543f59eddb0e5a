//! One line of the history, and how a run's report becomes lines.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::Action;
use crate::gpu::{CardId, GpuUuid, Mode, PciId};
use crate::job::{Job, Outcome};
use crate::node::event::{Arrival, Departure, Event, Message};
use crate::node::health::Finding;
use crate::node::report::Report;
use crate::node::spool::GpuState;
use crate::node::usage::{JobKey, Sighting, Usage};
use crate::os::{host, text};
use crate::setting::State;

/// Raise this version when a field changes its meaning. A new field needs no new version.
pub const VERSION: u64 = 1;
const LONGEST_MESSAGE: usize = 1000;
const LONGEST_NAME: usize = 256;

/// An entry's fields are a public interface.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Entry {
    pub version: u64,
    pub time: String,
    pub node: Option<String>,
    pub action: Action,
    pub scheduler: Option<String>,
    pub job: Option<String>,
    pub step: Option<u32>,
    /// The job's owner, or the operator.
    pub user: Option<String>,
    /// The job's owner.
    pub uid: Option<u32>,
    pub account: Option<String>,
    pub queue: Option<String>,
    pub gpu: Option<GpuUuid>,
    pub minor: Option<u32>,
    pub pci: Option<PciId>,
    pub serial: Option<String>,
    pub before: Option<Settings>,
    pub after: Option<Settings>,
    pub outcome: String,
    pub message: Option<String>,
    /// `message` is the administrator's, and may name other users' jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_for_owner: Option<String>,
    #[serde(default)]
    pub findings: Vec<FindingInEntry>,
    /// A number that differs between the runs of a requeued job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<u64>,
    /// How many nodes the job has, if there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_nodes: Option<u32>,
    /// The entry that starts a job's time on a card has the same name as the entry with its usage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<String>,
    /// See [`Arrival::over_before`]. Only the starting entry has this field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub over_before: Option<u64>,
    /// Totals expect the last three fields in this order.
    pub usage: Option<Usage>,
}

/// The names are kept as text, so that an entry of a later release can be read.
#[derive(Clone, Serialize, Deserialize)]
pub struct FindingInEntry {
    pub signal: String,
    pub level: String,
}

impl From<&Finding> for FindingInEntry {
    fn from(finding: &Finding) -> Self {
        Self { signal: finding.signal.to_string(), level: finding.level.word() }
    }
}

impl Entry {
    /// An entry about the node's health and not about a job. It names the card of the first finding.
    pub fn of_node(action: Action, outcome: Outcome, message: &str, findings: &[&Finding]) -> Self {
        Self {
            version: VERSION,
            time: now(),
            node: Some(short_host_name()),
            action,
            gpu: findings.first().and_then(|finding| finding.gpu.clone()),
            pci: findings.first().and_then(|finding| finding.pci),
            outcome: outcome.word().to_owned(),
            message: Some(text::one_line(message, LONGEST_MESSAGE)),
            findings: findings.iter().map(|finding| (*finding).into()).collect(),
            ..Self::default()
        }
    }

    pub fn for_owner(&self) -> Self {
        Self { message: self.message_for_owner.clone(), message_for_owner: None, ..self.clone() }
    }

    /// `None` unless the entry starts a job's time on a card, or has its usage.
    pub fn sighting(&self) -> Option<Sighting> {
        let Self { scheduler, job, user, node, time, hold, usage, .. } = self.clone();
        (usage.is_some() || hold.is_some()).then_some(Sighting {
            job: JobKey { scheduler: scheduler?, id: job?, user },
            card: CardId { uuid: self.gpu.clone()?, minor: self.minor, pci: self.pci },
            node,
            time,
            hold,
            run: self.run,
            nodes: self.job_nodes,
            usage,
        })
    }

    /// Returns `None` for a line that is torn, or of a newer format.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut entry: Self = serde_json::from_slice(line).ok()?;
        entry.usage.iter_mut().for_each(Usage::upgrade);
        (entry.version <= VERSION).then_some(entry)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    mode: Option<Mode>,
    power_watts: Option<u32>,
    mps: bool,
}

impl Settings {
    fn of(GpuState { settings, mps }: &GpuState) -> Self {
        let State { mode, power_milliwatts: _, accounting: _ } = *settings;
        Self { mode, power_watts: settings.power_watts(), mps: mps.is_some() }
    }

    pub fn label(&self) -> String {
        State::in_watts(self.mode, self.power_watts).label(self.mps)
    }
}

/// What ran, and for whom.
#[derive(Default)]
pub struct Invocation<'a> {
    pub action: Action,
    pub job: Option<&'a Job>,
    pub step: Option<u32>,
    pub operator: Option<String>,
}

impl Invocation<'_> {
    /// Returns an entry for each job and GPU. Trouble that concerns no GPU gets an entry too.
    pub fn entries(&self, report: &Report) -> Vec<Entry> {
        let run = self.entry(report);
        let mut entries: Vec<Entry> = Vec::new();
        for change in report.changes() {
            match entries.last_mut().filter(|entry| entry.gpu.as_ref() == Some(&change.card.uuid)) {
                // A second change of the same GPU is a rollback.
                Some(entry) => entry.after = Some(Settings::of(&change.after)),
                None => entries.push(Entry {
                    gpu: Some(change.card.uuid.clone()),
                    minor: change.card.minor,
                    pci: change.card.pci,
                    before: Some(Settings::of(&change.before)),
                    after: Some(Settings::of(&change.after)),
                    ..run.clone()
                }),
            }
        }
        for event in report.events() {
            if let Event::Arrived(arrival) = event {
                add_arrival(arrival, &run, &mut entries);
            }
        }
        let departed: Vec<Entry> =
            report.departures().map(|left| self.departure(left, report, &run, &entries)).collect();
        if !self.is_prolog() {
            entries.retain(|entry| departed.iter().all(|left| left.gpu != entry.gpu));
        }
        let mut entries = [departed, entries].concat();
        if !self.is_prolog() {
            keep_messages_with_their_gpus(&mut entries, report);
        }
        let shows_outcome = entries.iter().any(|entry| entry.outcome == run.outcome);
        if report.outcome() != Outcome::Done && !shows_outcome {
            // The entry is filed under the card that has caused the trouble, if one has.
            let cause = Finding::most_telling(report.findings()).and_then(Finding::card);
            let card = cause.or_else(|| report.first_fault()?.card);
            let (pci, minor) = card.as_ref().map_or((None, None), |card| (card.pci, card.minor));
            entries.push(Entry { gpu: card.map(|card| card.uuid), pci, minor, ..run });
        }
        let for_owner = report.messages_for_owner();
        for entry in &mut entries {
            let is_of_run = self.job.is_some_and(|job| {
                (entry.job.as_deref(), entry.uid)
                    == (Some(&job.id.to_string()), job.uid.or(entry.uid))
            });
            let is_about_card = |message: &&Message| {
                let cards =
                    message.card.as_ref().zip(entry.gpu.as_ref()).filter(|_| !self.is_prolog());
                cards.is_none_or(|(card, own)| card.uuid == *own)
            };
            entry.message_for_owner =
                join(for_owner.iter().filter(is_about_card)).filter(|_| is_of_run);
            if let Some(job) = self.job.filter(|_| is_of_run && entry.action != Action::Takeover) {
                // An epilog may already be told of the next run's restart count.
                let restarts = job.restarts.filter(|_| self.is_prolog()).map(u64::from);
                entry.run = job.run.serial.or(job.run.started).or(restarts);
                entry.job_nodes = job.nodes.filter(|count| *count > 1);
            }
            entry.node.get_or_insert_with(short_host_name);
            let own = report.findings().filter(|finding| finding.gpu == entry.gpu);
            entry.findings = own.map(FindingInEntry::from).collect();
        }
        entries
    }

    fn is_prolog(&self) -> bool {
        self.action == Action::Prolog
    }

    fn entry(&self, report: &Report) -> Entry {
        Entry {
            version: VERSION,
            time: now(),
            node: name(self.job.and_then(|job| job.node_name.as_ref())),
            action: self.action.clone(),
            scheduler: self.job.map(|job| job.scheduler.to_owned()),
            job: self.job.map(|job| job.id.to_string()),
            step: self.step,
            user: name(self.job.map_or(self.operator.as_ref(), |job| job.user.as_ref())),
            uid: self.job.and_then(|job| job.uid).or(report.owners_uid()),
            account: name(self.job.and_then(|job| job.account.as_ref())),
            queue: name(self.job.and_then(|job| job.queue.as_ref())),
            outcome: report.outcome().word().to_owned(),
            message: join(&report.all_messages()),
            ..Entry::default()
        }
    }

    fn departure(
        &self,
        left: &Departure,
        report: &Report,
        run: &Entry,
        changes: &[Entry],
    ) -> Entry {
        let change = changes.iter().find(|entry| entry.gpu.as_ref() == Some(&left.card.uuid));
        let mut entry = change.filter(|_| !self.is_prolog()).unwrap_or(run).clone();
        if self.is_prolog() {
            entry.action = Action::Takeover;
        }
        // Each GPU is put back on its own, whatever became of the others.
        if left.is_restored {
            entry.outcome = Outcome::Done.word().to_owned();
        }
        if report.failures_at_gate().any(|finding| finding.gpu.as_ref() == Some(&left.card.uuid)) {
            entry.outcome = Outcome::Fault.word().to_owned();
        }
        // A record from an older gpumode has no account, but the job's own epilog may know it.
        let own = self.job.filter(|job| job.scheduler == left.scheduler && job.id == left.job);
        Entry {
            node: name(left.node_name.as_ref().or_else(|| own?.node_name.as_ref())),
            scheduler: Some(left.scheduler.clone()),
            job: Some(left.job.to_string()),
            user: name(left.owner.as_ref()),
            uid: left.uid,
            account: name(left.account.as_ref().or_else(|| own?.account.as_ref())),
            queue: name(left.queue.as_ref().or_else(|| own?.queue.as_ref())),
            gpu: Some(left.card.uuid.clone()),
            minor: left.card.minor,
            pci: left.card.pci,
            hold: left.usage.as_ref().and(left.hold).map(|hold| hold.to_string()),
            usage: left.usage.clone(),
            ..entry
        }
    }
}

/// A card in MIG mode has had no change, and so has no entry yet.
fn add_arrival(
    Arrival { card, hold, over_before }: &Arrival,
    run: &Entry,
    entries: &mut Vec<Entry>,
) {
    let gpu = Some(card.uuid.clone());
    let place = entries.iter().position(|entry| entry.gpu == gpu).unwrap_or_else(|| {
        entries.push(Entry { gpu, minor: card.minor, pci: card.pci, ..run.clone() });
        entries.len() - 1
    });
    (entries[place].hold, entries[place].over_before) =
        (Some(hold.to_string()), Some(*over_before));
}

/// A message about one of the run's GPUs is left off the entries of the others. A prolog is exempt,
/// since one GPU's error is why its job gets none of them.
fn keep_messages_with_their_gpus(entries: &mut [Entry], report: &Report) {
    let gpus: Vec<GpuUuid> = entries.iter().filter_map(|entry| entry.gpu.clone()).collect();
    let messages = report.all_messages();
    for entry in entries {
        let Some(own) = &entry.gpu else { continue };
        let is_others = |card: &CardId| card.uuid != *own && gpus.contains(&card.uuid);
        entry.message = join(messages.iter().filter(|it| !it.card.as_ref().is_some_and(is_others)));
    }
}

fn join<'m>(messages: impl IntoIterator<Item = &'m Message>) -> Option<String> {
    let texts = Vec::from_iter(messages.into_iter().map(|message| message.text.as_str()));
    (!texts.is_empty()).then(|| text::one_line(&texts.join(" | "), LONGEST_MESSAGE))
}

pub(super) fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

fn name(name: Option<&String>) -> Option<String> {
    name.map(|name| name.chars().take(LONGEST_NAME).collect())
}

/// Schedulers usually name a node without its domain, and totals must see one name for one node.
fn short_host_name() -> String {
    host::own_name().chars().take_while(|c| *c != '.').collect()
}
