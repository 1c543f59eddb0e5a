//! Judges a job's request by the site's policy.

use super::Prolog;
use crate::job::Job;
use crate::job::policy::{Grant, Policy, Refusal, Rules};
use crate::node::WorkerContext;
use crate::node::event::Event;
use crate::os::accounts;
use crate::scheduler::Allocation;

/// What a job or a step that asks for something is told under `observe`.
pub const ONLY_OBSERVES: &str =
    "the GPU request has no effect, since gpumode only observes this job";

impl Prolog<'_> {
    /// Returns `None` if the request is refused, and the prolog has no more to do.
    pub(super) fn judge_request(&self, allocation: &Allocation) -> Option<Grant> {
        let observes = self.node.config.observe;
        let judged = (rules(self.job, self.node).judge(&allocation.requests))
            .and_then(|grant| self.judge_for_other_hosts(allocation).map(|()| grant));
        if observes && !judged.as_ref().is_ok_and(|grant| grant.request.is_empty()) {
            self.send(Event::for_user(ONLY_OBSERVES));
        }
        let grant = judged.map_err(|refusal| self.send(Event::refusal(refusal))).ok();
        let grant = grant.or((observes || allocation.mode_is_preset).then(Grant::default))?;
        for notice in allocation.notices.iter().chain(&grant.request.notices) {
            self.send(Event::for_user(notice));
        }
        Some(grant)
    }

    /// A job's other hosts may be unable to stop it. Only node sections can give them another policy.
    fn judge_for_other_hosts(&self, allocation: &Allocation) -> Result<(), Refusal> {
        let config = self.node.config;
        if allocation.other_hosts.is_empty() || config.section_count == 0 {
            return Ok(());
        }
        let Ok(site) = config.site_policy() else { return Ok(()) };
        let mut judged: Vec<&Policy> = Vec::new();
        for policy in allocation.other_hosts.iter().map(|host| site.on_host(host)) {
            if !policy.only_observes && !judged.iter().any(|other| std::ptr::eq(*other, policy)) {
                rules_under(policy, self.job, self.node).judge(&allocation.requests)?;
                judged.push(policy);
            }
        }
        Ok(())
    }
}

/// Returns the policy's rules for a job that is starting, or for one of its steps.
pub fn rules(job: &Job, node: &WorkerContext) -> Rules {
    rules_under(&node.config.policy, job, node)
}

fn rules_under(policy: &Policy, job: &Job, node: &WorkerContext) -> Rules {
    let time = node.deadline.time_left() / 4;
    let groups = accounts::memberships(job.user.clone(), job.gid, policy.groups(), time);
    if groups.is_none() {
        let remark = "the name service did not say which groups the user is in, so no group's policy applies";
        node.send(Event::for_admin(remark));
    }
    policy.rules_for(job, &groups.unwrap_or_default())
}
