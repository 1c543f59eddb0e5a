//! A run's events, and what the log, the history and the job's owner learn from them.

use std::collections::{BTreeMap, HashSet};

use super::event::{Change, Departure, Event, Message};
use super::health::{Examination, Finding, Level, Presence};
use super::outcome::{self, Decision, Strictness};
use super::spool::MigJob;
use crate::gpu::{CardId, GpuUuid};
use crate::job::Outcome;
use crate::os::syslog::Severity;
use crate::os::text;

/// The list of GPUs is cut, so that it cannot push the cause off the end of a log line.
const LONGEST_GPU_LIST: usize = 2400;

/// Events can only be added. Everything else is worked out from them when it is asked for.
#[derive(Default)]
pub struct Report {
    events: Vec<Event>,
    strictness: Strictness,
}

impl Extend<Event> for Report {
    fn extend<T: IntoIterator<Item = Event>>(&mut self, events: T) {
        self.events.extend(events);
    }
}

impl Report {
    pub fn new(events: Vec<Event>, strictness: Strictness) -> Self {
        Self { events, strictness }
    }

    pub fn add(&mut self, event: Event) {
        self.events.push(event);
    }

    pub fn events(&self) -> &[Event] {
        &self.events
    }

    pub fn decide(&self) -> Decision {
        outcome::decide(&self.events, self.strictness)
    }

    pub fn outcome(&self) -> Outcome {
        self.decide().outcome
    }

    /// The reasons not to run the job. Under `observe` none counts.
    fn obstacles(&self) -> impl Iterator<Item = &Event> {
        self.events.iter().filter(|event| event.is_obstacle() && !self.strictness.observes)
    }

    pub fn first_fault(&self) -> Option<Message> {
        self.obstacles().find(|event| event.is_fault())?.message()
    }

    pub fn refusal(&self) -> Option<Message> {
        self.in_words(self.obstacles().find(|event| event.is_refusal())?, false)
    }

    /// The findings for which the health gate has failed the run.
    pub fn failures_at_gate(&self) -> impl Iterator<Item = &Finding> {
        self.obstacles().filter_map(Event::finding)
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.events.iter().filter_map(Event::finding)
    }

    pub fn concerns_gpus(&self) -> bool {
        self.events.iter().any(|event| !matches!(event, Event::Allocated | Event::Owner(_)))
    }

    pub fn owners_uid(&self) -> Option<u32> {
        self.events
            .iter()
            .find_map(|event| if let Event::Owner(uid) = event { Some(*uid) } else { None })
    }

    pub fn doubt(&self) -> Option<Message> {
        self.events.iter().find(|event| matches!(event, Event::Doubt(_)))?.message()
    }

    /// The messages for the job's owner that do not stop the job.
    pub fn notices(&self) -> impl Iterator<Item = Message> {
        let is_notice = |event: &&Event| matches!(event, Event::ForUser(_) | Event::HealthNews(_));
        self.events.iter().filter(is_notice).filter_map(Event::message)
    }

    /// The first fault that the job's owner does not learn of from the news of a card's health.
    pub fn fault_for_owner(&self) -> Option<Message> {
        self.obstacles().find(|event| event.is_fault() && self.is_for_owner(event))?.message()
    }

    pub fn examinations(&self) -> impl Iterator<Item = &Examination> {
        self.events.iter().filter_map(|event| {
            if let Event::Examined(look) = event { Some(&**look) } else { None }
        })
    }

    /// Whether the finding is about a card that has not answered in this run.
    pub fn is_silent(&self, finding: &Finding) -> bool {
        self.examinations().any(|look| {
            matches!(look.presence, Presence::Silent)
                && look.is_about(finding.gpu.as_ref(), finding.pci)
        })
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

    /// Returns each GPU's change, followed by its rollback if it had one, by device number. A GPU is
    /// reported after each setting, in case the worker gets no further, so its last change counts.
    pub fn changes(&self) -> Vec<&Change> {
        let mut by_card: BTreeMap<(Option<u32>, &GpuUuid), Vec<&Change>> = BTreeMap::new();
        for event in &self.events {
            let Event::Settled(change) = event else { continue };
            let own = by_card.entry((change.card.minor, &change.card.uuid)).or_default();
            own.retain(|earlier| change.undoes && !earlier.undoes);
            own.push(change);
        }
        by_card.into_values().flatten().collect()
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
        // After a crash, a second worker may send the same departure again.
        let mut seen = HashSet::new();
        self.events.iter().filter_map(move |event| match event {
            Event::Leaving(it) if self.answered().all(|left| left.card.uuid != it.card.uuid) => {
                seen.insert((&it.card.uuid, &it.scheduler, &it.job)).then_some(it)
            }
            _ => None,
        })
    }

    /// Returns each message for the administrator once, with faults and refusals first.
    pub fn all_messages(&self) -> Vec<Message> {
        self.messages(true, |event| !matches!(event, Event::HealthNews(_)))
    }

    /// The same without other users' jobs and processes. A scheduler may pass on what a hook prints.
    pub fn messages_without_names(&self) -> Vec<Message> {
        self.messages(false, |event| !matches!(event, Event::HealthNews(_)))
    }

    /// The same for the job's owner, under a scheduler that shows them what a hook prints.
    pub fn messages_for_owner(&self) -> Vec<Message> {
        self.messages(false, |event| self.is_for_owner(event))
    }

    fn is_for_owner(&self, event: &Event) -> bool {
        let has_failed = |card: &CardId| {
            self.findings().any(|it| it.level == Level::Fail && it.gpu.as_ref() == Some(&card.uuid))
                && self.events.iter().any(|event| matches!(event, Event::HealthNews(_)))
        };
        match event {
            Event::HealthFinding { .. } | Event::ForAdmin(_) | Event::Foreseen(_) => false,
            Event::Fault(message) => !message.card.as_ref().is_some_and(has_failed),
            _ => true,
        }
    }

    fn messages(&self, has_names: bool, is_wanted: impl Fn(&Event) -> bool) -> Vec<Message> {
        let mut events = Vec::from_iter(self.events.iter().filter(|event| is_wanted(event)));
        if !self.strictness.observes {
            events.sort_by_key(|event| !(event.is_fault() || event.is_refusal()));
        }
        // A request that would have been refused would have changed nothing.
        if self.events.iter().any(Event::is_refusal) {
            events.retain(|event| !matches!(event, Event::Foreseen(_)));
        }
        let mut messages: Vec<Message> = Vec::new();
        for message in events.into_iter().filter_map(|event| self.in_words(event, has_names)) {
            // A refusal may end in the very words of a doubt.
            match messages.iter_mut().find(|earlier| earlier.text.ends_with(&message.text)) {
                // A driver that fails gives the same error for each card.
                Some(earlier) if earlier.card != message.card => earlier.card = None,
                Some(_) => {}
                None => messages.push(message),
            }
        }
        messages
    }

    /// Under `observe`, an obstacle's message says what would have happened.
    fn in_words(&self, event: &Event, has_names: bool) -> Option<Message> {
        let start = match (event, self.strictness.observes) {
            (Event::Refusal(_), false) => "request refused: ",
            (Event::Refusal(_), true) => "would have refused the request: ",
            (Event::Shortage(_), true) => "would have turned the job away: ",
            (_, true) if event.is_fault() => "would have been a fault: ",
            _ => "",
        };
        let Message { text, with_names, card } = event.message()?;
        let text = with_names.filter(|_| has_names).unwrap_or(text);
        Some(Message { card, ..Message::new(format!("{start}{text}")) })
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
        parts.extend(self.all_messages().into_iter().map(|message| message.text));
        (severity, parts.join(" | "))
    }
}
