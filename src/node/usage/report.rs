//! The report that a job's owner reads.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::{ALL, Reason, Usage, activity, counters, in_words, spread};
use crate::gpu::{CardId, GpuUuid, PciId};
use crate::os::{output, text};

/// A GPU that was busy for less than this was mostly idle.
const IDLE_PERCENT: f64 = 10.0;
/// A slowdown is worth a word if it lasted this share of the job.
const NOTABLE_SHARE: f64 = 0.1;
/// A shorter job has had no time to get going, and gets no advice on its speed.
const SHORTEST_JUDGED_SECONDS: f64 = 60.0;

/// With more GPUs than this, a report has rows only for those that stand out.
const MOST_ROWS: usize = 16;
pub(super) const MOST_OUTLIERS: usize = 6;
const MOST_NAMES: usize = 8;

/// What one run of a job has used.
#[derive(Clone)]
pub struct JobUsage {
    pub scheduler: String,
    pub job: String,
    /// A name such as `42_3`, where the job's own id does not show its array.
    pub array_task: Option<String>,
    /// Which of how many runs this is, if the job has had several.
    pub run: Option<(usize, usize)>,
    /// In seconds since 1970.
    pub started: Option<u64>,
    pub running: bool,
    /// How many nodes the scheduler has given the job.
    pub nodes_by_scheduler: Option<u32>,
    pub gpus: Vec<GpuUsage>,
}

/// These fields are a public interface.
#[derive(Serialize)]
struct Json<'a> {
    scheduler: &'a str,
    job: &'a str,
    array_task: Option<&'a str>,
    run: usize,
    /// This is `None` for a report on several nodes.
    node: Option<&'a str>,
    running: bool,
    nodes_reported: usize,
    nodes_expected: usize,
    gpus: &'a [GpuUsage],
}

#[derive(Clone, Serialize)]
pub struct GpuUsage {
    pub node: Option<String>,
    #[serde(flatten, with = "CardInReport")]
    pub card: CardId,
    /// This is `false` if the job's epilog has not run on this GPU.
    #[serde(skip)]
    pub has_reported: bool,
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
        let (gpus, has_nodes) = (self.shown(), self.nodes_expected() > 1);
        let usages = Vec::from_iter(gpus.iter().map(|gpu| &gpu.usage));
        let names = |gpu: &GpuUsage| {
            let node = gpu.node.as_deref().filter(|_| has_nodes).map(text::escaped);
            Vec::from_iter(node.into_iter().chain([gpu.card.uuid.short().to_owned()]))
        };
        let mut lines = vec![self.heading()];
        let mut places = Vec::from_iter(0..gpus.len());
        if has_nodes {
            lines.push(self.attendance());
            lines.extend(self.totals());
        }
        if gpus.len() > MOST_ROWS {
            places = spread::outliers(&usages);
            lines.extend(spread::table("GPU", &usages));
            lines.extend(outlier_heading(places.len(), "GPU"));
            places.truncate(MOST_OUTLIERS);
            places.sort();
        }
        let rows = places.iter().map(|place| row(names(gpus[*place]), usages[*place]));
        lines.extend(output::aligned(&Vec::from_iter(rows)));
        lines.extend(gaps(&usages));
        lines.extend(advice(
            gpus.iter().map(|gpu| (names(gpu).join(" "), &gpu.usage)),
            self.running,
        ));
        formatter.write_str(&lines.join("\n  "))
    }
}

impl JobUsage {
    pub fn new(scheduler: &str, job: &str, mut gpus: Vec<GpuUsage>) -> Self {
        gpus.sort_by_cached_key(|gpu| {
            (gpu.node.as_deref().map(text::in_natural_order), gpu.card.minor)
        });
        let (scheduler, job) = (scheduler.to_owned(), job.to_owned());
        Self {
            scheduler,
            job,
            array_task: None,
            run: None,
            started: None,
            running: false,
            nodes_by_scheduler: None,
            gpus,
        }
    }

    /// The cards of a run that missed its epilog are no part of a later run's report.
    pub fn drop_earlier_runs(&mut self) {
        if !self.gpus.iter().all(|gpu| gpu.usage.is_late()) {
            self.gpus.retain(|gpu| !gpu.usage.is_late());
        }
    }

    pub fn to_json(&self) -> String {
        let json = Json {
            scheduler: &self.scheduler,
            job: &self.job,
            array_task: self.array_task.as_deref(),
            run: self.run.map_or(1, |(number, _)| number),
            node: self.only_node(),
            running: self.running,
            nodes_reported: self.nodes(true).len(),
            nodes_expected: self.nodes_expected(),
            gpus: &self.gpus,
        };
        serde_json::to_string(&json).unwrap_or_default()
    }

    /// The name is safe to print.
    pub fn name(&self) -> String {
        text::escaped(self.array_task.as_ref().unwrap_or(&self.job))
    }

    /// Whether every node has reported.
    pub fn is_whole(&self) -> bool {
        self.nodes(true).len() == self.nodes_expected()
    }

    /// The sum of the GPUs that have reported, but with their mean busy share and their longest time.
    pub fn whole(&self) -> Usage {
        let usages = Vec::from_iter(self.shown().into_iter().map(|gpu| gpu.usage.clone()));
        let (count, seconds) =
            (usages.len() as f64, usages.iter().filter_map(|it| it.seconds).reduce(f64::max));
        let sum = usages.into_iter().reduce(Usage::combined_with).unwrap_or_default();
        let mean = |percent: Option<f64>| percent.map(|sum| sum / count);
        Usage {
            seconds,
            busy_percent: mean(sum.busy_percent),
            busy_at_most_percent: mean(sum.busy_at_most_percent),
            ..sum
        }
    }

    pub fn gpu_hours(&self) -> f64 {
        self.gpus
            .iter()
            .filter_map(|gpu| gpu.usage.seconds)
            .fold(0.0, |sum, seconds| sum + seconds / 3600.0)
    }

    /// Among several nodes, one that has not reported is named once, and gets no rows.
    fn shown(&self) -> Vec<&GpuUsage> {
        let is_alone = self.nodes_expected() == 1;
        self.gpus.iter().filter(|gpu| gpu.has_reported || is_alone).collect()
    }

    fn nodes(&self, have_reported: bool) -> Vec<Option<&str>> {
        let by_node = self.gpus.chunk_by(|a, b| a.node == b.node);
        let chosen =
            by_node.filter(|gpus| gpus.iter().any(|gpu| gpu.has_reported) == have_reported);
        chosen.map(|gpus| gpus[0].node.as_deref()).collect()
    }

    fn nodes_expected(&self) -> usize {
        let seen = self.gpus.chunk_by(|a, b| a.node == b.node).count();
        seen.max(self.nodes_by_scheduler.unwrap_or(0) as usize)
    }

    fn only_node(&self) -> Option<&str> {
        self.gpus.first().filter(|_| self.nodes_expected() == 1)?.node.as_deref()
    }

    fn heading(&self) -> String {
        let mut heading = format!("GPU usage of job {}", self.name());
        heading.extend(self.run.map(|(number, count)| format!(" (run {number} of {count})")));
        heading.extend(self.only_node().map(|node| format!(" on {}", text::escaped(node))));
        heading += if self.running { " so far: " } else { ": " };
        heading += &text::counted(self.gpus.len(), "GPU");
        let total = self.whole();
        heading.extend(total.seconds.map(|seconds| format!(" for {}", in_words(seconds))));
        let energy = (counters::ENERGY.show)(&total).filter(|_| self.gpus.len() > 1);
        heading.extend(energy.map(|energy| format!(", {energy} in all")));
        heading
    }

    fn attendance(&self) -> String {
        let silent = Vec::from_iter(self.nodes(false).into_iter().flatten().map(text::escaped));
        let rest =
            (!silent.is_empty()).then(|| format!(" The figures leave out {}.", some_of(&silent)));
        let (reported, expected) = (self.nodes(true).len(), self.nodes_expected());
        format!("{reported} of {expected} nodes have reported.{}", rest.unwrap_or_default())
    }

    fn totals(&self) -> Option<String> {
        let whole = self.whole();
        let hours = whole.seconds.map(|_| format!("{:.1} GPU hours", self.gpu_hours()));
        let peak = (activity::PEAK_MEMORY.show)(&whole).map(|peak| format!("peak {peak}"));
        let parts =
            Vec::from_iter([(activity::BUSY.show)(&whole), peak, hours].into_iter().flatten());
        (!parts.is_empty()).then(|| format!("In all: {}", parts.join(", ")))
    }
}

pub(super) fn some_of(names: &[String]) -> String {
    match names.len().saturating_sub(MOST_NAMES) {
        0 => names.join(", "),
        more => {
            format!("{} and {} more", names[..MOST_NAMES / 2].join(", "), more + MOST_NAMES / 2)
        }
    }
}

pub(super) fn outlier_heading(count: usize, noun: &str) -> Option<String> {
    match count {
        0 => None,
        1 => Some(format!("One {noun} stands out:")),
        2..=MOST_OUTLIERS => Some(format!("{count} {noun}s stand out:")),
        _ => Some(format!("{count} {noun}s stand out, these the most:")),
    }
}

pub(super) fn row(names: Vec<String>, usage: &Usage) -> Vec<String> {
    names.into_iter().chain(ALL.map(|figure| (figure.show)(usage).unwrap_or_default())).collect()
}

/// Returns a line for each reason why figures are missing or are lower bounds.
pub(super) fn gaps(usages: &[&Usage]) -> Vec<String> {
    let mut nouns_by_reason: BTreeMap<&Reason, Vec<&str>> = BTreeMap::new();
    for figure in ALL {
        for usage in usages.iter().filter(|usage| (figure.show)(usage).is_none()) {
            let reason = usage.unknown.get(figure.field).unwrap_or(&Reason::NotRead);
            nouns_by_reason.entry(reason).or_default().push(figure.noun);
        }
    }
    let line = |(reason, nouns): (&Reason, Vec<&str>)| {
        format!("Not known, since {}: {}.", reason.explain(), text::distinct(nouns).join(", "))
    };
    let mut lines = Vec::from_iter(nouns_by_reason.into_iter().map(line));
    for usage in usages.iter().filter(|usage| usage.lower_bounds) {
        // An older entry gives no reason, and could have only this one.
        let reason = usage.unknown.get(activity::BUSY_AT_MOST);
        let why = reason.unwrap_or(&Reason::RecordsDropped).explain();
        lines.push(format!("Busy time and peak memory are lower bounds, since {why}."));
    }
    text::distinct(lines)
}

/// Returns each piece of advice once, with the names of the GPUs that it is about.
pub(super) fn advice<'u>(
    gpus: impl Iterator<Item = (String, &'u Usage)>,
    is_running: bool,
) -> Vec<String> {
    let mut names_by_advice: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, usage) in gpus {
        let cap = usage
            .operator_cap_watts
            .map(|watts| format!("got a cap of {watts} W from an operator during this job."));
        for advice in advice_on(usage, is_running).into_iter().map(str::to_owned).chain(cap) {
            names_by_advice.entry(advice).or_default().push(name.clone());
        }
    }
    let line = |(advice, names): (String, Vec<String>)| {
        format!("{} {advice}", some_of(&text::distinct(names)))
    };
    names_by_advice.into_iter().map(line).collect()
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
