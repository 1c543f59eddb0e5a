//! The shapes of the page's chart of GPU hours by day.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::node::history::Total;
use crate::os::clock::{self, DAY};

/// The room for the bars, in the units of the chart's `viewBox`.
const WIDTH: f64 = 900.0;
const HEIGHT: f64 = 200.0;
const GRID_LINES: u32 = 4;

pub struct Chart {
    /// The height and the hours of each line across the chart.
    pub lines: Vec<(f64, f64)>,
    pub bar_width: f64,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub x: f64,
    /// Such as `2027-01-31`.
    pub day: String,
    pub has_label: bool,
    /// The busy, idle and unknown hours, from the bottom up.
    pub parts: [Part; 3],
}

pub struct Part {
    pub name: &'static str,
    pub hours: f64,
    pub y: f64,
    pub height: f64,
}

impl Chart {
    /// Days are counted from 1970.
    pub fn of(totals: &BTreeMap<u64, Total>, days: RangeInclusive<u64>) -> Self {
        let hours_of = |day| totals.get(&day).map_or([0.0; 3], split);
        let most = days.clone().map(|day| hours_of(day).iter().sum()).fold(0.0, f64::max);
        let step = round_up(most / f64::from(GRID_LINES));
        let scale = HEIGHT / (step * f64::from(GRID_LINES));
        let room = WIDTH / days.clone().count() as f64;
        let bar = |(place, day): (usize, u64)| {
            let (mut y, hours) = (HEIGHT, hours_of(day));
            let parts = [("busy", hours[0]), ("idle", hours[1]), ("unknown", hours[2])];
            Bar {
                x: room * (place as f64 + 0.1),
                day: clock::in_utc(day * DAY).chars().take(10).collect(),
                has_label: (days.end() - day).is_multiple_of(5),
                parts: parts.map(|(name, hours)| {
                    y -= hours * scale;
                    Part { name, hours, y, height: hours * scale }
                }),
            }
        };
        let lines = (0..=GRID_LINES).map(|line| f64::from(line) * step);
        Self {
            lines: lines.map(|hours| (HEIGHT - hours * scale, hours)).collect(),
            bar_width: room * 0.8,
            bars: days.clone().enumerate().map(bar).collect(),
        }
    }
}

/// The busy, idle and unknown hours.
pub fn split(total: &Total) -> [f64; 3] {
    [total.busy_hours, total.idle_hours, total.unknown_hours].map(Option::unwrap_or_default)
}

/// The next whole number that reads well on an axis.
fn round_up(number: f64) -> f64 {
    let power = 10_f64.powf(number.max(1.0).log10().floor());
    let steps = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0].map(|step| step * power);
    steps.into_iter().find(|step| *step >= number).unwrap_or(10.0 * power)
}
