//! Puts the history's entries together into each run of each job, however many nodes it had.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{GpuUsage, JobUsage, Usage};
use crate::gpu::CardId;
use crate::os::clock;

/// What the history says of a job's start on one card, or of its end there.
pub struct Sighting {
    pub job: JobKey,
    pub card: CardId,
    pub node: Option<String>,
    pub time: String,
    /// The start and the end have the same name.
    pub hold: Option<String>,
    /// A number that differs between a job's runs, if the scheduler has one.
    pub run: Option<u64>,
    pub nodes: Option<u32>,
    /// `None` for a start.
    pub usage: Option<Usage>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobKey {
    pub scheduler: String,
    pub id: String,
    pub user: Option<String>,
}

/// A job's time on one card. The times are in seconds since 1970.
struct Hold {
    seen: Sighting,
    start: u64,
    end: Option<u64>,
    /// Which of the job's prologs on the node has started it, if its start is known.
    prolog: Option<usize>,
}

#[derive(Default)]
pub struct Runs {
    holds: BTreeMap<JobKey, Vec<Hold>>,
    /// Where each named hold is among its job's.
    places: HashMap<(Option<String>, String), usize>,
}

impl Runs {
    pub fn add(&mut self, seen: Sighting) {
        let time = clock::from_utc(&seen.time);
        let seconds = seen.usage.as_ref().and_then(|usage| usage.seconds);
        let (start, end) =
            (time.saturating_sub(seconds.unwrap_or(0.0) as u64), seconds.map(|_| time));
        let holds = self.holds.entry(seen.job.clone()).or_default();
        let name =
            seen.hold.as_ref().map(|hold| (seen.node.clone(), format!("{hold} {}", seen.job.id)));
        let place = name.map(|name| *self.places.entry(name).or_insert(holds.len()));
        match place.and_then(|place| holds.get_mut(place)) {
            Some(known) => {
                (known.start, known.end) = (known.start.min(start), known.end.or(end));
                // An epilog may already be told of the next run, so the start's number holds.
                known.seen.run = known.seen.run.or(seen.run);
                known.seen.nodes = known.seen.nodes.or(seen.nodes);
                known.seen.usage = known.seen.usage.take().or(seen.usage);
            }
            None => {
                // The entries of one prolog follow each other, and have one time.
                let is_with = |last: &&Hold| {
                    (&last.seen.node, &last.seen.time) == (&seen.node, &seen.time)
                        && last.seen.usage.is_none()
                };
                let earlier = holds.last().filter(is_with).and_then(|last| last.prolog);
                let prolog = seen.usage.is_none().then(|| earlier.unwrap_or(holds.len()));
                holds.push(Hold { seen, start, end, prolog });
            }
        }
    }

    /// Returns each job's runs, the earliest first.
    pub fn by_job(self) -> Vec<Vec<JobUsage>> {
        self.holds.into_iter().map(|(job, holds)| runs_of(&job, holds)).collect()
    }
}

fn runs_of(job: &JobKey, mut holds: Vec<Hold>) -> Vec<JobUsage> {
    holds.sort_by_key(|hold| hold.start);
    let mut runs: Vec<Run> = Vec::new();
    for hold in holds {
        match runs.last_mut().filter(|run| run.takes(&hold)) {
            Some(run) => run.add(hold),
            None => runs.push(Run::of(hold)),
        }
    }
    let count = runs.len();
    let numbered = |(run, number): (Run, _)| JobUsage {
        run: (count > 1).then_some((number, count)),
        ..run.report(job)
    };
    runs.into_iter().zip(1..).map(numbered).collect()
}

#[derive(Default)]
struct Run {
    holds: Vec<Hold>,
    number: Option<u64>,
    cards: BTreeSet<String>,
    prologs: HashMap<Option<String>, usize>,
    end: Option<u64>,
}

impl Run {
    fn of(hold: Hold) -> Self {
        let mut run = Self::default();
        run.add(hold);
        run
    }

    /// Without the scheduler's number, a run is over once its nodes have ended it, or one starts it again.
    fn takes(&self, hold: &Hold) -> bool {
        // An old id that is used again has the same number.
        const LONGEST_WAIT_FOR_A_NODE: u64 = 24 * 3600;
        let is_within = |slack| self.end.is_none_or(|end| hold.start <= end + slack);
        let is_same = match self.number.zip(hold.seen.run) {
            Some((own, other)) => own == other && is_within(LONGEST_WAIT_FOR_A_NODE),
            None => {
                let prologs = self.prologs.get(&hold.seen.node).zip(hold.prolog);
                is_within(0) && prologs.is_none_or(|(own, other)| *own == other)
            }
        };
        is_same && !self.cards.contains(hold.seen.card.uuid.as_str())
    }

    fn add(&mut self, hold: Hold) {
        (self.number, self.end) = (self.number.or(hold.seen.run), self.end.max(hold.end));
        self.cards.insert(hold.seen.card.uuid.to_string());
        self.prologs.extend(hold.prolog.map(|prolog| (hold.seen.node.clone(), prolog)));
        self.holds.push(hold);
    }

    fn report(self, job: &JobKey) -> JobUsage {
        let nodes = self.holds.iter().filter_map(|hold| hold.seen.nodes).max();
        let started = self.holds.first().map(|hold| hold.start);
        let gpu = |Hold { seen, .. }| GpuUsage {
            node: seen.node,
            card: seen.card,
            has_reported: seen.usage.as_ref().is_some_and(|usage| !usage.is_late()),
            usage: seen.usage.unwrap_or_else(Usage::late),
        };
        let gpus = self.holds.into_iter().map(gpu).collect();
        JobUsage {
            nodes_by_scheduler: nodes,
            started,
            ..JobUsage::new(&job.scheduler, &job.id, gpus)
        }
    }
}
