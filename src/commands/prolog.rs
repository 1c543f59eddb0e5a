//! `gpumode prolog`

use std::error::Error;

use crate::groups::Membership;
use crate::job::Job;
use crate::node::Node;
use crate::report::{Event, Report};
use crate::scheduler::Scheduler;
use crate::site::Site;

pub fn run(scheduler: &dyn Scheduler, job: &Job, site: &Site, dry_run: bool) -> Report {
    if !scheduler.may_have_gpus() {
        return Report::default();
    }
    let mut report = site.with_node(dry_run, |node| prepare(node, scheduler, job, site));
    if scheduler.needs_notes() && !dry_run {
        leave_note(&mut report, job, site);
    }
    report
}

fn prepare<'s>(
    node: &Node,
    scheduler: &dyn Scheduler,
    job: &Job,
    site: &'s Site,
) -> Result<(), Box<dyn Error + 's>> {
    // An error here counts only once the node turns out to be NVIDIA's.
    let assignment = scheduler.assignment(&site.config, node.machine);
    if assignment.as_ref().is_ok_and(|assignment| assignment.gpus.is_empty()) {
        return Ok(());
    }
    if let Some(error) = &site.config_error {
        return Err(error.into());
    }
    if !node.machine.is_nvidia()? {
        log::debug!("this node has no NVIDIA GPU");
        return Ok(());
    }

    let membership = Membership::of(job);
    let rules = site.config.policy.rules_for(job, |group| membership.includes(group));
    match rules.judge(&scheduler.requests()) {
        Ok(grant) => {
            for notice in &grant.request.notices {
                node.events.send(Event::Notice(notice.clone()));
            }
            node.hold(job, &grant, &assignment?)?;
        }
        Err(refusal) => node.events.send(Event::Refusal(format!("request refused: {refusal}"))),
    }
    Ok(())
}

fn leave_note(report: &mut Report, job: &Job, site: &Site) {
    let mut notices: Vec<String> = report.notices().map(str::to_owned).collect();
    // Read only under `on_fault = "continue"`: otherwise the job does not start.
    notices.extend(report.first_fault().map(|fault| {
        format!("this job's GPUs may not be in the mode it expects, because of a fault: {fault}")
    }));
    let refusal = report.refusal().map(str::to_owned);
    let is_refused = refusal.is_some();
    let has_news = !notices.is_empty();
    match site.spool.leave_note(job, refusal, notices) {
        // Nothing else would stop the job.
        Err(error) if is_refused => report.fail(error),
        Err(error) if has_news => report.events.push(Event::Remark(error.to_string())),
        _ => {}
    }
}
