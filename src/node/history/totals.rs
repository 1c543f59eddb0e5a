//! What the jobs of each user, account, queue, node or card have used.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Serialize;

use super::holds::{Holds, Lost};
use super::job_count::JobCount;
use super::summary::{Figures, Summary, text};
use super::{Filter, History, Skipped, entry};
use crate::node::spool::HoldId;
use crate::node::usage::sum_of_known;
use crate::os::clock::{self, DAY};

const JOULES_PER_KWH: f64 = 3.6e6;

/// The field of an entry by which totals are grouped.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Grouping {
    #[default]
    User,
    Account,
    #[value(alias = "partition")]
    Queue,
    Node,
    Job,
    Gpu,
}

impl Grouping {
    pub fn field(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Account => "account",
            Self::Queue => "queue",
            Self::Node => "node",
            Self::Job => "job",
            Self::Gpu => "gpu",
        }
    }

    fn name_in<'a>(self, entry: &'a Summary) -> Option<&'a str> {
        text(match self {
            Self::User => &entry.user,
            Self::Account => &entry.account,
            Self::Queue => &entry.queue,
            Self::Node => &entry.node,
            Self::Job => &entry.job,
            Self::Gpu => &entry.gpu,
        })
    }
}

/// The fields of a total are a public interface. A `None` is a sum of which no part is known.
#[derive(Default, Serialize)]
pub struct Total {
    pub jobs: u64,
    pub gpu_seconds: f64,
    pub energy_joules: f64,
    /// How many times a job held a GPU whose energy is not in the sum.
    pub unmeasured: u64,
    pub ecc_corrected: Option<u64>,
    pub ecc_uncorrected: Option<u64>,
    pub gpu_hours: Option<f64>,
    pub busy_hours: Option<f64>,
    pub idle_hours: Option<f64>,
    /// The GPU hours that are not known to be either busy or idle.
    pub unknown_hours: Option<f64>,
    /// The part of the unknown hours in which a job had MIG instances, and not the whole card.
    pub mig_hours: Option<f64>,
    /// How many times a job held a GPU for a time that is not in the sums.
    pub untimed: u64,
    pub kwh: Option<f64>,
}

pub struct Totals {
    /// A total for each name, in order. Entries that lack the field come first, under `None`.
    pub rows: Vec<(Option<String>, Total)>,
    /// The time of the oldest entry, whatever the filter.
    pub oldest_time: Option<String>,
    pub skipped: Skipped,
}

/// `running` gives the holds that the spool has, if the history is this node's.
pub fn totals(
    history: History,
    filter: &Filter,
    grouping: Grouping,
    running: impl Fn() -> Option<HashSet<HoldId>>,
) -> Totals {
    add_up(history, filter, grouping, running, |_, _| {})
}

/// Also returns the sum of all rows, and the hours of each day since 1970 that the filter admits. A job's
/// time is spread evenly over its days.
pub fn totals_with_days(
    history: History,
    filter: &Filter,
    grouping: Grouping,
) -> (Totals, Total, BTreeMap<u64, Total>) {
    let (mut all, mut days) = (Total::default(), BTreeMap::<u64, Total>::new());
    let earliest = filter.since.map_or(0, |since| clock::from_utc(since.as_str())) as f64;
    let add = |entry: &Summary, figures: &Figures| {
        all.add(figures);
        let end = clock::from_utc(&entry.time) as f64;
        let mut start = (end - figures.seconds.unwrap_or(0.0)).max(earliest);
        while start < end {
            let day = start as u64 / DAY;
            let stop = end.min(((day + 1) * DAY) as f64);
            days.entry(day).or_default().add_time(stop - start, figures);
            start = stop;
        }
    };
    (add_up(history, filter, grouping, || None, add), all, days)
}

/// `also` is given all that is added.
fn add_up(
    history: History,
    filter: &Filter,
    grouping: Grouping,
    running: impl Fn() -> Option<HashSet<HoldId>>,
    mut also: impl FnMut(&Summary, &Figures),
) -> Totals {
    let mut groups: HashMap<String, (Total, JobCount)> = HashMap::new();
    let mut add = |entry: &Summary| {
        let Some(figures) = &entry.usage else { return };
        let name = grouping.name_in(entry).unwrap_or_default();
        let (total, jobs) = match groups.get_mut(name) {
            Some(group) => group,
            None => groups.entry(name.to_owned()).or_default(),
        };
        total.add(figures);
        also(entry, figures);
        jobs.add(entry, figures.seconds.unwrap_or(0.0));
    };
    let (mut holds, before) = (Holds::default(), running());
    let skipped = history.usages(filter, &mut holds, &mut add);
    // Jobs begin and end while the history is being read.
    let running = before.zip(running()).map(|(before, after)| &before | &after);
    let oldest_time = holds.oldest_time();
    for Lost { line, time } in holds.lost(running.as_ref(), &entry::now()) {
        let Some(mut untimed) = Summary::parse(&line) else { continue };
        (untimed.time, untimed.usage) = (time.into(), Some(Figures::default()));
        if filter.admits_summary(&untimed, &line) {
            add(&untimed);
        }
    }
    let mut rows = Vec::from_iter(groups.into_iter().map(|(name, (total, jobs))| {
        (
            Some(name).filter(|name| !name.is_empty()),
            Total { jobs: jobs.count(), ..total.rounded() },
        )
    }));
    rows.sort_by(|a, b| a.0.cmp(&b.0));
    Totals { rows, oldest_time, skipped }
}

impl Total {
    /// Time that is unknown is neither busy nor idle, so the share leaves it out.
    pub fn idle_share(&self) -> Option<f64> {
        let share = self.idle_hours.map(|idle| idle / (idle + self.busy_hours.unwrap_or(0.0)));
        share.filter(|share| share.is_finite())
    }

    fn add(&mut self, figures: &Figures) {
        match figures.seconds {
            Some(seconds) => self.add_time(seconds, figures),
            None => self.untimed += 1,
        }
        match figures.energy_joules {
            Some(joules) => {
                self.energy_joules += joules;
                increase(&mut self.kwh, joules / JOULES_PER_KWH);
            }
            None => self.unmeasured += 1,
        }
        self.ecc_corrected = sum_of_known([self.ecc_corrected, figures.ecc_corrected]);
        self.ecc_uncorrected = sum_of_known([self.ecc_uncorrected, figures.ecc_uncorrected]);
    }

    fn add_time(&mut self, seconds: f64, figures: &Figures) {
        let hours = seconds / 3600.0;
        self.gpu_seconds += seconds;
        increase(&mut self.gpu_hours, hours);
        let in_hours = |percent: f64| hours * percent.clamp(0.0, 100.0) / 100.0;
        let busy = figures.busy_percent.map(in_hours);
        // Only the time above the upper bound was certainly idle. An older entry has one number for both bounds.
        let at_most = figures.busy_at_most_percent.or(figures.busy_percent);
        let at_most = at_most.filter(|_| !figures.lower_bounds).map(in_hours);
        busy.into_iter().for_each(|busy| increase(&mut self.busy_hours, busy));
        at_most.into_iter().for_each(|at_most| increase(&mut self.idle_hours, hours - at_most));
        increase(&mut self.unknown_hours, at_most.unwrap_or(hours) - busy.unwrap_or(0.0));
        increase(&mut self.mig_hours, if figures.is_of_mig_job() { hours } else { 0.0 });
    }

    /// Hides the noise that adding floating-point numbers leaves in the last digits.
    fn rounded(mut self) -> Self {
        let round = |number: &mut f64, parts: f64| *number = (*number * parts).round() / parts;
        round(&mut self.gpu_seconds, 1e3);
        round(&mut self.energy_joules, 1e3);
        let Self { gpu_hours, busy_hours, idle_hours, unknown_hours, mig_hours, kwh, .. } =
            &mut self;
        for sum in [gpu_hours, busy_hours, idle_hours, unknown_hours, mig_hours, kwh] {
            sum.iter_mut().for_each(|sum| round(sum, 1e6));
        }
        self
    }
}

fn increase(sum: &mut Option<f64>, more: f64) {
    *sum.get_or_insert(0.0) += more;
}
