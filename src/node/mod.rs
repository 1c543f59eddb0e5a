//! Changes the spool, and makes the GPUs match it.

mod choose;
mod hold;
mod idle;
mod leftovers;
#[cfg(test)]
mod model;
mod release;
mod steps;
mod transaction;

pub use choose::Chosen;
pub use hold::Terms;
pub use release::Leavers;

use crate::config::Config;
use crate::gpu::{Gpu, GpuError, GpuUuid, Machine};
use crate::job::JobId;
use crate::report::{Change, Event};
use crate::setting::{self, Setting, SettingError, State, Subject};
use crate::spool::{Record, Records, SpoolError};
use crate::worker::Deadline;

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Gpu(#[from] GpuError),
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error(transparent)]
    Spool(#[from] SpoolError),
    #[error("the driver did not answer in time for every GPU")]
    Late,
    #[error("the job needs {wanted} GPUs on this host, and only {free} are free")]
    Shortage { wanted: usize, free: usize },
    #[error("this job's GPUs have since been given to job {by}, so they are left as they are")]
    Taken { by: JobId },
    #[error("{0}")]
    Leftover(String),
}

impl From<NodeError> for Event {
    fn from(error: NodeError) -> Self {
        match error {
            NodeError::Setting(SettingError::Refused(why)) => Self::refusal(why),
            NodeError::Taken { .. } => Self::refusal(error),
            NodeError::Shortage { .. } => Self::Shortage(error.to_string()),
            error => Self::fault(error),
        }
    }
}

pub struct Node<'a> {
    pub machine: &'a Machine,
    pub records: &'a dyn Records,
    pub config: &'a Config,
    pub dry_run: bool,
    pub deadline: Deadline,
    pub events: &'a (dyn Fn(Event) + Sync),
}

struct Restored {
    errors: Vec<SettingError>,
    /// Settings that the card turned out not to have, with no harm done.
    lacks: Vec<SettingError>,
}

impl<'a> Node<'a> {
    pub fn send(&self, event: impl Into<Event>) {
        (self.events)(event.into());
    }

    fn subject(&self, record: Record, gpu: Option<Gpu<'a>>) -> Subject<'a> {
        Subject::new(record, gpu, self.machine, self.deadline)
    }

    fn target(&self, subject: &Subject) -> State {
        subject.record.target(self.config.idle_mode)
    }

    /// With `restore` below, the only place where a setting changes.
    fn apply(
        &self,
        setting: &dyn Setting,
        subject: &mut Subject,
        now: &mut State,
    ) -> Result<(), SettingError> {
        let target = self.target(subject);
        if self.dry_run {
            *now = target;
            return Ok(());
        }
        setting.apply(subject, now, &target)
    }

    /// Takes the GPU from whatever state it is in to `target`. One setting's failure does not
    /// keep the others from being tried.
    fn restore(&self, subject: &mut Subject, target: &State, undoes: bool) -> Restored {
        let (mut before, mut now) = (State::default(), State::default());
        let (mut errors, mut lacks) = (Vec::new(), Vec::new());
        for setting in setting::ALL.into_iter().rev() {
            let restored = setting.read(subject, &mut now).and_then(|()| {
                before = std::mem::take(&mut before).or(&now);
                if self.dry_run { Ok(()) } else { setting.restore(subject, &mut now, target) }
            });
            match restored {
                Err(lack) if subject.forget_if_lacking(setting.key(), &lack, &now) => {
                    lacks.push(lack)
                }
                restored => errors.extend(restored.err()),
            }
        }
        let after = if self.dry_run { target.clone() } else { now };
        if before != after || (errors.is_empty() && !undoes) {
            self.send(Event::Settled(Change::of(&subject.record, before, after, undoes)));
        }
        Restored { errors, lacks }
    }

    /// Reports each error, and says whether there was none.
    fn report_all(&self, errors: Vec<SettingError>) -> bool {
        let is_clean = errors.is_empty();
        for error in errors {
            match error.is_lack() {
                true => self.send(Event::Remark(format!("{error}; its record is kept"))),
                false => self.send(Event::fault(error)),
            }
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
