//! Changes the spool, and makes the GPUs match it.

mod admission;
pub mod audit;
mod choose;
pub mod context;
pub mod event;
pub mod fleet;
mod gpu_with_record;
pub mod health;
pub mod history;
mod hold;
mod idle;
pub mod job_maps;
pub mod leftovers;
pub mod mig;
pub mod mps;
pub mod outcome;
mod parts;
mod release;
pub mod report;
pub mod site;
pub mod spool;
mod steps;
mod surprises;
pub mod survey;
mod transaction;
pub mod usage;

pub use choose::Chosen;
pub use hold::HoldOptions;
pub use idle::{Order, Pin};
pub use release::EndedJobs;

use crate::config::Config;
use crate::gpu::{CardId, GpuError, GpuUuid, Inventory};
use crate::job::{JobId, ProcessLookup};
use crate::os::worker::Deadline;
use crate::setting::SettingError;
use event::{Event, Message};
use mps::MpsError;
use spool::{Records, Spool, SpoolError};

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Gpu(#[from] GpuError),
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error(transparent)]
    Spool(#[from] SpoolError),
    #[error(transparent)]
    Mps(#[from] MpsError),
    #[error("the driver did not answer in time for every GPU")]
    Late,
    #[error("the job needs {wanted} GPUs on this host, and only {free} are free")]
    Shortage { wanted: usize, free: usize },
    #[error("{}", taken_by("another job"))]
    Taken { by: JobId },
    #[error("{0}")]
    Refused(Message),
    #[error("a GPU has failed while it was being prepared for the job")]
    FailedMeanwhile,
    #[error("{0}")]
    Leftover(Message),
    #[error("{1}")]
    OnCard(CardId, Box<NodeError>),
}

fn taken_by(job: &str) -> String {
    format!("this job's GPUs have since been given to {job}, so they are left as they are")
}

impl NodeError {
    fn into_message(self) -> Message {
        match self {
            Self::Taken { by } => Message::naming(&by, "another job", taken_by),
            Self::Refused(message) | Self::Leftover(message) => message,
            // The daemon's folder is named after its job.
            Self::Mps(MpsError::Survives { .. }) => Message {
                with_names: Some(self.to_string()),
                ..Message::new("an MPS daemon outlived SIGKILL and holds a GPU; check that GPU")
            },
            error => Message::new(error),
        }
    }

    /// Names the card on which the error has happened. A card that is already named stays, and
    /// `Taken` is about the whole job.
    fn on(self, card: CardId) -> Self {
        if matches!(self, Self::OnCard(..) | Self::Taken { .. }) {
            self
        } else {
            Self::OnCard(card, self.into())
        }
    }
}

impl From<NodeError> for Event {
    fn from(error: NodeError) -> Self {
        match error {
            NodeError::Setting(SettingError::Refused(why)) => Self::refusal(why),
            NodeError::Taken { .. } | NodeError::Refused(_) => Self::Refusal(error.into_message()),
            NodeError::Shortage { .. } => Self::Shortage(Message::new(error)),
            NodeError::OnCard(card, error) => Self::from(*error).about(card),
            error => Self::Fault(error.into_message()),
        }
    }
}

/// What a worker has for its work on the node's GPUs and spool.
pub struct WorkerContext<'a> {
    pub inventory: &'a Inventory,
    pub records: &'a dyn Records,
    pub examiner: health::Examiner<'a>,
    pub spool: &'a Spool,
    pub lookup: ProcessLookup,
    pub config: &'a Config,
    pub dry_run: bool,
    pub deadline: Deadline,
    pub events: &'a (dyn Fn(Event) + Sync),
}

impl WorkerContext<'_> {
    pub fn send(&self, event: impl Into<Event>) {
        (self.events)(event.into());
    }

    /// Sends a message that is about one card.
    pub fn send_about(&self, card: CardId, event: impl Into<Event>) {
        self.send(event.into().about(card));
    }

    /// Reports each error of a card's restore, and returns whether there was none.
    fn report_all(&self, card: CardId, errors: Vec<NodeError>) -> bool {
        let is_clean = errors.is_empty();
        for error in errors {
            let event = match error {
                NodeError::Setting(lack) if lack.is_lack() => {
                    Event::for_admin(format!("{lack}; its record is kept"))
                }
                error => Event::Fault(error.into_message()),
            };
            self.send_about(card.clone(), event);
        }
        is_clean
    }
}

pub fn in_mig_mode(gpu: GpuUuid) -> SettingError {
    SettingError::Lacking {
        gpu,
        what: "a compute mode or any other setting",
        reason: "it is in MIG mode",
    }
}
