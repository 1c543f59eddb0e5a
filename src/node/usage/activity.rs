//! The figures that come from the driver's accounting records of the job's processes.

use super::{Figure, Reason, Span, Usage, sum, to_tenths};
use crate::gpu::ProcessAccount;

const BAR_WIDTH: usize = 20;

/// The share of the job's time in which a kernel was running on the GPU.
pub const BUSY: Figure = Figure {
    field: "busy_percent",
    noun: "busy time",
    measure: measure_busy,
    add: add_busy,
    show: show_busy,
};

/// The driver credits each of its samples to one process, so the processes' busy times add up.
fn measure_busy(span: &Span, usage: &mut Usage) -> Result<(), Reason> {
    let processes = span.processes.as_ref().map_err(Reason::clone)?;
    usage.lower_bounds = processes.may_lack_some;
    usage.processes = Some(processes.accounts.len() as u64)
        .filter(|count| *count > 0 || !processes.may_lack_some);
    let percent_milliseconds: Option<f64> = (processes.accounts.iter())
        .map(|account| Some(f64::from(account.busy_percent?) * account.milliseconds? as f64))
        .sum();
    let milliseconds = (span.seconds().ok_or(Reason::Clock)? * 1000.0).max(1.0);
    let percent = percent_milliseconds.ok_or(Reason::Unsupported)? / milliseconds;
    // The sum of no numbers is -0.0.
    usage.busy_percent = Some(to_tenths(percent.abs().min(100.0)));
    Ok(())
}

/// Two GPUs can be busy for 200 percent.
fn add_busy(total: &mut Usage, other: &Usage) {
    total.busy_percent = sum(total.busy_percent, other.busy_percent);
    total.processes = total.processes.zip(other.processes).map(|(a, b)| a.saturating_add(b));
    total.lower_bounds |= other.lower_bounds;
}

fn show_busy(usage: &Usage) -> Option<String> {
    let percent = usage.busy_percent?.clamp(0.0, 100.0);
    let filled = "#".repeat((percent / 100.0 * BAR_WIDTH as f64).round() as usize);
    let words = match usage.processes {
        Some(0) => "unused".to_owned(),
        _ if usage.lower_bounds => format!("at least {percent:.0}% busy"),
        _ if percent < 1.0 => "under 1% busy".to_owned(),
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
    let accounts = &processes.accounts;
    let peaks: Option<Vec<u64>> = accounts.iter().map(|account| account.peak_bytes).collect();
    let largest = peaks.ok_or(Reason::Unsupported)?.into_iter().max().unwrap_or(0);
    // The sum is greatest at a moment when some process has just started.
    let sum_at_start_of = |newest: &ProcessAccount| {
        let moment = newest.start_microseconds;
        let is_running = |account: &&ProcessAccount| {
            account.start_microseconds <= moment && account.end_microseconds() >= Some(moment)
        };
        let running = accounts.iter().filter(is_running);
        running.filter_map(|account| account.peak_bytes).fold(0, u64::saturating_add)
    };
    let greatest_sum = accounts.iter().map(sum_at_start_of).max().unwrap_or(0);
    usage.memory_bytes = processes.memory_bytes;
    usage.peak_memory_bytes = Some(largest);
    usage.peak_memory_at_most_bytes = (!processes.may_lack_some)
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
