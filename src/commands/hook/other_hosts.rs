//! Judges a request for a job's other hosts, where those cannot stop the job themselves.

use crate::config::Config;
use crate::job::policy::{Policy, Refusal, Rules};
use crate::scheduler::Allocation;

/// Only node sections can give another host another policy.
pub fn judge(
    config: &Config,
    allocation: &Allocation,
    rules_under: impl Fn(&Policy) -> Rules,
) -> Result<(), Refusal> {
    if allocation.other_hosts.is_empty() || config.section_count == 0 {
        return Ok(());
    }
    let Ok(site) = config.site_policy() else { return Ok(()) };
    let mut judged: Vec<&Policy> = Vec::new();
    for policy in allocation.other_hosts.iter().map(|host| site.on_host(host)) {
        if !policy.only_observes && !judged.iter().any(|other| std::ptr::eq(*other, policy)) {
            rules_under(policy).judge(&allocation.requests)?;
            judged.push(policy);
        }
    }
    Ok(())
}
