//! The report that a job's owner reads.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::{ALL, Reason, Usage, activity, counters, in_words};
use crate::gpu::{CardId, GpuUuid, PciId};
use crate::os::{output, text};

/// A GPU that was busy for less than this was mostly idle.
const IDLE_PERCENT: f64 = 10.0;
/// A slowdown is worth a word if it lasted this share of the job.
const NOTABLE_SHARE: f64 = 0.1;
/// A shorter job has had no time to get going, and gets no advice on its speed.
const SHORTEST_JUDGED_SECONDS: f64 = 60.0;

/// What one job has used on one node. The fields are a public interface.
#[derive(Clone, Serialize)]
pub struct JobUsage {
    pub scheduler: String,
    pub job: String,
    /// A name such as `42_3`, where the job's own id does not show its array.
    pub array_task: Option<String>,
    pub node: Option<String>,
    pub running: bool,
    pub gpus: Vec<GpuUsage>,
}

#[derive(Clone, Serialize)]
pub struct GpuUsage {
    #[serde(flatten, with = "CardInReport")]
    pub card: CardId,
    #[serde(flatten)]
    pub usage: Usage,
}

/// The report calls the UUID `gpu`, as the history does.
#[derive(Serialize)]
#[serde(remote = "CardId")]
struct CardInReport {
    #[serde(rename = "gpu")]
    uuid: GpuUuid,
    minor: Option<u32>,
    pci: Option<PciId>,
}

impl fmt::Display for JobUsage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = Vec::from_iter(self.gpus.iter().map(row));
        let lines = [vec![self.heading()], output::aligned(&rows), self.gaps(), self.advice()];
        formatter.write_str(&lines.concat().join("\n  "))
    }
}

impl JobUsage {
    /// The cards of a run that missed its epilog are no part of a later run's report.
    pub fn drop_earlier_runs(&mut self) {
        if !self.gpus.iter().all(|gpu| gpu.usage.is_late()) {
            self.gpus.retain(|gpu| !gpu.usage.is_late());
        }
    }

    fn heading(&self) -> String {
        let name = self.array_task.as_ref().unwrap_or(&self.job);
        let mut heading = format!("GPU usage of job {}", text::escaped(name));
        heading.extend(self.node.as_ref().map(|node| format!(" on {}", text::escaped(node))));
        heading += if self.running { " so far: " } else { ": " };
        heading += &text::counted(self.gpus.len(), "GPU");
        let total = self.gpus.iter().map(|gpu| gpu.usage.clone()).reduce(Usage::combined_with);
        if let Some(total) = total {
            heading.extend(total.seconds.map(|seconds| format!(" for {}", in_words(seconds))));
            let energy = (counters::ENERGY.show)(&total).filter(|_| self.gpus.len() > 1);
            heading.extend(energy.map(|energy| format!(", {energy} in all")));
        }
        heading
    }

    /// Returns a line for each reason why figures are missing or are lower bounds.
    fn gaps(&self) -> Vec<String> {
        let mut nouns_by_reason: BTreeMap<&Reason, Vec<&str>> = BTreeMap::new();
        for figure in ALL {
            for GpuUsage { usage, .. } in &self.gpus {
                if (figure.show)(usage).is_none() {
                    let reason = usage.unknown.get(figure.field).unwrap_or(&Reason::NotRead);
                    nouns_by_reason.entry(reason).or_default().push(figure.noun);
                }
            }
        }
        let line = |(reason, nouns): (&Reason, Vec<&str>)| {
            format!("Not known, since {}: {}.", reason.explain(), text::distinct(nouns).join(", "))
        };
        let mut lines = Vec::from_iter(nouns_by_reason.into_iter().map(line));
        for GpuUsage { usage, .. } in self.gpus.iter().filter(|gpu| gpu.usage.lower_bounds) {
            // An older entry gives no reason, and could have only this one.
            let reason = usage.unknown.get(activity::BUSY_AT_MOST);
            let why = reason.unwrap_or(&Reason::RecordsDropped).explain();
            lines.push(format!("Busy time and peak memory are lower bounds, since {why}."));
        }
        text::distinct(lines)
    }

    /// Returns each piece of advice once, with the GPUs that it is about.
    fn advice(&self) -> Vec<String> {
        let mut gpus_by_advice: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for GpuUsage { card, usage } in &self.gpus {
            let cap = usage
                .operator_cap_watts
                .map(|watts| format!("got a cap of {watts} W from an operator during this job."));
            for advice in advice_on(usage, self.running).into_iter().map(str::to_owned).chain(cap) {
                gpus_by_advice.entry(advice).or_default().push(card.uuid.short());
            }
        }
        let line = |(advice, gpus): (String, Vec<&str>)| format!("{} {advice}", gpus.join(", "));
        gpus_by_advice.into_iter().map(line).collect()
    }
}

fn row(GpuUsage { card, usage }: &GpuUsage) -> Vec<String> {
    let cells = ALL.map(|figure| (figure.show)(usage).unwrap_or_default());
    [card.uuid.short().to_owned()].into_iter().chain(cells).collect()
}

fn advice_on(usage: &Usage, is_running: bool) -> Vec<&'static str> {
    let judged_seconds = usage.seconds.filter(|seconds| *seconds >= SHORTEST_JUDGED_SECONDS);
    let is_notable = |part: Option<f64>| {
        part.zip(judged_seconds).is_some_and(|(part, whole)| part >= whole * NOTABLE_SHARE)
    };
    let is_unused = usage.processes == Some(0);
    let is_idle = activity::busy_at_most(usage).is_some_and(|percent| percent <= IDLE_PERCENT)
        && judged_seconds.is_some()
        && !is_unused;
    // No request would have lifted an operator's cap.
    let is_capped = is_notable(usage.capped_seconds) && usage.operator_cap_watts.is_none();
    let other_causes = usage.capped_seconds.map(|cap| cap + usage.braked_seconds.unwrap_or(0.0));
    let hot_seconds = usage.slowed_seconds.zip(other_causes).map(|(all, others)| all - others);
    let pieces = [
        (
            is_unused && !is_running,
            "went unused: ask for fewer GPUs, or check that the program uses them.",
        ),
        (is_idle, "sat mostly idle: see whether the program waits for its CPUs or its data."),
        (
            is_capped && !usage.at_highest_cap,
            "ran into the power cap: a higher gpu_power, where allowed, may be faster.",
        ),
        (
            is_capped && usage.at_highest_cap,
            "ran at the card's full power, so no gpu_power would be faster.",
        ),
        (is_notable(hot_seconds), "ran hot and slowed down: tell the administrators."),
        (is_notable(usage.braked_seconds), "ran under the power brake: tell the administrators."),
    ];
    pieces.into_iter().filter_map(|(applies, advice)| applies.then_some(advice)).collect()
}
