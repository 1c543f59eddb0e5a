//! Counts each job once, however many GPUs, nodes and runs it had, and in whatever order they come.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::summary::{Summary, text};
use crate::os::clock::{self, DAY};

/// A requeued job keeps its id, and so looks like a new job that was given an old id. A job that
/// starts more days than this after the last end of its id is taken to be a new one.
const LONGEST_PAUSE_DAYS: u16 = 30;

/// One job's time on a GPU. There may be millions of these, so each is small.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Hold {
    /// The hash of the scheduler, the id and the owner. Among a million jobs of one row and month, two
    /// share it once in 500 runs.
    job: [u16; 3],
    first_day: u16,
    last_day: u16,
}

#[derive(Default)]
pub struct JobCount(Vec<Hold>);

impl JobCount {
    pub fn add(&mut self, entry: &Summary, seconds: f64) {
        let mut hasher = DefaultHasher::new();
        [&entry.scheduler, &entry.job, &entry.user].map(text).hash(&mut hasher);
        let end = clock::from_utc(&entry.time);
        let [first_day, last_day] = [end.saturating_sub(seconds as u64), end]
            .map(|time| u16::try_from(time / DAY).unwrap_or(u16::MAX));
        let hold = Hold {
            job: [0, 16, 32].map(|shift| (hasher.finish() >> shift) as u16),
            first_day,
            last_day,
        };
        // A job's GPUs are usually logged together.
        if self.0.last() != Some(&hold) {
            self.0.push(hold);
        }
    }

    pub fn count(mut self) -> u64 {
        self.0.sort_unstable();
        self.0.dedup_by(|later, job| {
            let is_same = later.job == job.job
                && later.first_day <= job.last_day.saturating_add(LONGEST_PAUSE_DAYS);
            if is_same {
                job.last_day = job.last_day.max(later.last_day);
            }
            is_same
        });
        self.0.len() as u64
    }
}
