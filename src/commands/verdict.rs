//! The one verdict on a node, which `check`, `status`, `metrics`, `features`, the load sensor and
//! `doctor` all show.

use std::cmp::Reverse;

use super::{ended_holders, hook};
use crate::node::health::{Finding, Level};
use crate::node::site::Site;
use crate::node::spool::Holder;
use crate::node::survey::{Lapse, Survey};

/// Surveys the node. `expected` is the number of GPUs that the node should have.
pub fn take(site: &Site, expected: Option<usize>) -> Survey {
    let (mut survey, mut found) = look(site, expected);

    // A false alarm would take the node out of service. So a finding that a hook at work could
    // explain counts only if two surveys show it, and no hook has the GPU locked.
    let is_locked = |finding: &Finding| {
        finding.gpu.as_ref().is_some_and(|gpu| site.spool.is_in_use(gpu, site.config.timeout))
    };
    found.retain(|finding| !is_locked(finding));
    if !found.is_empty() && survey.cards.problem.is_none() {
        let (second, again) = look(site, expected);
        found.retain(|finding| second.cards.problem.is_some() || again.contains(finding));
    }
    survey.findings.extend(found);

    let doubt = survey.cards.problem.is_none().then(|| hook::doubt::lasting(site)).flatten();
    if let Some(cause) = doubt {
        let text = format!("jobs' GPUs are left as they are: {cause}");
        survey.warnings.push(text.clone());
        survey.findings.push(Finding::new("doubt", Level::Warn, text, "run gpumode doctor"));
    }
    survey.findings.sort_by_key(|finding| Reverse(finding.level));
    survey
}

/// Returns a survey, and apart from it the findings that a hook at work could explain.
fn look(site: &Site, expected: Option<usize>) -> (Survey, Vec<Finding>) {
    let lapses = lapses(site);
    let survey = Survey::take(site, expected);
    let findings = survey.gpus.iter().flat_map(|row| row.passing_findings(&lapses)).collect();
    (survey, findings)
}

/// Asks about the jobs on record, in a worker of its own, so that a hung driver hides no answer.
fn lapses(site: &Site) -> Vec<Lapse> {
    let holders: Vec<Holder> =
        site.spool.readable_records().flat_map(|record| record.holders).collect();
    if !holders.iter().any(|holder| holder.wants.mps.is_some())
        && Holder::jobs_of(&holders).is_empty()
    {
        return Vec::new();
    }
    let (lapses, _) = site.with_inventory(|inventory, lapses| {
        let holders: Vec<Holder> =
            site.spool.live_holders(&inventory.boot_id().unwrap_or_default()).collect();
        for holder in &holders {
            if holder.wants.mps.as_ref().is_some_and(|daemon| daemon.is_dead(site.deadline)) {
                lapses.send(Lapse::DeadDaemon(holder.clone()));
            }
        }
        for holder in ended_holders(holders, &site.config, site.deadline) {
            lapses.send(Lapse::EndedJob(holder));
        }
    });
    lapses
}
