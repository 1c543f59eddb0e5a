//! What a run did, and the outcome that follows from it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::health::Finding;
use super::spool::{GpuState, Holder, MigJob};
use super::usage::Usage;
use crate::gpu::{CardId, GpuUuid, PciId};
use crate::job::{JobId, Outcome};
use crate::os::syslog::Severity;
use crate::os::text;

/// The list of GPUs is cut, so that it cannot push the cause off the end of a log line.
const LONGEST_GPU_LIST: usize = 2400;
const REFUSED: &str = "request refused: ";

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// The scheduler's names for the job's GPUs.
    Assigned(Vec<String>),
    /// The scheduler's adapter has answered, so any delay from now on is the driver's or the spool's.
    Allocated,
    /// See `Allocation::partial_view`.
    PartialView(Vec<u32>),
    /// A setting has failed on this card, which may be left with neither a change nor a record.
    FailedOn(GpuUuid, Option<PciId>),
    /// The job has MIG instances, which go on the spool if the job is to run.
    OnMig(Box<MigJob>),
    Settled(Change),
    /// The job is marked as ended on this GPU. This stands in for `Left` if the card never answers.
    Leaving(Departure),
    Left(Departure),
    /// A message for the job's owner.
    ForUser(String),
    /// A message for the job's owner that is true only while other jobs share the GPU.
    Overruled(String),
    /// A message for the administrator.
    ForAdmin(String),
    /// Tells the administrator what a job would have changed without `observe`.
    Foreseen(String),
    /// Tells the administrator that gpumode could not work out the job's GPUs, and changed nothing.
    Doubt(String),
    /// A finding on one of the job's GPUs, for the job's owner and the administrator alike.
    HealthFinding {
        finding: Finding,
        text: String,
        is_fault: bool,
    },
    Refusal(String),
    Shortage(String),
    Fault(String),
}

impl Event {
    pub fn fault(cause: impl ToString) -> Self {
        Self::Fault(cause.to_string())
    }

    pub fn refusal(cause: impl fmt::Display) -> Self {
        Self::Refusal(format!("{REFUSED}{cause}"))
    }

    /// Only a user who asked for a setting needs to hear that a GPU cannot take it.
    pub fn skipped(why: impl ToString, has_asked: bool) -> Self {
        if has_asked { Self::ForUser(why.to_string()) } else { Self::ForAdmin(why.to_string()) }
    }

    fn is_fault(&self) -> bool {
        matches!(self, Self::Fault(_) | Self::HealthFinding { is_fault: true, .. })
    }

    fn message(&self) -> Option<&str> {
        match self {
            Self::Assigned(_)
            | Self::Allocated
            | Self::PartialView(_)
            | Self::FailedOn(..)
            | Self::OnMig(_)
            | Self::Settled(_)
            | Self::Leaving(_)
            | Self::Left(_) => None,
            Self::ForUser(text)
            | Self::Overruled(text)
            | Self::ForAdmin(text)
            | Self::Foreseen(text)
            | Self::Doubt(text)
            | Self::HealthFinding { text, .. }
            | Self::Refusal(text)
            | Self::Shortage(text)
            | Self::Fault(text) => Some(text),
        }
    }
}

/// Holds one GPU's state from before a run and from after it, even if nothing changed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Change {
    pub card: CardId,
    pub before: GpuState,
    pub after: GpuState,
    /// The change rolls back an earlier change of the same run.
    pub undoes: bool,
}

/// Records that a job has left one GPU.
#[derive(Debug, Serialize, Deserialize)]
pub struct Departure {
    pub card: CardId,
    pub scheduler: String,
    pub job: JobId,
    pub owner: Option<String>,
    pub account: Option<String>,
    pub queue: Option<String>,
    /// The scheduler's name for this node.
    pub node_name: Option<String>,
    /// This is `None` if an earlier run has reported the usage.
    pub usage: Option<Usage>,
    pub is_restored: bool,
}

impl Departure {
    pub fn of(card: CardId, holder: &Holder, usage: Option<Usage>, is_restored: bool) -> Self {
        let Holder { scheduler, job, owner, account, queue, node_name, .. } = holder.clone();
        Self { card, scheduler, job, owner, account, queue, node_name, usage, is_restored }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.card.uuid, self.before)?;
        if self.after != self.before {
            write!(formatter, "->{}", self.after)?;
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Report {
    pub events: Vec<Event>,
}

impl Report {
    pub fn fail(&mut self, cause: impl ToString) {
        self.events.push(Event::fault(cause));
    }

    /// Under `observe` nothing stops a job, so each cause for that becomes a line for the log.
    pub fn only_observe(&mut self) {
        let would = |what: &str, why: &str| Event::ForAdmin(format!("would have {what}: {why}"));
        let is_refused = self.refusal().is_some();
        for event in std::mem::take(&mut self.events) {
            match event {
                Event::Foreseen(_) if is_refused => {}
                Event::Fault(why) => self.events.push(would("been a fault", &why)),
                Event::Shortage(why) => self.events.push(would("turned the job away", &why)),
                Event::Refusal(why) => {
                    let why = why.strip_prefix(REFUSED).unwrap_or(&why);
                    self.events.push(would("refused the request", why));
                }
                Event::HealthFinding { finding, text, is_fault: true } => {
                    self.events.push(would("been a fault", &text));
                    self.events.push(Event::HealthFinding { finding, text, is_fault: false });
                }
                event => self.events.push(event),
            }
        }
    }

    pub fn outcome(&self) -> Outcome {
        if self.first_fault().is_some() {
            Outcome::Fault
        } else if self.refusal().is_some() {
            Outcome::Refused
        } else if self.events.iter().any(|event| matches!(event, Event::Shortage(_))) {
            Outcome::Shortage
        } else {
            Outcome::Done
        }
    }

    pub fn first_fault(&self) -> Option<&str> {
        self.messages(Event::is_fault).next()
    }

    pub fn refusal(&self) -> Option<&str> {
        self.messages(|event| matches!(event, Event::Refusal(_))).next()
    }

    pub fn concerns_gpus(&self) -> bool {
        self.events.iter().any(|event| !matches!(event, Event::Allocated))
    }

    pub fn doubt(&self) -> Option<&str> {
        self.messages(|event| matches!(event, Event::Doubt(_))).next()
    }

    pub fn notices(&self) -> impl Iterator<Item = &str> {
        self.messages(|event| {
            matches!(event, Event::ForUser(_) | Event::HealthFinding { is_fault: false, .. })
        })
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.events.iter().filter_map(|event| match event {
            Event::HealthFinding { finding, .. } => Some(finding),
            _ => None,
        })
    }

    pub fn has_failed_gate(&self, gpu: &GpuUuid) -> bool {
        let is_own = |finding: &Finding| finding.gpu.as_ref() == Some(gpu);
        self.events.iter().any(|event| matches!(event, Event::HealthFinding { finding, is_fault: true, .. } if is_own(finding)))
    }

    pub fn mig_job(&self) -> Option<&MigJob> {
        self.events.iter().find_map(|event| match event {
            Event::OnMig(job) => Some(&**job),
            _ => None,
        })
    }

    pub fn partial_view(&self) -> Option<&Vec<u32>> {
        self.events.iter().find_map(|event| match event {
            Event::PartialView(numbers) => Some(numbers),
            _ => None,
        })
    }

    /// Sorts the changes by device number, since threads report in any order. The worker reports a
    /// GPU after each setting, in case it gets no further, so only the last report counts.
    pub fn changes(&self) -> Vec<&Change> {
        let changes = self.events.iter().rev().filter_map(|event| match event {
            Event::Settled(change) => Some(change),
            _ => None,
        });
        let mut changes: Vec<&Change> = changes.collect();
        changes.sort_by_key(|change| (change.card.minor, &change.card.uuid, change.undoes));
        changes.dedup_by_key(|change| (&change.card.uuid, change.undoes));
        changes
    }

    pub fn departures(&self) -> impl Iterator<Item = &Departure> {
        let mut departures = Vec::from_iter(self.answered().chain(self.unanswered()));
        departures.sort_by_key(|departure| departure.card.minor);
        departures.into_iter()
    }

    fn answered(&self) -> impl Iterator<Item = &Departure> {
        self.events.iter().filter_map(|event| match event {
            Event::Left(departure) => Some(departure),
            _ => None,
        })
    }

    /// The departures from cards that the worker was still waiting for when it ended.
    pub fn unanswered(&self) -> impl Iterator<Item = &Departure> {
        self.events.iter().filter_map(|event| match event {
            Event::Leaving(it) if self.answered().all(|left| left.card.uuid != it.card.uuid) => {
                Some(it)
            }
            _ => None,
        })
    }

    /// Returns each message once, with faults and refusals first.
    pub fn all_messages(&self) -> Vec<&str> {
        let is_cause = |event: &Event| event.is_fault() || matches!(event, Event::Refusal(_));
        let mut messages: Vec<&str> = Vec::new();
        for message in self.messages(is_cause).chain(self.messages(|event| !is_cause(event))) {
            // A refusal may end in the very words of a doubt.
            if !messages.iter().any(|earlier| earlier.ends_with(message)) {
                messages.push(message);
            }
        }
        messages
    }

    /// Builds the run's line for syslog. `heading` says what ran, and for whom.
    pub fn log_line(&self, heading: &str) -> (Severity, String) {
        let severity = match self.outcome() {
            Outcome::Fault => Severity::Error,
            Outcome::Refused => Severity::Notice,
            Outcome::Done if self.all_messages().is_empty() => Severity::Info,
            Outcome::Done | Outcome::Shortage => Severity::Warning,
        };
        let outcome = self.outcome().word();
        let changes: Vec<String> = self.changes().iter().map(ToString::to_string).collect();
        let assigned = self.events.iter().find_map(|event| match event {
            Event::Assigned(names) => Some(names),
            _ => None,
        });
        let gpus = Some(&changes).filter(|changes| !changes.is_empty()).or(assigned);
        let gpus = gpus.map_or_else(|| "none".to_owned(), |gpus| gpus.join(","));
        let gpus = text::one_line(&gpus, LONGEST_GPU_LIST);
        let mut parts = vec![format!("{heading} outcome={outcome} gpus={gpus}")];
        parts.extend(self.all_messages().into_iter().map(str::to_owned));
        (severity, parts.join(" | "))
    }

    fn messages(&self, is_wanted: impl Fn(&Event) -> bool) -> impl Iterator<Item = &str> {
        self.events.iter().filter(move |event| is_wanted(event)).filter_map(Event::message)
    }
}
