//! The most GPU memory that the job had at once.
//!
//! The driver keeps a peak for each process. So the job's peak lies between that of its largest
//! process and the greatest sum over processes that ran at the same time.

use super::{Figure, Reason, Span, Usage};
use crate::gpu::ProcessAccount;

pub const FIGURE: Figure =
    Figure { field: "peak_memory_bytes", noun: "peak memory", measure, add, show };

fn measure(span: &Span, usage: &mut Usage) -> Result<(), Reason> {
    let processes = span.processes.as_ref().map_err(|reason| *reason)?;
    let accounts = &processes.accounts;
    let peaks: Option<Vec<u64>> = accounts.iter().map(|account| account.peak_bytes).collect();
    let largest = peaks.ok_or("unsupported")?.into_iter().max().unwrap_or(0);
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
fn add(total: &mut Usage, other: &Usage) {
    let larger = |a: Option<u64>, b: Option<u64>| Some(a?.max(b?));
    total.peak_memory_bytes = larger(total.peak_memory_bytes, other.peak_memory_bytes);
    total.peak_memory_at_most_bytes =
        larger(total.peak_memory_at_most_bytes, other.peak_memory_at_most_bytes);
    total.memory_bytes = larger(total.memory_bytes, other.memory_bytes);
}

fn show(usage: &Usage) -> Option<String> {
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
