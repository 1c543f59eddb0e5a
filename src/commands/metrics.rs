//! `gpumode metrics`

use std::collections::BTreeMap;

use std::collections::BTreeSet;
use std::fmt::Write;

use super::{check, verdict};
use crate::gpu::Mode;
use crate::node::context::RunContext;
use crate::node::health::{Finding, SignalName};
use crate::node::spool::Tally;
use crate::node::survey::{Condition, Row};
use crate::os::output;

#[derive(clap::Args)]
#[command(after_help = "\
Example, for cron:
  cd /var/lib/prometheus/node-exporter && gpumode metrics >gpumode.new && mv gpumode.new gpumode.prom")]
pub struct Args {}

type Labels = Vec<(&'static str, String)>;
type Samples = Vec<(Labels, u64)>;

/// Succeeds even when the node cannot be read, so that cron replaces the file of healthy metrics.
pub fn run(_: &Args, context: &RunContext) -> u8 {
    let survey = verdict::take(context, context.config.expected_gpus);
    let is_in_doubt = survey.findings.iter().any(|finding| finding.signal == SignalName::Doubt);
    survey.errors().iter().chain(&survey.warnings()).for_each(output::complain);
    let of_node = |value: u64| vec![(Labels::new(), value)];
    let of_gpus = |samples: fn(&Row) -> Samples| -> Samples {
        let labelled = |row| {
            samples(row)
                .into_iter()
                .map(move |(more, value)| ([identity(row), more].concat(), value))
        };
        survey.gpus.iter().flat_map(labelled).collect()
    };
    let families = [
        (
            "up",
            "Whether the driver, the spool and the configuration could be read.",
            of_node((survey.errors().is_empty() && context.config.mistake.is_none()).into()),
        ),
        (
            "doubt",
            "Whether prologs cannot work out jobs' GPUs or the site's policy.",
            of_node((is_in_doubt || context.policy_doubt().is_some()).into()),
        ),
        (
            "check_level",
            "The exit status of gpumode check: 0 OK, 1 WARNING, 2 CRITICAL, 3 UNKNOWN.",
            of_node(check::nagios_state(survey.level()).1.into()),
        ),
        (
            "finding",
            "1 for each thing that is wrong with the node or one of its GPUs.",
            findings(&survey.findings),
        ),
        (
            "gpus",
            "The number of GPUs that answer.",
            of_node(survey.cards.gpus.iter().filter(|gpu| gpu.problem.is_none()).count() as u64),
        ),
        ("gpu_mode", "1 for the compute mode that the GPU is in.", of_gpus(modes)),
        ("gpu_holder", "1 for each job that holds the GPU.", of_gpus(holders)),
        (
            "gpu_drift",
            "Whether the GPU is not in the state it should be in.",
            of_gpus(|row| plain(!row.drifts().is_empty())),
        ),
        (
            "gpu_unrestored",
            "Whether a job has ended and the GPU has not been put back.",
            of_gpus(|row| plain(row.holders.iter().any(|holder| holder.ended))),
        ),
        (
            "gpu_error",
            "Whether the GPU or its record cannot be read.",
            of_gpus(|row| plain(matches!(row.state, Condition::Error | Condition::Unseen))),
        ),
        (
            "gpu_power_limit_watts",
            "The GPU's power limit.",
            of_gpus(|row| row.power_watts.into_iter().flat_map(plain).collect()),
        ),
        (
            "refusals_total",
            "Requests refused on this node.",
            of_node(context.spool.counted(Tally::Refusals)),
        ),
        (
            "faults_total",
            "Runs that ended in a fault of this node.",
            of_node(context.spool.counted(Tally::Faults)),
        ),
    ];
    let mut text = String::new();
    for (name, help, samples) in families {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(text, "# HELP gpumode_{name} {help}\n# TYPE gpumode_{name} {kind}");
        for (labels, value) in samples {
            let _ = writeln!(text, "gpumode_{name}{} {value}", braces(&labels));
        }
    }
    output::print(text.trim_end());
    0
}

fn plain(value: impl Into<u64>) -> Samples {
    vec![(Labels::new(), value.into())]
}

/// Labels a GPU with its index and its UUID. A lost GPU may have only one of the two.
fn identity(row: &Row) -> Labels {
    let index = row.index.map(|index| ("gpu", index.to_string()));
    index.into_iter().chain(row.uuid.as_ref().map(|uuid| ("uuid", uuid.to_string()))).collect()
}

/// Findings with the same labels give one sample, since Prometheus refuses a series twice.
fn findings(findings: &[Finding]) -> Samples {
    let labels = |finding: &Finding| -> Labels {
        let uuid = finding.gpu.as_ref().map(|uuid| ("uuid", uuid.to_string()));
        let pci = finding.pci.map(|pci| ("pci", pci.as_in_kernel()));
        let kind = [("signal", finding.signal.to_string()), ("level", finding.level.word())];
        uuid.into_iter().chain(pci).chain(kind).collect()
    };
    BTreeSet::from_iter(findings.iter().map(labels)).into_iter().map(|labels| (labels, 1)).collect()
}

fn modes(row: &Row) -> Samples {
    let sample = |mode: Mode| (vec![("mode", mode.to_string())], u64::from(row.mode == Some(mode)));
    Mode::ALL.into_iter().filter(|_| row.mode.is_some()).map(sample).collect()
}

/// The label is called `job_id`, because Prometheus reserves `job` for itself.
/// The jobs that the caller may not see are counted in one series, with empty labels.
fn holders(row: &Row) -> Samples {
    let mut counts = BTreeMap::<Labels, u64>::new();
    for holder in row.holders.iter().filter(|holder| !holder.ended) {
        let labels = vec![
            ("scheduler", holder.scheduler.clone().unwrap_or_default()),
            ("job_id", holder.job.as_ref().map(ToString::to_string).unwrap_or_default()),
            ("user", holder.owner.clone().unwrap_or_default()),
        ];
        *counts.entry(labels).or_default() += 1;
    }
    counts.into_iter().collect()
}

fn braces(labels: &Labels) -> String {
    let pair = |(name, value): &(&str, String)| {
        let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        format!("{name}=\"{}\"", value.replace(char::is_control, "\u{fffd}"))
    };
    let pairs: Vec<String> = labels.iter().map(pair).collect();
    if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) }
}
