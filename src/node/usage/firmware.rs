//! The busy time and the time slowed on an AMD card, from its firmware's counters.

use super::{Reason, Span, Usage, to_tenths};
use crate::gpu::Ticks;

/// A counter that rises by one in each millisecond starts again after this long.
const SECONDS_TO_WRAP: f64 = u32::MAX as f64 / 1000.0;
/// The counters are read a moment after the clock, so a short job may seem busy for longer than it ran.
const SLACK_SECONDS: f64 = 0.1;

pub fn measure_busy(span: &Span, usage: &mut Usage) -> Result<(), Reason> {
    let [start, end] = [span.start, &span.end].map(|meter| meter.activity?.busy_sum);
    let (start, end) = start.zip(end).ok_or(Reason::Unsupported)?;
    span.require_own_gpu()?;
    span.require_no_leftover()?;
    span.require_no_restart()?;
    // At full load the sum rises by 100 in each millisecond.
    let seconds = seconds_below(SECONDS_TO_WRAP / 100.0, span)?;
    let busy_seconds = f64::from(end.wrapping_sub(start)) / 100.0 / 1000.0;
    if busy_seconds > seconds * 1.01 + SLACK_SECONDS {
        return Err(Reason::Implausible);
    }
    usage.busy_percent = Some(to_tenths((100.0 * busy_seconds / seconds.max(0.001)).min(100.0)));
    usage.busy_at_most_percent = usage.busy_percent;
    Ok(())
}

/// Returns for how many seconds the power cap, heat and the power brake have each slowed the card.
pub fn seconds_slowed(span: &Span) -> Result<[f64; 3], Reason> {
    let [start, end] = [span.start, &span.end].map(|meter| meter.activity?.ticks);
    let (start, end) = start.zip(end).ok_or(Reason::Unsupported)?;
    span.require_no_restart()?;
    let seconds = seconds_below(SECONDS_TO_WRAP, span)?;
    let rise = |count: &dyn Fn(Ticks) -> u32| count(end).wrapping_sub(count(start));
    // One spell of heat may count for several of the three sensors.
    let heat = (0..3).map(|sensor| rise(&|ticks| ticks.heat[sensor])).max().unwrap_or(0);
    let (all, slowed) =
        (rise(&|ticks| ticks.all), [rise(&|it| it.cap), heat, rise(&|it| it.brake)]);
    if all == 0 || slowed.iter().any(|ticks| *ticks > all) {
        return Err(Reason::Implausible);
    }
    Ok(slowed.map(|ticks| seconds * f64::from(ticks) / f64::from(all)))
}

/// The job's time, if that is too short for a counter to have passed its first value again.
fn seconds_below(limit: f64, span: &Span) -> Result<f64, Reason> {
    Some(span.seconds().ok_or(Reason::Clock)?)
        .filter(|seconds| *seconds < limit)
        .ok_or(Reason::Wrapped)
}
