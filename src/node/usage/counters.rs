//! The figures that come from how far a counter has risen during the job.

use super::{Figure, Reason, Span, Usage, firmware, in_words, sum, sum_of_known, to_tenths};
use crate::node::spool::{Meter, SlowedCounters};
use crate::os::text;

/// The energy that the GPU used, and its mean power.
pub const ENERGY: Figure = Figure {
    field: "energy_joules",
    noun: "energy",
    measure: measure_energy,
    add: add_energy,
    show: show_energy,
};

fn measure_energy(span: &Span, usage: &mut Usage) -> Result<(), Reason> {
    if span.start.is_part_of_card {
        return Err(Reason::PartOfCard);
    }
    span.start.energy_millijoules.ok_or(Reason::Unsupported)?;
    span.require_own_gpu()?;
    span.require_no_leftover()?;
    let joules = span.rise(|meter| meter.energy_millijoules)? as f64 / 1000.0;
    // AMD's counter has been seen to stall, and even an idle card uses energy.
    if joules == 0.0 && span.is_on_amd() {
        return Err(Reason::Implausible);
    }
    let seconds = span.seconds().filter(|seconds| *seconds > 0.0);
    usage.energy_joules = Some(joules);
    usage.mean_watts = seconds.map(|seconds| to_tenths(joules / seconds));
    Ok(())
}

fn add_energy(total: &mut Usage, other: &Usage) {
    total.energy_joules = sum(total.energy_joules, other.energy_joules);
    total.mean_watts = sum(total.mean_watts, other.mean_watts);
}

pub fn energy_in_words(joules: f64) -> String {
    match joules / 3600.0 {
        watt_hours if watt_hours < 9.95 => format!("{watt_hours:.1} Wh"),
        watt_hours if watt_hours < 999.5 => format!("{watt_hours:.0} Wh"),
        watt_hours => format!("{:.1} kWh", watt_hours / 1000.0),
    }
}

fn show_energy(usage: &Usage) -> Option<String> {
    let energy = energy_in_words(usage.energy_joules?);
    let power = usage.mean_watts.map(|watts| format!(" at {watts:.0} W"));
    Some(energy + &power.unwrap_or_default())
}

/// The time in which the power cap, heat or the power brake held the GPU's clocks down.
pub const SLOWED: Figure = Figure {
    field: "slowed_seconds",
    noun: "time slowed",
    measure: measure_slowed,
    add: add_slowed,
    show: show_slowed,
};

/// A slow card slows every job on it, so the figure is true on a shared GPU too.
fn measure_slowed(span: &Span, usage: &mut Usage) -> Result<(), Reason> {
    if span.is_on_amd() {
        let [capped, hot, braked] = firmware::seconds_slowed(span)?;
        note_time_capped(span, capped, usage)?;
        return note_time_slowed(span, capped + hot, braked, usage);
    }
    if span.has_not_read(|meter| meter.slowed.is_some()) {
        return Err(Reason::NotRead);
    }
    span.seconds().ok_or(Reason::Clock)?;
    let seconds = |counter: fn(SlowedCounters) -> Option<u64>| {
        span.rise(|meter| counter(meter.slowed?)).map(|nanoseconds| nanoseconds as f64 / 1e9)
    };
    let capped = seconds(|counters| Some(counters.cap))?;
    note_time_capped(span, capped, usage)?;
    // The hardware steps in only while the software is already slowing a hot card.
    let hot = seconds(|counters| counters.software_heat)?
        .max(seconds(|counters| counters.hardware_heat)?);
    let brake = |meter: &Meter| meter.slowed?.brake;
    let braked = match (brake(span.start), brake(&span.end)) {
        // An earlier release has read no counter at the start, which cannot have been above 0.
        (None, Some(0)) => 0.0,
        (None, Some(_)) => return Err(Reason::NotRead),
        _ => seconds(|counters| counters.brake)?,
    };
    note_time_slowed(span, capped + hot, braked, usage)
}

fn note_time_capped(span: &Span, capped: f64, usage: &mut Usage) -> Result<(), Reason> {
    usage.capped_seconds = Some(to_tenths(capped.min(span.seconds().ok_or(Reason::Clock)?)));
    usage.at_highest_cap = capped > 0.0 && is_at_highest_cap(span) == Some(true);
    Ok(())
}

/// `otherwise` is the time slowed by all causes but the brake.
fn note_time_slowed(
    span: &Span,
    otherwise: f64,
    braked: f64,
    usage: &mut Usage,
) -> Result<(), Reason> {
    let whole_job = span.seconds().ok_or(Reason::Clock)?;
    usage.braked_seconds = Some(to_tenths(braked.min(whole_job)));
    usage.slowed_seconds = Some(to_tenths((otherwise + braked).min(whole_job)));
    Ok(())
}

fn is_at_highest_cap(Span { gpu, cap, .. }: &Span) -> Option<bool> {
    let cap = cap.or_else(|| gpu.read_if_possible(|device| device.power_limit()))?;
    Some(cap >= gpu.read_if_possible(|device| device.power_range())?.most)
}

fn add_slowed(total: &mut Usage, other: &Usage) {
    total.slowed_seconds = sum(total.slowed_seconds, other.slowed_seconds);
    total.capped_seconds = sum(total.capped_seconds, other.capped_seconds);
    total.braked_seconds = sum(total.braked_seconds, other.braked_seconds);
    total.at_highest_cap &= other.at_highest_cap;
}

fn show_slowed(usage: &Usage) -> Option<String> {
    let Some(seconds) = usage.slowed_seconds else {
        let capped = usage.capped_seconds.filter(|seconds| *seconds >= 1.0)?;
        return Some(format!("slowed for at least {}", in_words(capped)));
    };
    Some(if seconds < 1.0 { String::new() } else { format!("slowed for {}", in_words(seconds)) })
}

/// The memory errors that the GPU had.
pub const ECC: Figure = Figure {
    field: "ecc_uncorrected",
    noun: "ECC errors",
    measure: measure_ecc,
    add: add_ecc,
    show: show_ecc,
};

fn measure_ecc(Span { start, end, .. }: &Span, usage: &mut Usage) -> Result<(), Reason> {
    let rise = |start: Option<u64>, end: Option<u64>| {
        let (start, end) = start.zip(end).ok_or(Reason::Unsupported)?;
        end.checked_sub(start).ok_or(Reason::Restarted)
    };
    usage.ecc_corrected = rise(start.ecc_corrected, end.ecc_corrected).ok();
    usage.ecc_uncorrected = Some(rise(start.ecc_uncorrected, end.ecc_uncorrected)?);
    Ok(())
}

fn add_ecc(total: &mut Usage, other: &Usage) {
    total.ecc_corrected = sum_of_known([total.ecc_corrected, other.ecc_corrected]);
    total.ecc_uncorrected = sum_of_known([total.ecc_uncorrected, other.ecc_uncorrected]);
}

fn show_ecc(usage: &Usage) -> Option<String> {
    Some(match [usage.ecc_corrected, usage.ecc_uncorrected].map(Option::unwrap_or_default) {
        [0, 0] => usage.ecc_uncorrected.map(|_| String::new())?,
        [corrected, uncorrected] => {
            format!("new ECC errors: {corrected} corrected, {uncorrected} uncorrected")
        }
    })
}

/// The Xids that the GPU had.
pub const XIDS: Figure =
    Figure { field: "xids", noun: "Xids", measure: measure_xids, add: add_xids, show: show_xids };

fn measure_xids(span: &Span, usage: &mut Usage) -> Result<(), Reason> {
    // An AMD card has no Xids. Its owner is told of its events along with its health.
    if span.is_on_amd() {
        usage.xids = Some(Vec::new());
        return Ok(());
    }
    if span.has_not_read(|meter| meter.xids.is_some()) {
        return Err(Reason::NotRead);
    }
    span.require_own_gpu()?;
    let (start, end) =
        span.start.xids.as_ref().zip(span.end.xids.as_ref()).ok_or(Reason::NoKernelLog)?;
    if span.start.log_position.is_some_and(|position| position < span.log_whole_since) {
        return Err(Reason::LogOverwritten);
    }
    let risen = end.iter().filter(|(number, count)| start.get(number) < Some(count));
    usage.xids = Some(risen.map(|(number, _)| *number).collect());
    Ok(())
}

fn add_xids(total: &mut Usage, other: &Usage) {
    let both = total.xids.take().zip(other.xids.clone());
    total.xids = both.map(|(own, others)| text::distinct(own.into_iter().chain(others)));
}

fn show_xids(usage: &Usage) -> Option<String> {
    let names = Vec::from_iter(usage.xids.as_ref()?.iter().map(|number| format!("Xid {number}")));
    Some(names.join(", "))
}
