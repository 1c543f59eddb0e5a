//! Which entries to show.

use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use super::Entry;
use crate::gpu::GpuRef;
use crate::os::text;

pub struct Filter<'a> {
    pub job: Option<&'a str>,
    pub user: Option<&'a str>,
    /// The list has no NVML index, because indexes change between boots.
    pub gpus: Option<Vec<GpuRef>>,
    pub since: Option<&'a Time>,
    pub until: Option<&'a Time>,
}

/// A time in the history's own format, in which later times sort later.
#[derive(Clone)]
pub struct Time(String);

#[derive(Debug, thiserror::Error)]
#[error("{} is not a time; use 2026-01-31 or '2026-01-31 14:00' in UTC, or an age such as 2h or 7d", text::quoted(.0))]
pub struct BadTime(String);

impl FromStr for Time {
    type Err = BadTime;

    fn from_str(written: &str) -> Result<Self, BadTime> {
        let start = written.trim().trim_end_matches('Z');
        let completed = ["", ":00", " 00:00:00"]
            .map(|rest| humantime::parse_rfc3339_weak(&format!("{start}{rest}")).ok());
        let ago = || {
            let age = humantime::parse_duration(written).ok()?;
            Some(SystemTime::now().checked_sub(age).unwrap_or(UNIX_EPOCH).max(UNIX_EPOCH))
        };
        let time = completed.into_iter().flatten().next().or_else(ago);
        let time = time.ok_or_else(|| BadTime(written.to_owned()))?;
        Ok(Self(humantime::format_rfc3339_seconds(time).to_string()))
    }
}

impl Filter<'_> {
    pub fn admits(&self, entry: &Entry) -> bool {
        self.job.is_none_or(|job| entry.job.as_deref().is_some_and(|id| is_job(id, job)))
            && self.user.is_none_or(|user| entry.user.as_deref() == Some(user))
            && self.gpus.as_ref().is_none_or(|gpus| gpus.iter().any(|name| is_gpu(entry, name)))
            && self.since.is_none_or(|since| entry.time >= since.0)
            && self.until.is_none_or(|until| entry.time < until.0)
    }
}

/// People say 42 for Grid Engine's `42.1` and PBS's `42[3].server`.
fn is_job(id: &str, wanted: &str) -> bool {
    id.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

fn is_gpu(entry: &Entry, name: &GpuRef) -> bool {
    match name {
        GpuRef::All => entry.gpu.is_some(),
        GpuRef::Minor(minor) => entry.minor == Some(*minor),
        GpuRef::Pci(pci) => entry.pci == Some(*pci),
        GpuRef::Uuid(start) => entry.gpu.as_ref().is_some_and(|uuid| uuid.starts_with(start)),
        GpuRef::Index(_) | GpuRef::MigInstance(_) => false,
    }
}
