//! Makes the scheduler agree with the verdict: drains, reboots, tests and resumes the node.

pub mod own_flag;
mod plan;
pub mod site_test;

use std::error::Error;
use std::fs::File;

use super::{announce, verdict};
use crate::config::OnFault;
use crate::job::Outcome;
use crate::node::context::{ContextArgs, RunContext};
use crate::node::health::{self, Finding, Gate, Level, Service, SignalName, TestState};
use crate::node::history::{Action, Entry, Invocation};
use crate::node::survey::{Survey, Trouble};
use crate::node::{EndedJobs, audit};
use crate::os::environment::Environment;
use crate::os::syslog::Severity;
use crate::os::worker::Deadline;
use crate::os::{clock, text};
use crate::scheduler::control::{Control, Controller, Node, Reason};
use crate::scheduler::{self, Scheduler};
use own_flag::OwnFlag;
use plan::{DAY, Situation, Step, Verdict};

const LOCK: &str = "service.lock";
const LONGEST_CAUSE: usize = 200;
/// A drain may be followed by a reboot or a test, and a resume needs a second verdict.
const MOST_STEPS: usize = 3;

/// One run that may take the node out of service, or put it back.
pub struct Steward<'a> {
    pub context: &'a mut RunContext,
    pub context_args: &'a ContextArgs,
    pub environment: &'a Environment,
    pub scheduler: &'static Scheduler,
    pub caller: Caller,
    pub dry_run: bool,
}

/// Only a health check takes the node out of service.
#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    HealthCheck,
    /// An operator's `recover`, which starts the count of resumes and the test afresh.
    Operator,
    Boot,
}

/// What a run has done, in sentences.
#[derive(Default, serde::Serialize)]
pub struct Account {
    /// Why gpumode keeps the node out of service, if it does.
    pub reason: Option<String>,
    pub actions: Vec<String>,
    pub error: Option<String>,
}

/// The way to a scheduler, if gpumode may take its nodes out of service.
pub fn controller<'a>(
    scheduler: &Scheduler,
    context: &'a RunContext,
    environment: &'a Environment,
    deadline: Deadline,
) -> Option<Box<dyn Controller + 'a>> {
    match scheduler.control {
        Control::None => None,
        Control::Asks => Some(Box::new(OwnFlag(context))),
        Control::IsTold(connect) => {
            connect(&context.config, environment, context.is_simulated(), deadline)
        }
    }
}

/// The scheduler that a command line without `--scheduler` means.
pub fn scheduler_of_node(
    context: &RunContext,
    environment: &Environment,
) -> Option<&'static Scheduler> {
    let has_flag = context.story_file().read().service.reason.is_some();
    let is_reachable = |each: &&Scheduler| match each.control {
        // They all share one flag, so it does not matter which of them has set it.
        Control::Asks => {
            has_flag
                || (!context.is_simulated() && each.home(&context.config, environment).is_some())
        }
        _ => !has_flag && controller(each, context, environment, context.deadline).is_some(),
    };
    let mut schedulers = scheduler::ALL;
    schedulers.sort_by_key(|each| matches!(each.control, Control::Asks));
    schedulers.into_iter().find(is_reachable)
}

/// Drains a node that has just been read, and logs that.
pub fn drain(
    (controller, node): (&dyn Controller, &Node),
    cause: &str,
    findings: &[&Finding],
    context: &RunContext,
) -> Result<String, Box<dyn Error>> {
    let cause = text::one_line(cause, LONGEST_CAUSE);
    controller.drain(node, &cause)?;
    let names = findings.first().and_then(|finding| finding.names.as_ref());
    let names = names.map(|names| format!(" ({names})")).unwrap_or_default();
    Ok(log(context, Action::Drain, format!("{} is drained: {cause}{names}", node.name), findings))
}

fn log(context: &RunContext, action: Action, message: String, findings: &[&Finding]) -> String {
    let severity = if action == Action::Drain { Severity::Error } else { Severity::Notice };
    audit::log_entry(context, severity, Entry::of_node(action, Outcome::Done, &message, findings));
    message
}

impl Steward<'_> {
    /// `survey` is the verdict, and is replaced whenever a newer one is taken.
    pub fn apply(&mut self, survey: &mut Survey, expected: Option<usize>) -> Account {
        // A node without GPUs must not cost the controller anything.
        let has_gpus =
            self.context.may_be_nvidia() || self.context.story_file().read().most_cards > 0;
        if !(has_gpus || self.caller == Caller::Operator || survey.trouble().is_some()) {
            return Account::default();
        }
        // Health checks can overlap. A test keeps this lock for as long as it runs.
        match (!self.dry_run).then(|| self.context.spool.lock_briefly(LOCK)).transpose() {
            Ok(lock) => self.apply_locked(survey, expected, lock.as_ref()),
            Err(error) => {
                let Service { reason, test, .. } = self.context.story_file().read().service;
                let mut account = Account { reason, ..Account::default() };
                match test == Some(TestState::Started) {
                    true => account.actions.push("health.test is running".to_owned()),
                    false => account.error = Some(error.to_string()),
                }
                account
            }
        }
    }

    pub fn apply_locked(
        &mut self,
        survey: &mut Survey,
        expected: Option<usize>,
        lock: Option<&File>,
    ) -> Account {
        let mut account = Account::default();
        if let Err(error) = self.take_steps(survey, expected, lock, &mut account) {
            let problem = format!("cannot bring {} in line: {error}", self.scheduler.name);
            self.context.syslog.write(Severity::Warning, &problem);
            account.error = Some(problem);
            account.reason = account.reason.or(self.context.story_file().read().service.reason);
        }
        account
    }

    fn take_steps(
        &mut self,
        survey: &mut Survey,
        expected: Option<usize>,
        lock: Option<&File>,
        account: &mut Account,
    ) -> Result<(), Box<dyn Error>> {
        let (mut needs_verdict, mut is_confirmed) = (self.retry_restores(survey), false);
        for _ in 0..MOST_STEPS {
            // Each part has the whole timeout, so that a driver that hangs leaves time for the drain.
            if std::mem::take(&mut needs_verdict) {
                self.context.renew_deadline();
                *survey = verdict::take(self.context, expected);
            }
            self.context.renew_deadline();
            let (context, deadline) = (&*self.context, self.context.deadline);
            let Some(controller) = controller(self.scheduler, context, self.environment, deadline)
            else {
                return Ok(());
            };
            let (nodes, service) = (controller.nodes()?, self.service());
            let situation = self.situation(survey, &service, controller.rebooter().is_some());
            let steps = Vec::from_iter(nodes.iter().map(|node| situation.next_step(node)));
            account.reason = nodes.iter().find_map(|node| node.reason.own().map(Into::into));
            // A hook may have drained the node for a fault that came after the verdict.
            if steps.contains(&Step::Resume) && !is_confirmed {
                (needs_verdict, is_confirmed) = (true, true);
                continue;
            }
            // A run that has just drained the node need not say that it stays so.
            let is_news =
                |step: &Step| account.actions.is_empty() || !matches!(step, Step::Wait(_));
            for (node, step) in Vec::from_iter(nodes.iter().zip(&steps).filter(|it| is_news(it.1)))
            {
                let done = match self.dry_run {
                    true => step.foretold(&node.name),
                    false => self.take((&*controller, node), step, &situation, lock)?,
                };
                account.actions.extend(done);
                match step {
                    _ if self.dry_run => {}
                    Step::Drain(cause) | Step::GiveUp(cause) => {
                        account.reason = Some(cause.clone())
                    }
                    Step::Resume => account.reason = None,
                    _ => {}
                }
            }
            let drains = |step: &Step| matches!(step, Step::Drain(_));
            if self.dry_run || !steps.iter().any(drains) {
                break;
            }
        }
        Ok(())
    }

    /// A card that could not be put back may have been reset since. Returns whether anything has changed.
    fn retry_restores(&mut self, survey: &Survey) -> bool {
        let is_unrestored =
            |it: &Finding| it.signal == SignalName::Unrestored && it.level == Level::Fail;
        if self.caller != Caller::HealthCheck
            || self.dry_run
            || !survey.findings.iter().any(is_unrestored)
        {
            return false;
        }
        self.context.renew_deadline();
        let report = self
            .context
            .with_node(false, |node| Ok(node.release(&EndedJobs::Stale(&[])).map(drop)?));
        // A failure would otherwise fill the history, at every health check.
        let has_restored = report.departures().any(|departure| departure.is_restored);
        if has_restored {
            let run = Invocation { action: Action::Recover, ..Invocation::default() };
            announce(self.context, &run, "jobs=stale", &report, false);
        }
        has_restored
    }

    fn service(&self) -> Service {
        let mut service = self.context.story_file().read().service;
        if self.caller == Caller::Operator {
            service.start_afresh();
            let _ = (!self.dry_run).then(|| self.store(Service::start_afresh));
        }
        service
    }

    fn situation<'s>(
        &self,
        survey: &'s Survey,
        service: &'s Service,
        may_reboot: bool,
    ) -> Situation<'s> {
        let config = &self.context.config;
        let settings: &health::Settings = config.table();
        // The sick card may be among those that a job's cgroup hides.
        let confined = survey.cards.is_confined().then(|| Trouble::Confined.to_string());
        let mut verdict = Verdict::of(&survey.findings, confined);
        // The mistake may be in the very line that asks for a test.
        if let (Verdict::Well, Some(mistake)) = (&verdict, config.policy_doubt()) {
            verdict = Verdict::Unknown(mistake.to_owned());
        }
        let is_strict = settings.gate == Gate::Fail && config.on_fault == OnFault::Fail;
        Situation {
            verdict,
            service,
            may_drain: is_strict && !config.observe && self.caller == Caller::HealthCheck,
            has_just_booted: self.caller == Caller::Boot,
            may_reboot,
            has_test: !settings.test.is_empty(),
            remembers_reboots: self.context.story_file().read().has_outlasted_a_boot
                || self.is_up_for_a_day(),
            now: clock::unix_seconds(),
        }
    }

    fn is_up_for_a_day(&self) -> bool {
        self.context.uptime() >= DAY as f64
    }

    /// Returns a sentence that says what was done.
    fn take(
        &self,
        (controller, node): (&dyn Controller, &Node),
        step: &Step,
        situation: &Situation,
        lock: Option<&File>,
    ) -> Result<Option<String>, Box<dyn Error>> {
        let (context, name) = (&*self.context, &node.name);
        let failures = match &situation.verdict {
            Verdict::Critical(failures) => &failures[..],
            _ => &[],
        };
        // A reboot that has failed keeps its place, so that a broken RebootProgram stops the others.
        let is_back = situation.service.has_place_since != context.boot_id().ok();
        let needs_no_place = is_back || *step == Step::Resume || node.reason == Reason::None;
        if node.may_have_place && !situation.awaits_reboot(node) && needs_no_place {
            controller.give_up_place(node)?;
        }
        if !failures.is_empty() {
            let _ = self.store(Service::note_trouble);
        }
        Ok(Some(match step {
            Step::Nothing => {
                // Whoever has resumed the node has overruled a failed test.
                let _ = (node.reason == Reason::None).then(|| self.store(Service::note_return));
                return Ok(None);
            }
            Step::Wait(_) => return Ok(step.foretold(name)),
            Step::Drain(cause) => drain((controller, node), cause, failures, context)?,
            Step::GiveUp(cause) => {
                self.store(|service| service.awaits_recover = Some(cause.clone()))?;
                drain((controller, node), cause, &[], context)?
            }
            Step::Reboot => self.reboot((controller, node), failures, situation.now)?,
            Step::Test => {
                self.store(|service| service.test = Some(TestState::Started))?;
                site_test::start(self, lock)?;
                log(context, Action::Test, format!("health.test has started on {name}"), &[])
            }
            Step::Resume => {
                // Only a resume that is on record counts toward the limit, so no other may happen.
                if self.caller != Caller::Operator {
                    let resumes = [situation.recent_resumes(), vec![situation.now]].concat();
                    self.store(|service| service.resumes.clone_from(&resumes))?;
                }
                controller.resume(node)?;
                log(context, Action::Resume, format!("{name} is resumed"), &[])
            }
        }))
    }

    fn reboot(
        &self,
        (controller, node): (&dyn Controller, &Node),
        failures: &[&Finding],
        now: u64,
    ) -> Result<String, Box<dyn Error>> {
        let Some(rebooter) = controller.rebooter() else { return Ok(String::new()) };
        if !rebooter.take_place(node)? {
            return Ok(format!("{} is rebooted once fewer other nodes are rebooting", node.name));
        }
        // The reboot is on record before it is asked for, so that even one that fails is not repeated.
        let boot_id = self.context.boot_id().ok();
        let stored = self.context.story_file().update(|story| {
            (story.service.last_reboot, story.service.has_place_since) =
                (Some(now), boot_id.clone());
        });
        let unrecorded =
            stored.map_or_else(Some, |it| it.not_lasting.filter(|_| !self.is_up_for_a_day()));
        if let Some(error) = unrecorded {
            controller.give_up_place(node)?;
            return Err(error.into());
        }
        rebooter.reboot(node)?;
        let message = format!("{} is being rebooted: {}", node.name, failures[0].text);
        Ok(log(self.context, Action::Reboot, message, failures))
    }

    fn store(&self, change: impl Fn(&mut Service)) -> Result<(), Box<dyn Error>> {
        self.context.story_file().update(|story| change(&mut story.service))?;
        Ok(())
    }
}
