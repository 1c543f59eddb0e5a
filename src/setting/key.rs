//! The names by which a job asks for things.

use super::State;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key {
    Mode,
    Power,
    Mps,
}

impl Key {
    /// One key for each setting but accounting, and one for MPS. The match stops a new key from being left out.
    pub const ALL: [Self; State::FIELDS] = match Self::Mode {
        Self::Mode | Self::Power | Self::Mps => [Self::Mode, Self::Power, Self::Mps],
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::Mode => "gpu_mode",
            Self::Power => "gpu_power",
            Self::Mps => "gpu_mps",
        }
    }

    pub fn of(folded: &str) -> Option<Self> {
        match folded {
            "gpu_cmode" => Some(Self::Mode),
            name => Self::ALL.into_iter().find(|key| key.name() == name),
        }
    }
}
