//! A GPU's counters as they were at a job's start.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// One reading. What the card lacks, or could not say, is `None`: counting never fails a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Meter {
    pub unix_milliseconds: u64,
    pub energy_millijoules: Option<u64>,
    pub ecc_corrected: Option<u64>,
    pub ecc_uncorrected: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slowed: Option<SlowedCounters>,
    /// How often the card has had each Xid since the boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xids: Option<BTreeMap<u32, u64>>,
    /// How many records the kernel's log had had. It shows whether the log has lost any since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_position: Option<u64>,
    /// The driver's accounting is on from this moment.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_accounted: bool,
    /// Another job has held the GPU at the same time.
    pub shared: bool,
    /// A process that is not the job's was on the GPU when the job began.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_leftover: bool,
}

impl Meter {
    /// Notes that accounting has been off during the job. Returns whether the meter has changed.
    pub fn lose_accounting(&mut self) -> bool {
        std::mem::take(&mut self.is_accounted)
    }
}

/// In nanoseconds since the driver was loaded. Older drivers count only the time at the cap.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SlowedCounters {
    pub cap: u64,
    pub software_heat: Option<u64>,
    pub hardware_heat: Option<u64>,
}
