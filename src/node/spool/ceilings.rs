//! The ceilings on a GPU's power limit, as its record has them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// The ceilings that belong to the GPU. A job's own ceiling is on its holder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ceilings {
    /// From `set --power`. Each job that starts takes a copy, and keeps it unless `--now` is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned_milliwatts: Option<u32>,
    /// The limit to which someone else has lowered the GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lowered_milliwatts: Option<u32>,
    /// The limits before and after a change that has not finished, such as a `set`. The GPU may have
    /// any of them, and that must not look like someone else's doing.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unsettled_milliwatts: BTreeSet<u32>,
}

impl Ceilings {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The lowest ceiling while no job holds the GPU.
    pub fn when_idle(&self) -> Option<u32> {
        self.pinned_milliwatts.into_iter().chain(self.lowered_milliwatts).min()
    }
}
