//! The one verdict on a node, which `check`, `status`, `metrics`, `features`, the load sensor and
//! `doctor` all show.

use std::cmp::Reverse;

use super::{ended_holders, hook};
use crate::config::OnFault;
use crate::node::context::RunContext;
use crate::node::health::gpu_count::{self, Counts};
use crate::node::health::{Finding, Level, Settings, SignalName};
use crate::node::site;
use crate::node::spool::Holder;
use crate::node::survey::{Lapse, Survey};
use crate::os::environment::Environment;
use crate::scheduler::{self, GpuCount};

/// Surveys the node. `expected` is the number of GPUs that the node should have. Without it, the
/// scheduler's own files say.
pub fn take(context: &RunContext, expected: Option<usize>) -> Survey {
    remember(judge(context, expected), context, expected)
}

/// Like [`take`], for a command that only shows. It starts no story on a node where all is well.
pub fn show(context: &RunContext) -> Survey {
    let survey = judge(context, context.config.expected_gpus);
    match survey.findings.is_empty() && context.story_file().read().findings().next().is_none() {
        true => survey,
        false => remember(survey, context, context.config.expected_gpus),
    }
}

fn remember(mut survey: Survey, context: &RunContext, expected: Option<usize>) -> Survey {
    survey.findings.extend(survey.remember(context, expected == context.config.expected_gpus));
    survey.findings.sort_by_key(|finding| Reverse(finding.level));
    survey
}

fn judge(context: &RunContext, expected: Option<usize>) -> Survey {
    let (mut survey, mut found) = look(context, expected);

    // A false alarm would take the node out of service. So a finding that a hook at work could
    // explain counts only if two surveys show it, and no hook has the GPU locked.
    let is_locked = |finding: &Finding| {
        finding.gpu.as_ref().is_some_and(|gpu| context.spool.is_in_use(gpu, context.config.timeout))
    };
    found.retain(|finding| !is_locked(finding));
    if !found.is_empty() && survey.cards.problem.is_none() {
        let (second, again) = look(context, expected);
        found.retain(|finding| second.cards.problem.is_some() || again.contains(finding));
    }
    survey.findings.extend(found);
    if expected.is_none() {
        survey.findings.extend(missing_by_scheduler(context, &survey));
    }

    survey.findings.extend(site::lag(context));

    let doubt = survey.cards.problem.is_none().then(|| hook::doubt::lasting(context)).flatten();
    if let Some(cause) = doubt {
        let text = format!("jobs' GPUs are left as they are: {cause}");
        let level =
            if context.config.on_doubt == OnFault::Fail { Level::Unknown } else { Level::Warn };
        let remedy = "mend that cause, then run gpumode recover";
        survey.findings.push(Finding::new(SignalName::Doubt, level, text, remedy));
    }
    survey
}

/// Finds that the node has fewer GPUs than its scheduler hands out.
fn missing_by_scheduler(context: &RunContext, survey: &Survey) -> Vec<Finding> {
    let cards = &survey.cards;
    // A simulated node has none of this computer's schedulers.
    let can_count = !context.is_simulated() && survey.errors().is_empty() && !cards.is_confined();
    if !can_count || cards.uncounted() > 0 {
        return Vec::new();
    }
    let environment = &Environment::capture();
    let counters = scheduler::ALL.iter().filter_map(|each| {
        Some((each.count_gpus?, each.home(&context.config, environment)?, each.name))
    });
    let mut findings = Vec::new();
    for (count_gpus, home, name) in counters {
        // The files may be on a file server that has stalled.
        let (counts, _) = context.with_inventory(|_, counts| {
            counts.send(count_gpus(&home, environment, &cards.gpus));
        });
        for GpuCount { shown, expected } in counts.into_iter().flatten() {
            let counts = Counts { shown, in_kernel: shown, expected: Some(expected) };
            let settings: &Settings = context.config.table();
            if let Some(mut finding) = gpu_count::shortfall(&counts, survey.cards.vendor)
                .and_then(|it| settings.finding(&gpu_count::SIGNAL, it))
            {
                finding.text += &format!(" that {name}'s files give this node");
                findings.push(finding);
            }
        }
    }
    findings
}

/// Returns a survey, and apart from it the findings that a hook at work could explain.
fn look(context: &RunContext, expected: Option<usize>) -> (Survey, Vec<Finding>) {
    let lapses = lapses(context);
    let survey = Survey::take(context, expected);
    let findings = survey.gpus.iter().flat_map(|row| row.transient_findings(&lapses)).collect();
    (survey, findings)
}

/// Asks about the jobs on record, in a worker of its own, so that a hung driver hides no answer.
fn lapses(context: &RunContext) -> Vec<Lapse> {
    let holders: Vec<Holder> =
        context.spool.readable_records().flat_map(|record| record.holders).collect();
    if !holders.iter().any(|holder| holder.wants.mps.is_some())
        && Holder::jobs_of(&holders).is_empty()
    {
        return Vec::new();
    }
    let (lapses, _) = context.with_inventory(|inventory, lapses| {
        let holders: Vec<Holder> =
            context.spool.live_holders(&inventory.boot_id().unwrap_or_default()).collect();
        for holder in &holders {
            if holder.wants.mps.as_ref().is_some_and(|daemon| daemon.is_dead(context.deadline)) {
                lapses.send(Lapse::DeadDaemon(holder.clone()));
            }
        }
        for holder in ended_holders(holders, &context.config, context.deadline) {
            lapses.send(Lapse::EndedJob(holder));
        }
    });
    lapses
}
