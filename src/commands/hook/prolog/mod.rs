//! `gpumode prolog`

mod allocation;
mod hold;
mod refused;

use super::{doubt, note, other_hosts};
use crate::config::OnFault;
use crate::gpu::GpuRef;
use crate::job::policy::{Grant, Policy, Rules};
use crate::job::{Job, Outcome};
use crate::node::context::RunContext;
use crate::node::mps::{DEFAULT_PIPE_FOLDER, PIPE_VARIABLE, folder};
use crate::node::report::{Event, Report};
use crate::node::{NodeError, WorkerContext};
use crate::os::accounts;
use crate::scheduler::{Adapter, Allocation, Gpus};

/// What a job or a step that asks for something is told under `observe`.
pub const ONLY_OBSERVES: &str =
    "the GPU request has no effect, since gpumode only observes this job";

pub fn run(adapter: &dyn Adapter, job: &Job, context: &RunContext, dry_run: bool) -> Report {
    let keeps_notes = adapter.needs_notes() && !dry_run;
    if !adapter.may_have_gpus() {
        // Ids are used again, and an earlier job's refusal must not stop this one.
        let _ = keeps_notes.then(|| context.spool.remove_own_note(job));
        return Report::default();
    }
    let (mut report, finished) = context.try_with_node(dry_run, |node| prepare(node, adapter, job));
    let has_allocation = report.events.iter().any(|event| matches!(event, Event::Allocated));
    match finished {
        // The scheduler's files may be on a file server that has stalled.
        Err(error) if error.is_stall() && !has_allocation => {
            let (cause, config) =
                (format!("cannot tell which GPUs are the job's: {error}"), &context.config);
            let requests = adapter.known_requests(config);
            report.events.extend(doubt::events(&cause, config));
            report.events.extend(doubt::for_job(&cause, requests.as_deref(), job, config));
        }
        finished => report.events.extend(finished.err().map(Event::fault)),
    }
    if context.config.observe {
        report.only_observe();
    }
    refused::hold_to_ceiling(&mut report, adapter, job, context, dry_run);
    // A job that is turned away may get no epilog, which would leave its file behind.
    let is_forgiven = context.config.on_fault == OnFault::Continue && report.refusal().is_none();
    let may_run = report.outcome() == Outcome::Done || is_forgiven;
    if let Some(mig_job) = report.mig_job().filter(|_| may_run && !dry_run) {
        let stored = context.spool.store_mig_job(mig_job);
        report.events.extend(stored.err().map(|error| Event::ForAdmin(error.to_string())));
    }
    if keeps_notes {
        note::leave(&mut report, job, context);
    }
    report
}

/// Does the prolog's work on the node.
pub fn prepare(node: &WorkerContext, adapter: &dyn Adapter, job: &Job) {
    if let Err(failure) = (Prolog { node, adapter, job }).run() {
        failure.report(node);
    }
}

struct Prolog<'a> {
    node: &'a WorkerContext<'a>,
    adapter: &'a dyn Adapter,
    job: &'a Job,
}

impl Prolog<'_> {
    fn run(&self) -> Result<(), Failure> {
        self.reset_inherited_pipe();
        let Some(allocation) = self.allocation()? else { return Ok(()) };
        if let Gpus::Named(names) = &allocation.gpus {
            self.send(Event::Assigned(names.iter().map(GpuRef::label).collect()));
        }
        let observes = self.node.config.observe;
        let judged = rules(self.job, self.node).judge(&allocation.requests).and_then(|grant| {
            let rules_under = |policy: &Policy| rules_under(policy, self.job, self.node);
            other_hosts::judge(self.node.config, &allocation, rules_under).map(|()| grant)
        });
        if observes && !judged.as_ref().is_ok_and(|grant| grant.request.is_empty()) {
            self.send(Event::ForUser(ONLY_OBSERVES.to_owned()));
        }
        let grant = match judged {
            Ok(grant) => grant,
            Err(refusal) => {
                self.send(Event::refusal(refusal));
                if !self.must_undo_preset(&allocation) && !observes {
                    return Ok(());
                }
                Grant::default()
            }
        };
        for notice in allocation.notices.iter().chain(&grant.request.notices) {
            self.send(Event::ForUser(notice.clone()));
        }
        if let Err(failure) = self.hold(&allocation, &allocation.gpus, &grant, true) {
            failure.report(self.node);
            self.hold_those_that_answer(&allocation);
        }
        Ok(())
    }

    /// A job that was submitted from an MPS job may have its parent's pipe folder, and would then
    /// compute on the parent's GPUs. A prolog cannot unset a variable, but CUDA's default is as good.
    fn reset_inherited_pipe(&self) {
        let pipe = self.adapter.job_variable(PIPE_VARIABLE);
        if pipe.is_some_and(|pipe| folder::is_pipe_folder(pipe.as_ref()))
            && !self.node.dry_run
            && let Err(error) = self.adapter.export(PIPE_VARIABLE, DEFAULT_PIPE_FOLDER)
        {
            self.send(Event::ForUser(format!(
                "this job keeps another job's {PIPE_VARIABLE}, so unset it: {error}"
            )));
        }
    }

    /// One GPU has failed and been reported. The job holds the others, so that its epilog undoes
    /// the mode that the scheduler has set on them.
    fn hold_those_that_answer(&self, allocation: &Allocation) {
        if let Gpus::Named(names) = &allocation.gpus
            && self.must_undo_preset(allocation)
        {
            for name in names {
                let _ = self.hold(
                    allocation,
                    &Gpus::Named(vec![name.clone()]),
                    &Grant::default(),
                    false,
                );
            }
        }
    }

    /// The scheduler has changed the mode even of a job that will not run. That job must still
    /// hold its GPUs, so that its epilog takes them to `idle_mode`.
    fn must_undo_preset(&self, allocation: &Allocation) -> bool {
        allocation.mode_is_preset && self.node.config.idle_mode.is_some()
    }

    fn send(&self, event: Event) {
        self.node.send(event);
    }
}

/// The refusal, shortage or fault that ends a prolog.
enum Failure {
    Unreported(Box<Event>),
    Reported,
}

impl Failure {
    fn report(self, node: &WorkerContext) {
        if let Self::Unreported(event) = self {
            node.send(*event);
        }
    }
}

impl From<Event> for Failure {
    fn from(event: Event) -> Self {
        Self::Unreported(Box::new(event))
    }
}

impl From<NodeError> for Failure {
    fn from(error: NodeError) -> Self {
        Event::from(error).into()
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
        node.send(Event::ForAdmin(remark.to_owned()));
    }
    policy.rules_for(job, &groups.unwrap_or_default())
}
