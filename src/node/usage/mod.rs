//! What a job used of a GPU, from the driver's readings at its start and its end.

mod activity;
mod array;
mod counters;
mod earlier_runs;
mod firmware;
mod meter;
mod processes;
mod reason;
mod report;
mod runs;
mod settings;
mod so_far;
mod spread;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub use array::ArrayUsage;
pub use counters::energy_in_words;
pub use reason::Reason;
pub use report::{GpuUsage, JobUsage};
pub use runs::{JobKey, Runs, Sighting};
pub use settings::Settings;

use crate::config::TableParser;
use crate::node::spool::Holder;
use meter::Span;

pub const TABLE: TableParser = TableParser::of::<Settings>("usage");

/// The figures, in the order of the report's columns.
const ALL: [&Figure; 6] = [
    &activity::BUSY,
    &activity::PEAK_MEMORY,
    &counters::ENERGY,
    &counters::SLOWED,
    &counters::ECC,
    &counters::XIDS,
];

/// Each function deals with the figure's own fields of a [`Usage`].
struct Figure {
    /// The figure's main field, whose name includes the unit.
    field: &'static str,
    /// The figure's name in a sentence.
    noun: &'static str,
    measure: fn(&Span, &mut Usage) -> Result<(), Reason>,
    /// Adds the figure of another GPU, which was used at the same time.
    add: fn(&mut Usage, &Usage),
    /// The figure's cell in the report. It is empty if nothing happened, and `None` if unknown.
    show: fn(&Usage) -> Option<String>,
}

/// These fields are part of the history's format. What is unknown is `None`, and never 0.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub seconds: Option<f64>,
    pub energy_joules: Option<f64>,
    pub mean_watts: Option<f64>,
    /// Older entries give the reason for the energy here. See [`Self::upgrade`].
    #[serde(skip_serializing)]
    unmeasured: Option<Reason>,
    pub ecc_corrected: Option<u64>,
    pub ecc_uncorrected: Option<u64>,
    /// The driver's rounding leaves the truth between this share and the next.
    pub busy_percent: Option<f64>,
    pub busy_at_most_percent: Option<f64>,
    /// How many of the job's processes used the GPU. Only 0 proves that the GPU was unused.
    pub processes: Option<u64>,
    /// The peak of the job's largest process.
    pub peak_memory_bytes: Option<u64>,
    /// The greatest sum of the peaks of processes that ran at the same time.
    pub peak_memory_at_most_bytes: Option<u64>,
    /// The card's total.
    pub memory_bytes: Option<u64>,
    /// Some of the job's work may have no record, so the busy time and the peak are lower bounds.
    pub lower_bounds: bool,
    /// The time slowed by the power cap, by heat or by the power brake.
    pub slowed_seconds: Option<f64>,
    pub capped_seconds: Option<f64>,
    pub braked_seconds: Option<f64>,
    /// The power cap slowed the GPU, and the card allows no higher one.
    pub at_highest_cap: bool,
    /// The lowest ceiling that an operator set under the running job, or else one that has slowed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator_cap_watts: Option<u32>,
    /// The numbers of the Xids that the card had.
    pub xids: Option<Vec<u32>>,
    /// Why each unknown figure is unknown, by the figure's field.
    pub unknown: BTreeMap<String, Reason>,
}

impl Usage {
    /// The job ended at some unknown time, and the counters have run on.
    pub fn late() -> Self {
        Self::unknown(Reason::Late)
    }

    pub fn is_late(&self) -> bool {
        self.unknown.get(counters::ENERGY.field) == Some(&Reason::Late)
    }

    /// Of a job on MIG instances, only the time is known.
    pub fn on_mig(seconds: Option<f64>) -> Self {
        Self { seconds, ..Self::unknown(Reason::Mig) }
    }

    /// No figure is known.
    pub fn unknown(reason: Reason) -> Self {
        let unknown = ALL.map(|figure| (figure.field.to_owned(), reason.clone())).into();
        Self { unknown, ..Self::default() }
    }

    pub fn with_cap_of(self, holder: &Holder) -> Self {
        // A ceiling from before the job matters only if it was the job's limit, and the job ran into it.
        let own = holder.wants.settings.power_milliwatts;
        let binds =
            |pin: &u32| own.is_none_or(|own| *pin <= own) && self.capped_seconds > Some(0.0);
        let limit = holder.forced_milliwatts.or(holder.pinned_milliwatts.filter(binds));
        Self { operator_cap_watts: limit.map(|limit| limit / 1000), ..self }
    }

    /// Moves an older entry's reason for its energy to where the other reasons are.
    pub fn upgrade(&mut self) {
        self.unknown.extend(self.unmeasured.take().map(|why| (counters::ENERGY.field.into(), why)));
    }

    fn over(span: &Span) -> Self {
        let mut usage = Self { seconds: span.seconds(), ..Self::default() };
        for figure in ALL {
            if let Err(reason) = (figure.measure)(span, &mut usage) {
                usage.unknown.insert(figure.field.to_owned(), reason);
            }
        }
        usage
    }

    /// Adds up two GPUs that were used at the same time. If one's figure is unknown, so is the sum.
    pub fn combined_with(mut self, other: Self) -> Self {
        ALL.into_iter().for_each(|figure| (figure.add)(&mut self, &other));
        self.seconds = self.seconds.or(other.seconds);
        self.unknown.extend(other.unknown);
        self
    }
}

/// The short form, for the history's table.
impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = self.unknown.get(counters::ENERGY.field).unwrap_or(&Reason::NotRead);
        match self.energy_joules {
            Some(joules) => write!(formatter, "{joules:.0} J")?,
            None => write!(formatter, "energy not measured ({reason})")?,
        }
        if let Some(watts) = self.mean_watts {
            write!(formatter, ", a mean of {watts:.0} W")?;
        }
        match (counters::ECC.show)(self).filter(|errors| !errors.is_empty()) {
            Some(errors) => write!(formatter, "; {errors}"),
            None => Ok(()),
        }
    }
}

/// The sum of those counts that are known. One card without ECC must not hide the errors of another.
pub fn sum_of_known(counts: impl IntoIterator<Item = Option<u64>>) -> Option<u64> {
    counts.into_iter().flatten().reduce(u64::saturating_add)
}

/// The sum, unless either part is unknown.
fn sum<T: std::ops::Add<Output = T>>(a: Option<T>, b: Option<T>) -> Option<T> {
    Some(a? + b?)
}

fn to_tenths(number: f64) -> f64 {
    (number * 10.0).round() / 10.0
}

/// A duration such as `45 s`, `12 min` or `3 h 05 min`.
fn in_words(seconds: f64) -> String {
    match (seconds.round() as u64, (seconds / 60.0).round() as u64) {
        (seconds @ ..60, _) => format!("{seconds} s"),
        (_, minutes @ ..60) => format!("{minutes} min"),
        (_, minutes) => format!("{} h {:02} min", minutes / 60, minutes % 60),
    }
}
