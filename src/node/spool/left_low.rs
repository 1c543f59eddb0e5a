//! A power limit that went down under a job with no cap. gpumode has no say in such a limit, so it only tells.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{PUBLIC, Spool, SpoolError, store};
use crate::gpu::GpuUuid;
use crate::setting::power::in_watts;

const LIMITS: &str = "limits";

#[derive(Serialize, Deserialize)]
pub struct LeftLow {
    pub boot_id: String,
    pub before_milliwatts: u32,
    pub milliwatts: u32,
}

/// The sentence starts after the card's name.
impl fmt::Display for LeftLow {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (now, before) = (in_watts(self.milliwatts), in_watts(self.before_milliwatts));
        write!(
            formatter,
            "has had its power limit lowered from {before} to {now} under an earlier job"
        )
    }
}

impl Spool {
    /// Returns `None` once the card has another limit than the one that was left.
    pub fn left_low(&self, uuid: &GpuUuid, boot_id: &str, milliwatts: u32) -> Option<LeftLow> {
        let path = Some(self.left_low_path(uuid)).filter(|path| path.exists())?;
        let low: LeftLow = serde_json::from_slice(&self.read_trusted(&path)?).ok()?;
        (low.boot_id == boot_id && low.milliwatts == milliwatts).then_some(low)
    }

    /// The caller must hold the GPU's lock.
    pub fn store_left_low(&self, uuid: &GpuUuid, low: Option<&LeftLow>) -> Result<(), SpoolError> {
        let path = self.left_low_path(uuid);
        if low.is_none() && !path.exists() {
            return Ok(());
        }
        self.subfolder(LIMITS, PUBLIC)?;
        store(&path, low)
    }

    fn left_low_path(&self, uuid: &GpuUuid) -> PathBuf {
        self.folder.join(LIMITS).join(format!("{uuid}.json"))
    }
}
