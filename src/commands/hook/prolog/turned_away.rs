//! The two cases in which a job that will not run must still hold its GPUs.

use super::{Failure, Prolog, rules};
use crate::commands::hook::Hook;
use crate::job::Job;
use crate::job::policy::Grant;
use crate::node::event::Event;
use crate::node::report::Report;
use crate::scheduler::{Allocation, Gpus};

/// Holds a refused job to its power ceiling, where the job keeps its GPUs all the same. Only the task
/// prolog stops a refused Slurm job, and a process can start without one, as through ssh.
///
/// This work has a worker of its own, since a request can be refused as late as during a rollback.
pub fn hold_to_ceiling(report: &mut Report, hook: &Hook, job: &Job) {
    let (adapter, context) = (hook.adapter, &*hook.context);
    let is_still_there = report.refusal().is_some() && adapter.keeps_gpus_when_refused();
    if !is_still_there || report.doubt().is_some() || context.policy_doubt().is_some() {
        return;
    }
    // A repeated prolog must not take away what the job was granted.
    if !context.spool.held_by(|holder| holder.is_repeated_by_job(job)).is_empty() {
        return;
    }
    let events = context.work_on_node(hook.dry_run, |node| {
        let (prolog, grant) = (Prolog { node, adapter, job }, rules(job, node).only_ceilings());
        if !grant.settings.is_empty()
            && let Ok(allocation) =
                adapter.whole_allocation(node.config, node.inventory, node.deadline)
        {
            let held = prolog.hold_unchecked(&allocation, &allocation.gpus, &grant);
            held.unwrap_or_else(|failure| prolog.report(failure));
        }
    });
    for event in events {
        // The user's MPS daemon may have used up the run's time, so no failure here is the node's.
        report.add(match event.message().filter(|_| event.is_obstacle()) {
            Some(why) => {
                Event::for_admin(format!("the refused job may be above its max_power: {why}"))
            }
            None => event,
        });
    }
}

impl Prolog<'_> {
    /// One GPU has failed and been reported. The job holds the others, so that its epilog undoes
    /// the mode that the scheduler has set on them.
    pub(super) fn hold_those_that_answer(&self, allocation: &Allocation) {
        if let Gpus::Named(names) = &allocation.gpus
            && allocation.mode_is_preset
        {
            for name in names {
                let one = Gpus::Named(vec![name.clone()]);
                let _ = self.hold_unchecked(allocation, &one, &Grant::default());
            }
        }
    }

    /// Holds `gpus` with no health gate and no MPS.
    fn hold_unchecked(
        &self,
        allocation: &Allocation,
        gpus: &Gpus,
        grant: &Grant,
    ) -> Result<(), Failure> {
        let Some(cards) = self.open_cards(allocation, gpus, grant)? else { return Ok(()) };
        let ended = self.ended_neighbours(&cards, None)?;
        self.hold(allocation, cards, grant, None, &ended)
    }
}
