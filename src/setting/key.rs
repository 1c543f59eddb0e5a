//! The names by which a job asks for things.

const MODE_KEYS: [&str; 2] = ["gpu_mode", "gpu_cmode"];

/// What a job can ask for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key {
    Mode,
    Power,
    Mps,
}

impl Key {
    pub const ALL: [Self; 3] = [Self::Mode, Self::Power, Self::Mps];

    pub fn name(self) -> &'static str {
        match self {
            Self::Mode => "gpu_mode",
            Self::Power => "gpu_power",
            Self::Mps => "gpu_mps",
        }
    }

    pub fn of(folded: &str) -> Option<Self> {
        let is_named = |key: &Self| match key {
            Self::Mode => MODE_KEYS.contains(&folded),
            key => key.name() == folded,
        };
        Self::ALL.into_iter().find(is_named)
    }
}
