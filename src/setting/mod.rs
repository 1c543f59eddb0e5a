//! The things that a job can have set on its GPUs, one to a file.

mod mode;
mod mps;
mod power;
mod state;

pub use state::{State, label};

use crate::gpu::{DriverError, Gpu, GpuError, GpuUuid, Machine};
use crate::mps::{Daemon, MpsError};
use crate::policy::Grant;
use crate::request::Key;
use crate::spool::Record;
use crate::worker::Deadline;

/// In the order in which they are applied. They are restored in the opposite one.
pub const ALL: [&dyn Setting; 3] = [&mode::ComputeMode, &power::PowerCap, &mps::Mps];

/// Each method deals with the setting's own field of a [`State`], and leaves the others be.
pub trait Setting: Sync {
    fn key(&self) -> Key;

    /// Turns what the policy granted into a value for this card, and returns any warning about it.
    fn wish(
        &self,
        subject: &mut Subject,
        order: &Order,
        wants: &mut State,
    ) -> Result<Option<String>, SettingError>;

    /// Notes what the GPU has now, if its record has any use for that.
    fn read(&self, subject: &mut Subject, now: &mut State) -> Result<(), SettingError>;

    /// Takes the GPU from `now` to `target`, reads that back, and updates `now`.
    fn apply(
        &self,
        subject: &mut Subject,
        now: &mut State,
        target: &State,
    ) -> Result<(), SettingError>;

    /// The same, when no job is starting.
    fn restore(
        &self,
        subject: &mut Subject,
        now: &mut State,
        target: &State,
    ) -> Result<(), SettingError> {
        self.apply(subject, now, target)
    }

    /// It is one thing for all of a job's GPUs, and so waits until each has the other settings.
    fn spans_gpus(&self) -> bool {
        false
    }
}

/// What a job is to have.
pub struct Order<'a> {
    pub grant: &'a Grant,
    pub daemon: Option<&'a Daemon>,
}

#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error(transparent)]
    Gpu(#[from] GpuError),
    #[error(transparent)]
    Mps(#[from] MpsError),
    #[error("{gpu} was set to {wanted}, but reads back as {found}")]
    DidNotTake { gpu: GpuUuid, wanted: String, found: String },
    /// Neither a refusal nor a fault: the job runs without it, and is told.
    #[error("{gpu} cannot take {what}: {reason}")]
    Lacking { gpu: GpuUuid, what: &'static str, reason: &'static str },
    /// The user's doing, or something that a user could bring about.
    #[error("{0}")]
    Refused(String),
}

impl SettingError {
    pub fn is_lack(&self) -> bool {
        matches!(self, Self::Lacking { .. })
    }

    /// The driver works, and will not have this value.
    pub fn is_rejection(&self) -> bool {
        use DriverError::{BadValue, NoPermission};
        matches!(
            self,
            Self::DidNotTake { .. }
                | Self::Gpu(GpuError::Write { cause: BadValue | NoPermission, .. })
        )
    }
}

/// A GPU and its record. The GPU is opened only if something needs it.
pub struct Subject<'m> {
    pub record: Record,
    pub deadline: Deadline,
    machine: &'m Machine,
    gpu: Option<Gpu<'m>>,
}

impl<'m> Subject<'m> {
    pub fn new(
        record: Record,
        gpu: Option<Gpu<'m>>,
        machine: &'m Machine,
        deadline: Deadline,
    ) -> Self {
        Self { record, deadline, machine, gpu }
    }

    pub fn gpu(&mut self) -> Result<&mut Gpu<'m>, GpuError> {
        let gpu = match self.gpu.take() {
            Some(gpu) => gpu,
            None => self.machine.reopen(&self.record.uuid, self.record.pci)?,
        };
        // Records of format 1 lack it.
        self.record.minor = gpu.minor;
        Ok(self.gpu.insert(gpu))
    }

    /// A setting that the card will not take is no loss while the card is as it was found, and
    /// is then left alone. Says whether that is so.
    pub fn forget_if_lacking(&mut self, key: Key, error: &SettingError, now: &State) -> bool {
        let baseline = &mut self.record.baseline;
        let is_no_loss = error.is_lack() && now.has_same(key, baseline);
        if is_no_loss {
            *baseline = baseline.clone().without(key);
        }
        is_no_loss
    }

    fn lacks(&self, what: &'static str) -> SettingError {
        let reason = "the card or its driver does not support it";
        SettingError::Lacking { gpu: self.record.uuid.clone(), what, reason }
    }

    fn did_not_take(&self, wanted: impl ToString, found: impl ToString) -> SettingError {
        let (wanted, found) = (wanted.to_string(), found.to_string());
        SettingError::DidNotTake { gpu: self.record.uuid.clone(), wanted, found }
    }
}
