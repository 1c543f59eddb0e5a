//! Judges a request for a job's other hosts, where those cannot stop the job themselves.

use super::prolog::rules_under;
use crate::job::Job;
use crate::job::policy::{Policy, Refusal};
use crate::node::Node;
use crate::scheduler::Allocation;

/// Only node sections can give another host another policy.
pub fn judge(job: &Job, node: &Node, allocation: &Allocation) -> Result<(), Refusal> {
    if allocation.other_hosts.is_empty() || node.config.section_count == 0 {
        return Ok(());
    }
    let Ok(site) = node.config.site_policy() else { return Ok(()) };
    let mut judged: Vec<&Policy> = Vec::new();
    for policy in allocation.other_hosts.iter().map(|host| site.on_host(host)) {
        if !policy.only_observes && !judged.iter().any(|other| std::ptr::eq(*other, policy)) {
            rules_under(policy, job, node).judge(&allocation.requests)?;
            judged.push(policy);
        }
    }
    Ok(())
}
