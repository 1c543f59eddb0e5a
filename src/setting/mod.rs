//! What a job can set on one GPU. Each setting has a file of its own.

mod accounting;
mod cap;
mod key;
mod mode;
pub mod power;
mod state;

pub use cap::{BadCap, Cap, CapRange};
pub use key::Key;
pub use state::{Choice, FromRule, State};

use crate::gpu::{DriverError, Gpu, GpuError, GpuUuid};

/// The settings in the order in which they are applied. They are restored in the opposite order.
pub const ALL: [&dyn Setting; State::FIELDS] =
    [&accounting::Accounting, &mode::ComputeMode, &power::PowerCap];

/// Each method deals with the setting's own field of a [`State`], and leaves the others alone.
pub trait Setting: Sync {
    /// The name by which a job asks for the setting. `None` if only the site can ask for it.
    fn key(&self) -> Option<Key>;

    /// The setting's name in a sentence, such as "a power cap".
    fn noun(&self) -> &'static str;

    /// The setting's value in a sentence, such as "300 W". `None` if `state` has no value.
    fn show(&self, state: &State) -> Option<String>;

    /// Describes a GPU that has `value`, such as "capped at 300 W".
    fn describe(&self, value: &str) -> String;

    fn clear(&self, state: &mut State);

    /// Whether the setting is recorded and restored even for a job that does not ask for it.
    fn is_always_recorded(&self) -> bool {
        false
    }

    /// Turns what the policy granted into a value for this card. Returns a warning, if any.
    fn resolve(
        &self,
        gpu: &Gpu,
        choice: &Choice,
        wants: &mut State,
    ) -> Result<Option<String>, SettingError>;

    /// Stores the GPU's value in `now`. Returns `None` if the card lacks the setting.
    fn get(&self, gpu: &Gpu, now: &mut State) -> Result<Option<()>, GpuError>;

    /// Gives the GPU the value in `target`. Returns `None` if the card lacks the setting.
    fn set(&self, gpu: &mut Gpu, target: &State) -> Result<Option<()>, GpuError>;

    fn read(&self, gpu: &Gpu, now: &mut State) -> Result<(), SettingError> {
        self.get(gpu, now)?.ok_or_else(|| SettingError::unsupported(gpu, self.noun()))
    }

    /// Takes the GPU from `now` to `target`, reads the value back, and updates `now`.
    fn apply(&self, gpu: &mut Gpu, now: &mut State, target: &State) -> Result<(), SettingError> {
        let Some(wanted) = self.show(target).filter(|_| !self.is_same(now, target)) else {
            return Ok(());
        };
        self.set(gpu, target)?.ok_or_else(|| SettingError::unsupported(gpu, self.noun()))?;
        // The card has taken a value, so it must not pass for one that lacks the setting and is unchanged.
        self.read(gpu, now).inspect_err(|error| {
            if error.is_lack() {
                self.clear(now);
            }
        })?;
        match self.show(now).unwrap_or_default() {
            found if found == wanted => Ok(()),
            found => Err(SettingError::DidNotTake { gpu: gpu.uuid.clone(), wanted, found }),
        }
    }

    fn is_same(&self, a: &State, b: &State) -> bool {
        self.show(a) == self.show(b)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error(transparent)]
    Gpu(#[from] GpuError),
    #[error("{gpu} was set to {wanted}, but reads back as {found}")]
    DidNotTake { gpu: GpuUuid, wanted: String, found: String },
    /// The job runs without the setting, and is told. This is no refusal and no fault.
    #[error("{gpu} cannot take {what}: {reason}")]
    Lacking { gpu: GpuUuid, what: &'static str, reason: &'static str },
    /// The user caused this error, or could have.
    #[error("{0}")]
    Refused(String),
}

impl SettingError {
    fn unsupported(gpu: &Gpu, what: &'static str) -> Self {
        let reason = "the card or its driver does not support it";
        Self::Lacking { gpu: gpu.uuid.clone(), what, reason }
    }

    pub fn is_lack(&self) -> bool {
        matches!(self, Self::Lacking { .. })
    }

    /// Whether a working driver has rejected the value.
    pub fn is_rejection(&self) -> bool {
        use DriverError::{BadValue, NoPermission};
        matches!(
            self,
            Self::DidNotTake { .. }
                | Self::Gpu(GpuError::Write { cause: BadValue | NoPermission, .. })
        )
    }
}
