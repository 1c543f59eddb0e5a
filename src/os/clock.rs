//! The time of day.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub fn since_1970() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub fn unix_seconds() -> u64 {
    since_1970().as_secs()
}
