//! The mode in which each card was last seen idle, for a scheduler that sets a mode before the prolog runs.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{PUBLIC, Spool, SpoolError, store};
use crate::gpu::{GpuUuid, Mode};

const MODES: &str = "modes";
/// Torque gives a prologue this many seconds, so its mom has set the mode no earlier than that.
const LONGEST_START: f64 = 300.0;

#[derive(Serialize, Deserialize)]
pub struct IdleMode {
    pub boot_id: String,
    pub mode: Mode,
    /// The mode that was seen before `mode`, and the uptime in seconds at which that changed.
    pub earlier: Option<(Mode, f64)>,
}

impl IdleMode {
    /// The card's own mode, for a prolog that has `found` one. A card looks idle between the moments when
    /// the scheduler sets a job's mode and when that job's prolog runs, so a late change to `found` does not count.
    pub fn before_job(&self, found: Mode, uptime: f64) -> Mode {
        match self.earlier {
            Some((mode, changed)) if found == self.mode && uptime - changed < LONGEST_START => mode,
            _ => self.mode,
        }
    }
}

impl Spool {
    pub fn idle_mode(&self, uuid: &GpuUuid, boot_id: &str) -> Option<IdleMode> {
        let bytes = self.read_trusted(&self.idle_mode_path(uuid))?;
        serde_json::from_slice(&bytes).ok().filter(|seen: &IdleMode| seen.boot_id == boot_id)
    }

    /// The caller must hold the GPU's lock.
    pub fn store_idle_mode(&self, uuid: &GpuUuid, seen: &IdleMode) -> Result<(), SpoolError> {
        self.subfolder(MODES, PUBLIC)?;
        store(&self.idle_mode_path(uuid), Some(seen))
    }

    fn idle_mode_path(&self, uuid: &GpuUuid) -> PathBuf {
        self.folder.join(MODES).join(format!("{uuid}.json"))
    }
}
