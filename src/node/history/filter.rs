//! Which entries to show.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use super::Entry;
use super::summary::{self, Summary};
use crate::gpu::{GpuRef, GpuUuid};
use crate::os::{clock, text};

/// The default filter admits every entry.
#[derive(Default)]
pub struct Filter<'a> {
    pub jobs: Option<BTreeSet<&'a str>>,
    /// Each scheduler's tasks of those jobs, where a task's id does not show its array. An array
    /// task has its name beside its id.
    pub tasks: BTreeMap<&'static str, BTreeMap<String, Option<String>>>,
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

impl Time {
    pub fn at(unix_seconds: u64) -> Self {
        Self(clock::in_utc(unix_seconds))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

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

impl<'a> Filter<'a> {
    /// Admits the jobs in a list such as `42` or `42,43[]`, with their array tasks.
    pub fn of_jobs(list: &'a str) -> Self {
        // qstat shows a whole array as `42[].server`.
        let without_brackets = |id: &'a str| id.split_once("[]").map_or(id, |(array, _)| array);
        let jobs = text::split_list(list).map(without_brackets).collect();
        Self { jobs: Some(jobs), ..Self::default() }
    }

    pub fn admits(&self, entry: &Entry) -> bool {
        self.admits_job(entry.scheduler.as_deref(), entry.job.as_deref())
            && self.admits_user_and_time(entry.user.as_deref(), &entry.time)
            && self.admits_gpu(entry)
    }

    /// Only the whole `line` has all the names of the GPU.
    pub(super) fn admits_summary(&self, entry: &Summary, line: &[u8]) -> bool {
        self.admits_job(summary::text(&entry.scheduler), summary::text(&entry.job))
            && self.admits_user_and_time(summary::text(&entry.user), &entry.time)
            && (self.gpus.is_none() || Entry::parse(line).is_some_and(|it| self.admits_gpu(&it)))
    }

    fn admits_gpu(&self, entry: &Entry) -> bool {
        self.gpus.as_ref().is_none_or(|gpus| gpus.iter().any(|name| is_gpu(entry, name)))
    }

    pub fn admits_job(&self, scheduler: Option<&str>, job: Option<&str>) -> bool {
        let Some(jobs) = &self.jobs else { return true };
        let tasks = scheduler.and_then(|scheduler| self.tasks.get(scheduler));
        job.is_some_and(|id| {
            is_among(id, jobs) || tasks.is_some_and(|tasks| tasks.contains_key(id))
        })
    }

    /// Whether the job is admitted under any scheduler.
    pub fn may_admit_job(&self, id: &str) -> bool {
        self.admits_job(None, Some(id)) || self.tasks.values().any(|tasks| tasks.contains_key(id))
    }

    /// Rules out a long text that has none of the ids. For many ids, the search would cost more than it saves.
    pub fn may_admit_a_job_in(&self, text: &str) -> bool {
        const MOST_SEARCHES: usize = 16;
        let Some(jobs) = &self.jobs else { return true };
        let tasks = self.tasks.values().flat_map(BTreeMap::keys).map(String::as_str);
        let mut ids = jobs.iter().copied().chain(tasks);
        ids.clone().nth(MOST_SEARCHES).is_some() || ids.any(|id| text.contains(id))
    }

    /// Whether any time in a period such as `2027` or `2027-01` is admitted.
    pub fn overlaps(&self, period: &str) -> bool {
        let start =
            [period, "0000-01-01T00:00:00Z".get(period.len()..).unwrap_or_default()].concat();
        self.since.is_none_or(|since| since.0.get(..period.len()) <= Some(period))
            && self.until.is_none_or(|until| start < until.0)
    }

    /// Rules out most lines of other times, jobs, users and cards without parsing them.
    pub(super) fn plainly_excludes(&self, line: &[u8]) -> bool {
        let field = |start: &[u8]| summary::plain_field(line, start);
        let is_other_job = || field(br#","job":""#).is_some_and(|id| !self.may_admit_job(id));
        let is_other_user = |user| field(br#","user":""#).is_some_and(|other| other != user);
        let is_other_gpu = |names: &Vec<GpuRef>| {
            let uuid = field(br#","gpu":""#).and_then(|it| GpuUuid::try_from(it.to_owned()).ok());
            let differs = |name: &GpuRef| matches!((name, &uuid), (GpuRef::Uuid(start), Some(own)) if !own.starts_with(start));
            names.iter().all(differs)
        };
        let is_other_time = || field(br#","time":""#).is_some_and(|time| !self.admits_time(time));
        (self.since.or(self.until).is_some() && is_other_time())
            || (self.jobs.is_some() && is_other_job())
            || self.user.is_some_and(is_other_user)
            || self.gpus.as_ref().is_some_and(is_other_gpu)
    }

    fn admits_user_and_time(&self, user: Option<&str>, time: &str) -> bool {
        self.user.is_none_or(|wanted| user == Some(wanted)) && self.admits_time(time)
    }

    fn admits_time(&self, time: &str) -> bool {
        self.since.is_none_or(|since| *time >= *since.0)
            && self.until.is_none_or(|until| *time < *until.0)
    }
}

/// People say 42 for Grid Engine's `42.1` and PBS's `42[3].server`.
fn is_among(id: &str, wanted: &BTreeSet<&str>) -> bool {
    let starts = id.match_indices(['.', '[']).map(|(end, _)| &id[..end]);
    starts.chain([id]).any(|start| wanted.contains(start))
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
