//! The share of the job's time in which a kernel was running on the GPU.

use super::{Figure, Reason, Span, Usage, sum, to_tenths};

pub const FIGURE: Figure = Figure { field: "busy_percent", noun: "busy time", measure, add, show };

const BAR_WIDTH: usize = 20;

/// The driver credits each of its samples to one process, so the processes' busy times add up.
fn measure(span: &Span, usage: &mut Usage) -> Result<(), Reason> {
    let processes = span.processes.as_ref().map_err(|reason| *reason)?;
    usage.lower_bounds = processes.may_lack_some;
    usage.processes = Some(processes.accounts.len() as u64)
        .filter(|count| *count > 0 || !processes.may_lack_some);
    let percent_milliseconds: Option<f64> = (processes.accounts.iter())
        .map(|account| Some(f64::from(account.busy_percent?) * account.milliseconds? as f64))
        .sum();
    let milliseconds = (span.seconds().ok_or("clock")? * 1000.0).max(1.0);
    let percent = percent_milliseconds.ok_or("unsupported")? / milliseconds;
    // The sum of no numbers is -0.0.
    usage.busy_percent = Some(to_tenths(percent.abs().min(100.0)));
    Ok(())
}

/// Two GPUs can be busy for 200 percent.
fn add(total: &mut Usage, other: &Usage) {
    total.busy_percent = sum(total.busy_percent, other.busy_percent);
    total.processes = total.processes.zip(other.processes).map(|(a, b)| a.saturating_add(b));
    total.lower_bounds |= other.lower_bounds;
}

fn show(usage: &Usage) -> Option<String> {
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
