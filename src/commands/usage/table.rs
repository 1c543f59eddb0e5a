//! `gpumode usage --since`: a row for each run of a job.

use anstyle::Style;

use crate::node::usage::{JobUsage, energy_in_words};
use crate::os::clock;
use crate::os::output::{Table, or_dash};

pub fn print(runs: &[JobUsage]) {
    let mut table =
        Table::new(&["JOB", "STARTED (UTC)", "GPUS", "GPU HOURS", "BUSY", "PEAK", "ENERGY", ""]);
    for run in runs {
        let (whole, is_whole) = (run.whole(), run.is_whole());
        let at_least = if whole.lower_bounds { ">" } else { "" };
        let number = run.run.map(|(number, _)| format!("run {number}"));
        let remarks = number.into_iter().chain((!is_whole).then(|| "partial".to_owned()));
        let cells =
            [
                run.name(),
                or_dash(run.started.map(clock::to_the_minute)),
                run.gpus.len().to_string(),
                or_dash(whole.seconds.map(|_| format!("{:.2}", run.gpu_hours()))),
                or_dash(whole.busy_percent.map(|percent| format!("{at_least}{percent:.0}%"))),
                or_dash(whole.peak_memory_bytes.map(|bytes| {
                    format!("{at_least}{:.1} GiB", bytes as f64 / f64::from(1 << 30))
                })),
                or_dash(whole.energy_joules.map(energy_in_words)),
                Vec::from_iter(remarks).join(", "),
            ];
        table.add(Style::new(), &cells);
    }
    table.print();
}
