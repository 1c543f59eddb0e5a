//! What happens during a run, as the worker tells it to its parent.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::health::{Examination, Finding, SignalName};
use super::spool::{GpuState, HoldId, Holder, MigJob};
use super::usage::Usage;
use crate::gpu::CardId;
use crate::job::JobId;

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// The scheduler's names for the job's GPUs.
    Assigned(Vec<String>),
    /// The scheduler's adapter has answered, so any delay from now on is the driver's or the spool's.
    Allocated,
    /// The uid of the job's owner, whom the scheduler has only named.
    Owner(u32),
    /// See `Allocation::partial_view`.
    PartialView(Vec<u32>),
    /// The job has MIG instances, which go on the spool if the job is to run.
    OnMig(Box<MigJob>),
    /// The job's variables name its GPUs.
    Exported,
    Settled(Change),
    Arrived(Arrival),
    /// The job is about to be marked as ended on this GPU. This stands in for `Left` if the card never answers.
    Leaving(Departure),
    Left(Departure),
    /// A message for the job's owner, or for the operator who runs a command.
    ForUser(Message),
    /// A message for the job's owner that is true only while other jobs share the GPU.
    Overruled(Message),
    ForAdmin(Message),
    /// Tells the administrator what a job would have changed without `observe`.
    Foreseen(Message),
    /// Tells the administrator that gpumode could not work out the job's GPUs, and changed nothing.
    Doubt(Message),
    /// A card has been examined. The story takes this in when the run is published.
    Examined(Box<Examination>),
    /// What the job's owner, and nobody else, is told of a card's health.
    HealthNews(Message),
    /// A finding on one of the job's GPUs, for the administrator.
    HealthFinding {
        finding: Finding,
        is_fault: bool,
    },
    /// The cause for which the job's request is refused.
    Refusal(Message),
    Shortage(Message),
    Fault(Message),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    /// This may reach the job's owner or become a node's reason, so it names no other user's job or process.
    pub text: String,
    /// The same with those names, for the log, the history and an operator.
    pub with_names: Option<String>,
    /// The card that the text is about, if it is about one alone.
    pub card: Option<CardId>,
}

impl Message {
    pub fn new(text: impl ToString) -> Self {
        Self { text: text.to_string(), with_names: None, card: None }
    }

    /// `say` words the message, which speaks of `job` only as `stand_in` to anyone but the administrator.
    pub fn naming(job: &JobId, stand_in: &str, say: impl Fn(&str) -> String) -> Self {
        Self { with_names: Some(say(&format!("job {job}"))), ..Self::new(say(stand_in)) }
    }
}

impl fmt::Display for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl Event {
    pub fn for_user(text: impl ToString) -> Self {
        Self::ForUser(Message::new(text))
    }

    pub fn for_admin(text: impl ToString) -> Self {
        Self::ForAdmin(Message::new(text))
    }

    pub fn fault(cause: impl ToString) -> Self {
        Self::Fault(Message::new(cause))
    }

    pub fn refusal(cause: impl ToString) -> Self {
        Self::Refusal(Message::new(cause))
    }

    /// Only a user who asked for a setting needs to hear that a GPU cannot take it.
    pub fn skipped(why: impl ToString, has_asked: bool) -> Self {
        if has_asked { Self::for_user(why) } else { Self::for_admin(why) }
    }

    /// Names the card that a new event's message is about.
    pub fn about(mut self, card: impl Into<Option<CardId>>) -> Self {
        if let Self::ForUser(message)
        | Self::Overruled(message)
        | Self::ForAdmin(message)
        | Self::Foreseen(message)
        | Self::Refusal(message)
        | Self::Fault(message) = &mut self
        {
            message.card = card.into();
        }
        self
    }

    pub fn is_fault(&self) -> bool {
        matches!(self, Self::Fault(_) | Self::HealthFinding { is_fault: true, .. })
    }

    /// Whether a card has failed the gate or is lost. No limit of a job can cause either.
    pub fn shows_sick_card(&self) -> bool {
        self.finding().is_some_and(|finding| {
            self.is_fault() || (finding.signal == SignalName::Lost && finding.needs.is_some())
        })
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refusal(_))
    }

    /// Whether the event is a reason not to run the job.
    pub fn is_obstacle(&self) -> bool {
        self.is_fault() || self.is_refusal() || matches!(self, Self::Shortage(_))
    }

    pub fn finding(&self) -> Option<&Finding> {
        if let Self::HealthFinding { finding, .. } = self { Some(finding) } else { None }
    }

    pub fn message(&self) -> Option<Message> {
        match self {
            Self::Assigned(_)
            | Self::Allocated
            | Self::Owner(_)
            | Self::PartialView(_)
            | Self::OnMig(_)
            | Self::Exported
            | Self::Examined(_)
            | Self::Settled(_)
            | Self::Arrived(_)
            | Self::Leaving(_)
            | Self::Left(_) => None,
            Self::HealthFinding { finding, .. } => {
                let with_names = Some(finding.with_names());
                Some(Message { text: finding.to_string(), with_names, card: finding.card() })
            }
            Self::ForUser(message)
            | Self::HealthNews(message)
            | Self::Overruled(message)
            | Self::ForAdmin(message)
            | Self::Foreseen(message)
            | Self::Doubt(message)
            | Self::Refusal(message)
            | Self::Shortage(message)
            | Self::Fault(message) => Some(message.clone()),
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

/// Records that the prolog's job is on the spool for one card, and is due a departure.
#[derive(Debug, Serialize, Deserialize)]
pub struct Arrival {
    pub card: CardId,
    pub hold: HoldId,
    /// Every hold of the card that began before this microsecond of the boot is over.
    pub over_before: u64,
}

impl Arrival {
    pub fn of(card: CardId, boot_id: &str, holder: &Holder, over_before: u64) -> Option<Self> {
        Some(Self { hold: HoldId::of(boot_id, &card.uuid, holder)?, card, over_before })
    }
}

/// Records that a job has left one GPU.
#[derive(Debug, Serialize, Deserialize)]
pub struct Departure {
    pub card: CardId,
    pub scheduler: String,
    pub job: JobId,
    pub owner: Option<String>,
    pub uid: Option<u32>,
    pub account: Option<String>,
    pub queue: Option<String>,
    /// The scheduler's name for this node.
    pub node_name: Option<String>,
    /// This is `None` if an earlier run has reported the usage.
    pub usage: Option<Usage>,
    pub hold: Option<HoldId>,
    pub is_restored: bool,
}

impl Departure {
    pub fn of(
        card: CardId,
        boot_id: &str,
        holder: &Holder,
        usage: Option<Usage>,
        is_restored: bool,
    ) -> Self {
        let Holder { scheduler, job, owner, uid, account, queue, node_name, .. } = holder.clone();
        let hold = HoldId::of(boot_id, &card.uuid, holder);
        Self {
            card,
            scheduler,
            job,
            owner,
            uid,
            account,
            queue,
            node_name,
            usage,
            hold,
            is_restored,
        }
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
