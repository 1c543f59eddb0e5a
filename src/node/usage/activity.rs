//! The figures that come from the driver's accounting records of the job's processes.

use super::processes::Process;
use super::{Figure, Reason, Span, Usage, firmware, sum, to_tenths};

const BAR_WIDTH: usize = 20;
/// Bounds that are no further apart than this are shown as one number.
const NEGLIGIBLE_PERCENT: f64 = 2.0;
/// `unknown` has the reason for lower bounds under this name.
pub const BUSY_AT_MOST: &str = "busy_at_most_percent";

/// The share of the job's time in which a kernel was running on the GPU.
pub const BUSY: Figure = Figure {
    field: "busy_percent",
    noun: "busy time",
    measure: measure_busy,
    add: add_busy,
    show: show_busy,
};

/// The driver credits each of its samples to one process, so the processes' busy times add up. It
/// rounds each process's share down to a whole percent, so 48 processes at 1.99% add up to 48%.
fn measure_busy(span: &Span, usage: &mut Usage) -> Result<(), Reason> {
    if span.is_on_amd() {
        return firmware::measure_busy(span, usage);
    }
    let processes = span.processes.as_ref().map_err(Reason::clone)?;
    usage.lower_bounds = processes.gap.is_some();
    usage.processes = Some(processes.own.len() as u64);
    let (mut least, mut most) = (0.0, 0.0);
    for process in &processes.own {
        let percent = f64::from(process.account.busy_percent.ok_or(Reason::Unsupported)?);
        least += percent * process.least_milliseconds as f64;
        most += (percent + 1.0) * process.most_milliseconds as f64;
    }
    let milliseconds = (span.seconds().ok_or(Reason::Clock)? * 1000.0).max(1.0);
    let of_job = |busy: f64| Some(to_tenths((busy / milliseconds).min(100.0)));
    usage.busy_percent = of_job(least);
    match &processes.gap {
        Some(gap) => drop(usage.unknown.insert(BUSY_AT_MOST.to_owned(), gap.clone())),
        None => usage.busy_at_most_percent = of_job(most),
    }
    Ok(())
}

/// An older entry lacks the upper bound, but no process can have lost more than one percent.
pub fn busy_at_most(usage: &Usage) -> Option<f64> {
    let by_count = || Some((usage.busy_percent? + usage.processes? as f64).min(100.0));
    usage.busy_at_most_percent.or_else(by_count).filter(|_| !usage.lower_bounds)
}

/// Two GPUs can be busy for 200 percent.
fn add_busy(total: &mut Usage, other: &Usage) {
    total.busy_percent = sum(total.busy_percent, other.busy_percent);
    total.busy_at_most_percent = sum(total.busy_at_most_percent, other.busy_at_most_percent);
    total.processes = total.processes.zip(other.processes).map(|(a, b)| a.saturating_add(b));
    total.lower_bounds |= other.lower_bounds;
}

fn show_busy(usage: &Usage) -> Option<String> {
    let percent = usage.busy_percent?.clamp(0.0, 100.0);
    let filled = "#".repeat((percent / 100.0 * BAR_WIDTH as f64).round() as usize);
    let words = match busy_at_most(usage) {
        _ if usage.processes == Some(0) => "unused".to_owned(),
        None => format!("at least {percent:.0}% busy"),
        Some(most) if percent < 1.0 => format!("under {:.0}% busy", most.ceil().max(1.0)),
        Some(most) if most - percent > NEGLIGIBLE_PERCENT => {
            format!("{percent:.0} to {most:.0}% busy")
        }
        _ => format!("{percent:.0}% busy"),
    };
    Some(format!("[{filled:.<BAR_WIDTH$}] {words}"))
}

/// The most GPU memory that the job had at once.
///
/// The driver keeps a peak for each process. So the job's peak lies between that of its largest
/// process and the greatest sum over processes that ran at the same time.
pub const PEAK_MEMORY: Figure = Figure {
    field: "peak_memory_bytes",
    noun: "peak memory",
    measure: measure_peak_memory,
    add: add_peak_memory,
    show: show_peak_memory,
};

fn measure_peak_memory(span: &Span, usage: &mut Usage) -> Result<(), Reason> {
    let processes = span.processes.as_ref().map_err(Reason::clone)?;
    let own = &processes.own;
    let peaks: Option<Vec<u64>> = own.iter().map(|process| process.account.peak_bytes).collect();
    let largest = peaks.ok_or(Reason::Unsupported)?.into_iter().max().unwrap_or(0);
    // The sum is greatest at a moment when some process has just started.
    let sum_at_start_of = |newest: &Process| {
        let running = own.iter().filter(|it| it.may_have_run_at(newest.account.start_microseconds));
        running.filter_map(|process| process.account.peak_bytes).fold(0, u64::saturating_add)
    };
    let greatest_sum = own.iter().map(sum_at_start_of).max().unwrap_or(0);
    usage.memory_bytes = processes.memory_bytes;
    usage.peak_memory_bytes = Some(largest);
    usage.peak_memory_at_most_bytes = (processes.gap.is_none())
        .then(|| greatest_sum.min(processes.memory_bytes.unwrap_or(u64::MAX)).max(largest));
    Ok(())
}

/// A job must fit on each of its cards, so the largest peak counts.
fn add_peak_memory(total: &mut Usage, other: &Usage) {
    let larger = |a: Option<u64>, b: Option<u64>| Some(a?.max(b?));
    total.peak_memory_bytes = larger(total.peak_memory_bytes, other.peak_memory_bytes);
    total.peak_memory_at_most_bytes =
        larger(total.peak_memory_at_most_bytes, other.peak_memory_at_most_bytes);
    total.memory_bytes = larger(total.memory_bytes, other.memory_bytes);
}

fn show_peak_memory(usage: &Usage) -> Option<String> {
    let in_gib = |bytes: u64| format!("{:.1}", bytes as f64 / f64::from(1 << 30));
    let least = in_gib(usage.peak_memory_bytes?);
    let peak = match usage.peak_memory_at_most_bytes.map(in_gib) {
        Some(most) if most == least => least,
        Some(most) => format!("{least} to {most}"),
        None => format!("at least {least}"),
    };
    let total = usage.memory_bytes.map(|total| format!(" of {}", in_gib(total)));
    Some(format!("{peak}{} GiB", total.unwrap_or_default()))
}
