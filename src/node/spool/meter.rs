//! A GPU's counters as they were at a job's start.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::gpu::Activity;
use crate::os::clock;

/// One reading. What the card lacks, or could not say, is `None`: counting never fails a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Meter {
    /// The driver dates its accounting records by this clock, which can be set.
    pub unix_milliseconds: u64,
    /// Jobs are timed by this clock, which cannot be set. Formats 2 and 3 lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uptime_microseconds: Option<u64>,
    /// A number that changes whenever the driver is loaded anew.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver_load: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_persistence: bool,
    pub energy_millijoules: Option<u64>,
    pub ecc_corrected: Option<u64>,
    pub ecc_uncorrected: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slowed: Option<SlowedCounters>,
    /// Only an AMD card has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub activity: Option<Activity>,
    /// How often the card has had each Xid since the boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xids: Option<BTreeMap<u32, u64>>,
    /// How many records the kernel's log had had. It shows whether the log has lost any since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_position: Option<u64>,
    /// The driver's accounting is on from this moment.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_accounted: bool,
    /// The latest start among the accounting records that the driver already had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub newest_account_microseconds: Option<u64>,
    /// A process was already computing on the GPU, such as an MPS server.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_older_process: bool,
    /// Another job has held the GPU at the same time.
    pub shared: bool,
    /// The GPU is a part of a card, and the job does not have all the parts to itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_part_of_card: bool,
    /// A process that is not the job's was on the GPU when the job began.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_leftover: bool,
    /// A later run with the job's id has begun, so no epilog can say when this run ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_abandoned: bool,
}

impl Meter {
    /// A reading of the two clocks alone.
    pub fn of_clocks(uptime_seconds: f64) -> Self {
        Self {
            unix_milliseconds: clock::since_1970().as_millis() as u64,
            uptime_microseconds: Some((uptime_seconds * 1e6) as u64),
            ..Self::default()
        }
    }

    /// Returns `None` if this reading has only the time of day, and that clock was set back.
    pub fn milliseconds_until(&self, end: &Self) -> Option<u64> {
        match self.uptime_microseconds.zip(end.uptime_microseconds) {
            Some((start, end)) => Some(end.checked_sub(start)? / 1000),
            None => end.unix_milliseconds.checked_sub(self.unix_milliseconds),
        }
    }

    pub fn seconds_until(&self, end: &Self) -> Option<f64> {
        Some(self.milliseconds_until(end)? as f64 / 1000.0)
    }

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
    /// Format 3 lacks this counter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub brake: Option<u64>,
}
