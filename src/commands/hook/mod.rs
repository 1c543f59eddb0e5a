//! What the prolog and the epilog share: finding the job, and ending as its scheduler expects.

mod courier;
pub mod doubt;
mod drain;
pub mod epilog;
mod neighbours;
mod note;
mod other_hosts;
pub mod owner;
pub mod prolog;

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{announce, open_context, print_changes};
use crate::config::{Config, OnFault};
use crate::job::Outcome;
use crate::node::context::{ContextArgs, RunContext};
use crate::node::history::{Action, Invocation};
use crate::node::job_maps;
use crate::node::report::{Event, Report};
use crate::os::environment::Environment;
use crate::os::{output, sys};
use crate::scheduler::{Adapter, HookArgs, Scheduler, Stage};
use owner::Owner;

/// After a `usage_error`, `args` holds only the arguments that could still be read.
pub fn run(
    stage: Stage,
    args: &HookArgs,
    context_args: &ContextArgs,
    environment: &Environment,
    usage_error: Option<String>,
) -> u8 {
    let caller = args.caller(environment);
    let adapter = (caller.adapter)(stage, args, environment);
    let hook =
        Hook { stage, scheduler: caller, environment, adapter: &*adapter, dry_run: args.dry_run };
    let mut fault_status = hook.exit_status(Outcome::Fault, &Config::default());
    sys::exit_after(Config::default().timeout, fault_status);

    let usage_error = usage_error.or(args.misplaced_option(caller));
    let run = || {
        let mut context = open_context(context_args).map_err(output::complain).ok()?;
        fault_status = hook.exit_status(Outcome::Fault, &context.config);
        Some(hook.run(&mut context, usage_error))
    };
    catch_unwind(AssertUnwindSafe(run)).ok().flatten().unwrap_or(fault_status)
}

struct Hook<'a> {
    stage: Stage,
    scheduler: &'static Scheduler,
    environment: &'a Environment,
    adapter: &'a dyn Adapter,
    dry_run: bool,
}

impl Hook<'_> {
    fn run(&self, context: &mut RunContext, usage_error: Option<String>) -> u8 {
        sys::exit_after(context.config.timeout, self.exit_status(Outcome::Fault, &context.config));
        let whole_run = context.deadline;
        let drain = self.scheduler.enabled_drain(&context.config, context.is_simulated());
        if drain.is_some() {
            drain::keep_time_in_reserve(context);
        } else if self.stage == Stage::Epilog && self.adapter.has_output_files() {
            owner::keep_time_in_reserve(context);
        }
        let job =
            usage_error.map_or_else(|| self.adapter.job().map_err(|error| error.to_string()), Err);
        let context = &*context;
        let ending_job = job.as_ref().ok().filter(|_| self.stage == Stage::Epilog);
        let owner =
            ending_job.map(|job| Owner::new(self.adapter, job, context, whole_run, self.dry_run));
        let mut report = match (&job, self.stage) {
            (Ok(job), Stage::Prolog) => prolog::run(self.adapter, job, context, self.dry_run),
            (Ok(job), Stage::Epilog) => epilog::run(self.adapter, job, context, self.dry_run),
            (Err(error), _) if self.adapter.fails_on_usage() => {
                Report { events: vec![Event::fault(error)] }
            }
            (Err(error), _) => Report { events: doubt::events(error, &context.config) },
        };
        if context.config.observe {
            report.only_observe();
        }
        if report.outcome() == Outcome::Fault {
            report.events.extend(self.adapter.limit_that_may_cause_faults().map(Event::ForUser));
        }

        // `on_fault = "continue"` lets a job run after a fault, but not if it was also refused.
        let is_still_refused =
            context.config.on_fault == OnFault::Continue && report.refusal().is_some();
        let mut outcome = if is_still_refused { Outcome::Refused } else { report.outcome() };
        if outcome == Outcome::Refused && report.doubt().is_some() && !self.adapter.can_refuse() {
            outcome = Outcome::Shortage;
        }
        let status = self.exit_status(outcome, &context.config);
        // Standard output may be a pipe that the user has filled.
        sys::exit_after(whole_run.time_left(), status);

        if self.dry_run {
            print_changes(&report, self.dry_run);
        }
        let may_have_left_gpus = self.stage == Stage::Epilog && self.adapter.may_have_gpus();
        if (report.concerns_gpus() || may_have_left_gpus) && !self.dry_run {
            job_maps::update_after(&mut report, context);
        }
        let run = Invocation {
            action: if self.stage == Stage::Prolog { Action::Prolog } else { Action::Epilog },
            job: job.as_ref().ok(),
            ..Invocation::default()
        };
        let details = if context.config.observe { "observe=true" } else { "" };
        announce(context, &run, details, &report, self.dry_run);
        // A job without NVIDIA GPUs must not pay for these writes to the spool.
        if !self.dry_run && report.concerns_gpus() {
            context.keep_good_config();
            let _ = job
                .is_ok()
                .then(|| context.spool.stamp_run(self.scheduler.name, &self.stage.to_string()));
            if self.stage == Stage::Prolog || job.is_err() {
                doubt::record(&report, self.scheduler.name, self.adapter, job.is_ok(), context);
            }
        }
        if let Some(drain) = drain.filter(|_| status != 0 && !self.dry_run) {
            drain::give_reason(drain, &report, context, self.environment, whole_run);
        }
        owner.into_iter().for_each(|owner| owner.tell(&report));
        status
    }

    fn exit_status(&self, outcome: Outcome, config: &Config) -> u8 {
        self.adapter.exit_status(match outcome {
            _ if config.observe => Outcome::Done,
            Outcome::Fault if config.on_fault == OnFault::Continue => Outcome::Done,
            Outcome::Fault if self.adapter.limit_that_may_cause_faults().is_some() => {
                Outcome::Refused
            }
            outcome => outcome,
        })
    }
}
