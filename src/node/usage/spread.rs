//! Sums up more GPUs or tasks than fit on a screen: the least, the mean and the most, and those that stand out.

use super::{Usage, counters, in_words};
use crate::os::output;

/// A GPU stands out if it did less than this share of what the middle one did.
const LOW_SHARE: f64 = 0.6;
/// It also stands out if it was slowed for this much more of its time than the middle one.
const MORE_SLOWED: f64 = 0.1;

struct Measure {
    name: &'static str,
    of: fn(&Usage) -> Option<f64>,
    show: fn(f64) -> String,
}

const MEASURES: [Measure; 5] = [
    Measure { name: "time", of: |usage| usage.seconds, show: in_words },
    Measure {
        name: "busy",
        of: |usage| usage.busy_percent,
        show: |percent| format!("{percent:.0}%"),
    },
    Measure {
        name: "peak memory",
        of: |usage| usage.peak_memory_bytes.map(|bytes| bytes as f64),
        show: |bytes| format!("{:.1} GiB", bytes / f64::from(1 << 30)),
    },
    Measure { name: "power", of: |usage| usage.mean_watts, show: |watts| format!("{watts:.0} W") },
    Measure { name: "energy", of: |usage| usage.energy_joules, show: counters::energy_in_words },
];

/// Returns a table with a row for each measure that is known of any. `noun` names one of `usages`.
pub fn table(noun: &str, usages: &[&Usage]) -> Vec<String> {
    let row = |measure: &Measure| {
        let values = Vec::from_iter(usages.iter().filter_map(|usage| (measure.of)(usage)));
        let (least, most) =
            (values.iter().copied().reduce(f64::min)?, values.iter().copied().reduce(f64::max)?);
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let gap = (values.len() < usages.len()).then(|| format!("(known of {})", values.len()));
        let figures = [least, mean, most].map(measure.show);
        Some(
            [measure.name.to_owned()]
                .into_iter()
                .chain(figures)
                .chain([gap.unwrap_or_default()])
                .collect(),
        )
    };
    let heading = [&format!("Each {noun}"), "least", "mean", "most", ""].map(str::to_owned).into();
    let rows = Vec::from_iter([heading].into_iter().chain(MEASURES.iter().filter_map(row)));
    if rows.len() > 1 { output::aligned(&rows) } else { Vec::new() }
}

/// Returns the places of those that stand out, the furthest out first.
pub fn outliers(usages: &[&Usage]) -> Vec<usize> {
    let slowed =
        |usage: &Usage| Some(usage.slowed_seconds? / usage.seconds.filter(|it| *it > 0.0)?);
    let middle = |of: &dyn Fn(&Usage) -> Option<f64>| {
        let mut values = Vec::from_iter(usages.iter().filter_map(|usage| of(usage)));
        values.sort_by(f64::total_cmp);
        values.get(values.len() / 2).copied()
    };
    let (busy, watts) = (middle(&|it| it.busy_percent), middle(&|it| it.mean_watts));
    let usually_slowed = middle(&slowed).unwrap_or(0.0);
    let distance = |usage: &Usage| {
        let has_errors =
            usage.ecc_uncorrected > Some(0) || usage.xids.as_ref().is_some_and(|it| !it.is_empty());
        // A lower bound does not show that a GPU did little.
        let work = usage
            .busy_percent
            .filter(|_| !usage.lower_bounds)
            .zip(busy)
            .or(usage.mean_watts.zip(watts));
        let idleness = work
            .filter(|(own, usual)| *own < usual * LOW_SHARE)
            .map(|(own, usual)| 1.0 - own / usual);
        let slowness =
            slowed(usage).map(|own| own - usually_slowed).filter(|more| *more >= MORE_SLOWED);
        // A slow card holds up every other, so it comes before any idle one.
        [has_errors.then_some(3.0), slowness.map(|it| 1.0 + it), idleness]
            .into_iter()
            .flatten()
            .reduce(f64::max)
    };
    let mut found = Vec::from_iter(
        usages.iter().enumerate().filter_map(|(place, it)| Some((place, distance(it)?))),
    );
    found.sort_by(|a, b| b.1.total_cmp(&a.1));
    found.into_iter().map(|(place, _)| place).collect()
}
