//! What the prolog and the epilog share. Each of the two reads from top to bottom in its own file.

mod courier;
pub mod doubt;
mod drain;
pub mod epilog;
mod neighbours;
pub mod owner;
pub mod prolog;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use super::{open_context, print_changes};
use crate::config::Config;
use crate::job::{Job, Outcome};
use crate::node::context::{ContextArgs, RunContext};
use crate::node::event::Event;
use crate::node::history::{Action, Invocation};
use crate::node::outcome::Strictness;
use crate::node::report::Report;
use crate::node::{audit, site};
use crate::os::environment::Environment;
use crate::os::worker::Deadline;
use crate::os::{output, sys};
use crate::scheduler::{Adapter, HookArgs, Scheduler, Stage};

/// Runs a hook so that even a panic, or a wait outside its workers, ends as a fault would. After a
/// `usage_error`, `args` holds only the arguments that could still be read.
pub fn run(
    stage: Stage,
    args: &HookArgs,
    context_args: &ContextArgs,
    environment: &Environment,
    usage_error: Option<String>,
) -> u8 {
    let scheduler = args.caller(environment);
    let adapter = &*(scheduler.adapter)(stage, args, environment);
    let prepare_for_fault = |config: &Config| {
        let status = adapter.exit_status(strictness(config, adapter).effect_of_fault());
        sys::exit_after(config.timeout, status);
        status
    };
    let mut fault_status = prepare_for_fault(&Config::default());
    let run = || {
        let context_args = &ContextArgs { node_name: adapter.node_name(), ..context_args.clone() };
        let context = &mut open_context(context_args).map_err(output::complain).ok()?;
        fault_status = prepare_for_fault(&context.config);
        let (whole_run, dry_run) = (context.deadline, args.dry_run);
        let usage_error = usage_error.or(args.misplaced_option(scheduler));
        let hook =
            Hook { scheduler, adapter, environment, context, whole_run, dry_run, usage_error };
        let status = match stage {
            Stage::Prolog => prolog::run(hook),
            Stage::Epilog => epilog::run(hook),
        };
        site::send_news(context);
        Some(status)
    };
    catch_unwind(AssertUnwindSafe(run)).ok().flatten().unwrap_or(fault_status)
}

fn strictness(config: &Config, adapter: &dyn Adapter) -> Strictness {
    Strictness {
        cannot_refuse: !adapter.can_refuse(),
        blames_user_for_faults: adapter.limit_that_may_cause_faults().is_some(),
        ..Strictness::of(config)
    }
}

/// One run of a prolog or an epilog.
pub struct Hook<'a> {
    pub scheduler: &'static Scheduler,
    pub adapter: &'a dyn Adapter,
    pub environment: &'a Environment,
    pub context: &'a mut RunContext,
    /// The end of the whole run. The context's deadline, which is for the work on the node, may be earlier.
    pub whole_run: Deadline,
    pub dry_run: bool,
    pub usage_error: Option<String>,
}

impl Hook<'_> {
    /// Ends the work on the node early, so that a card that hangs leaves up to `time` for publishing.
    fn keep_for_publishing(&mut self, time: Duration) {
        self.context.deadline = self.whole_run.earlier_by(self.whole_run.share(4, time));
    }

    fn find_job(&self) -> Result<Job, String> {
        match &self.usage_error {
            Some(error) => Err(error.clone()),
            None => self.adapter.job().map_err(|error| error.to_string()),
        }
    }

    /// A hook that cannot tell which job it runs for is in doubt, and changes nothing.
    fn end_without_job(&self, action: Action, cause: &str) -> u8 {
        let events = match self.adapter.fails_on_usage() {
            true => vec![Event::fault(cause)],
            false => doubt::events(cause, &self.context.config),
        };
        let mut report = Report::new(events, strictness(&self.context.config, self.adapter));
        let status = self.decide(&mut report);
        self.announce(action, None, &report);
        if !self.dry_run {
            self.context.keep_good_config();
            doubt::record(&report, self, None);
            drain::after_fault(self, &report, None);
        }
        status
    }

    /// Returns the exit status, which nothing changes from here on.
    fn decide(&self, report: &mut Report) -> u8 {
        if report.first_fault().is_some() && !report.events().iter().any(Event::shows_sick_card) {
            report.extend(self.adapter.limit_that_may_cause_faults().map(Event::for_user));
        }
        self.hide_gpus_unless_named(report);
        let status = self.adapter.exit_status(report.decide().effect);
        // Standard output may be a pipe that the user has filled.
        sys::exit_after(self.whole_run.time_left(), status);
        status
    }

    /// Where only the prolog tells a job its GPUs, a job that has not been told would use other jobs'.
    fn hide_gpus_unless_named(&self, report: &mut Report) {
        let is_untold = self.adapter.tells_job_its_gpus()
            && report.concerns_gpus()
            && !report.events().iter().any(|event| matches!(event, Event::Exported));
        let will_run = report.decide().effect == Outcome::Done && !self.dry_run;
        if is_untold && will_run && !self.context.config.observe && self.context.may_have_gpus() {
            report.add(Event::for_user(
                match self.adapter.export(self.context.vendor().visible_variable(), "") {
                    Ok(()) => {
                        "this job sees no GPU, since none could be given to it; if it needs one, \
                    submit it again"
                            .to_owned()
                    }
                    Err(error) => {
                        format!("any GPU that this job sees may be another job's: {error}")
                    }
                },
            ));
        }
    }

    /// Prints the run's messages, and writes them to syslog and the history.
    fn announce(&self, action: Action, job: Option<&Job>, report: &Report) {
        if self.dry_run {
            print_changes(report, true);
        }
        let details = if self.context.config.observe { "observe=true" } else { "" };
        let invocation = Invocation { action, job, ..Invocation::default() };
        if !self.dry_run {
            audit::log(self.context, &invocation, details, report, invocation.entries(report));
        }
        let messages = match self.adapter.prints_to_owner() {
            _ if self.dry_run => report.all_messages(),
            true => report.messages_for_owner(),
            false => report.messages_without_names(),
        };
        messages.into_iter().for_each(output::complain);
    }

    /// Keeps the configuration for the day when it has a mistake, and shows `doctor` that the hook runs.
    fn note_on_spool(&self, stage: Stage) {
        self.context.keep_good_config();
        let _ = self.context.spool.stamp_run(self.scheduler.name, &stage.to_string());
    }
}
