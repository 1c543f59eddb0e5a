//! The time of day.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub const DAY: u64 = 24 * 3600;

pub fn since_1970() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub fn unix_seconds() -> u64 {
    since_1970().as_secs()
}

/// Such as `2027-01-31T14:00:00Z`.
pub fn in_utc(unix_seconds: u64) -> String {
    // A stored time may be damaged, and the format ends with the year 9999.
    const LAST: u64 = 253_402_300_799;
    let time = UNIX_EPOCH + Duration::from_secs(unix_seconds.min(LAST));
    humantime::format_rfc3339_seconds(time).to_string()
}

/// Such as `2027-01-31 14:00`, in UTC.
pub fn to_the_minute(unix_seconds: u64) -> String {
    in_utc(unix_seconds).replace('T', " ").chars().take(16).collect()
}

/// The reverse of [`in_utc`]. Any other text is 0.
pub fn from_utc(time: &str) -> u64 {
    let time = humantime::parse_rfc3339(time).unwrap_or(UNIX_EPOCH);
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
