//! One report for all the tasks of an array.

use std::fmt;

use super::report::{self, MOST_OUTLIERS};
use super::{JobUsage, Usage, counters, spread};
use crate::os::{output, text};

pub struct ArrayUsage<'a> {
    pub name: &'a str,
    /// The last run of each task.
    pub tasks: &'a [JobUsage],
}

impl fmt::Display for ArrayUsage<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reported = Vec::from_iter(self.tasks.iter().filter(|task| task.is_whole()));
        let wholes = Vec::from_iter(reported.iter().map(|task| task.whole()));
        let wholes = Vec::from_iter(&wholes);

        let mut heading = format!(
            "GPU usage of job {}: {}",
            text::escaped(self.name),
            text::counted(self.tasks.len(), "task")
        );
        heading += &format!(
            ", {:.1} GPU hours",
            reported.iter().map(|task| task.gpu_hours()).sum::<f64>()
        );
        let energy = wholes
            .iter()
            .map(|whole| whole.energy_joules)
            .sum::<Option<f64>>()
            .filter(|_| !wholes.is_empty());
        heading
            .extend(energy.map(|joules| format!(", {} in all", counters::energy_in_words(joules))));

        let mut lines = vec![heading];
        if reported.len() < self.tasks.len() {
            lines.push(format!("{} of {} tasks have reported.", reported.len(), self.tasks.len()));
        }
        let requeued =
            Vec::from_iter(self.tasks.iter().filter(|task| task.run.is_some()).map(JobUsage::name));
        if !requeued.is_empty() {
            lines.push(format!("Only the last run counts of {}.", report::some_of(&requeued)));
        }
        lines.extend(spread::table("task", &wholes));
        let outliers = spread::outliers(&wholes);
        let row = |place: &usize| report::row(vec![reported[*place].name()], wholes[*place]);
        lines.extend(report::outlier_heading(outliers.len(), "task"));
        lines
            .extend(output::aligned(&Vec::from_iter(outliers.iter().take(MOST_OUTLIERS).map(row))));
        let gpus =
            || reported.iter().flat_map(|task| task.gpus.iter().map(move |gpu| (task, &gpu.usage)));
        lines.extend(report::gaps(&Vec::<&Usage>::from_iter(gpus().map(|(_, usage)| usage))));
        lines.extend(report::advice(gpus().map(|(task, usage)| (task.name(), usage)), false));
        formatter.write_str(&lines.join("\n  "))
    }
}
