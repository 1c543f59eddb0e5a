//! Makes the scheduler agree with the verdict: drains, reboots, tests and resumes the node.

pub mod own_flag;
mod plan;
mod reach;
pub mod site_test;
mod steps;

use std::fs::File;

pub use reach::{controller, scheduler_of_node};
pub use steps::drain;

use super::{announce, verdict};
use crate::config::OnFault;
use crate::job::Outcome;
use crate::node::context::{ContextArgs, RunContext};
use crate::node::health::{self, Finding, Gate, Level, Service, SignalName, TestState};
use crate::node::history::{Action, Entry, Invocation};
use crate::node::survey::{Survey, Trouble};
use crate::node::{EndedJobs, audit};
use crate::os::clock;
use crate::os::environment::Environment;
use crate::os::syslog::Severity;
use crate::scheduler::control::Reason;
use crate::scheduler::examine::HEALTH_CHECK;
use crate::scheduler::{Scheduler, slurm};
use plan::{Situation, Step, Verdict};
use steps::StepError;

const LOCK: &str = "service.lock";
/// A drain may be followed by a reboot or a test, and a resume needs a second verdict.
const MOST_ROUNDS: usize = 3;
const SECONDS_TO_BOOT: f64 = 600.0;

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

/// What follows one round of reading the node and acting on it.
enum Next {
    End,
    Round,
    /// A hook may have drained the node for a fault that came after the verdict.
    SecondVerdict,
}

impl Steward<'_> {
    /// `survey` is the verdict, and is replaced whenever a newer one is taken.
    pub fn apply(&mut self, survey: &mut Survey, expected: Option<usize>) -> Account {
        // A node without GPUs must not cost the controller anything, even if it has the driver's library.
        let has_gpus = !survey.gpus.is_empty() || self.context.story_file().read().most_cards > 0;
        let has_trouble = survey.trouble().is_some() || self.service().reason.is_some();
        if !(has_gpus || has_trouble || self.caller == Caller::Operator) {
            return Account::default();
        }
        if self.dry_run {
            return self.apply_locked(survey, expected, None);
        }
        // The stamp shows `doctor` that a site's own HealthCheckProgram reaches gpumode.
        if self.caller == Caller::HealthCheck && slurm::is_health_check(self.environment) {
            let _ = self.context.spool.stamp_run(self.scheduler.name, HEALTH_CHECK);
        }
        // Health checks can overlap. A test keeps this lock for as long as it runs.
        match self.context.spool.lock_briefly(LOCK) {
            Ok(lock) => self.apply_locked(survey, expected, Some(&lock)),
            Err(error) => {
                let Service { reason, test, .. } = self.service();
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
        if self.caller == Caller::Operator && !self.dry_run {
            let _ = self.store(Service::start_afresh);
        }
        if self.retry_restores(survey) {
            *survey = self.new_verdict(expected);
        }
        let (mut account, mut is_confirmed) = (Account::default(), false);
        for _ in 0..MOST_ROUNDS {
            self.context.renew_deadline();
            match self.take_round(survey, is_confirmed, lock, &mut account) {
                Ok(Next::End) => break,
                Ok(Next::Round) => {}
                Ok(Next::SecondVerdict) => {
                    (*survey, is_confirmed) = (self.new_verdict(expected), true);
                }
                Err(error) => {
                    let problem = format!("cannot bring {} in line: {error}", self.scheduler.name);
                    self.context.syslog.write(Severity::Warning, &problem);
                    account.error = Some(problem);
                    account.reason = account.reason.or(self.service().reason);
                    break;
                }
            }
        }
        account
    }

    /// Each part of a run has the whole timeout, so that a driver that hangs leaves time for the drain.
    fn new_verdict(&mut self, expected: Option<usize>) -> Survey {
        self.context.renew_deadline();
        verdict::take(self.context, expected)
    }

    fn take_round(
        &self,
        survey: &Survey,
        is_confirmed: bool,
        lock: Option<&File>,
        account: &mut Account,
    ) -> Result<Next, StepError> {
        let (context, deadline) = (&*self.context, self.context.deadline);
        let Some(controller) = controller(self.scheduler, context, self.environment, deadline)
        else {
            return Ok(Next::End);
        };
        let nodes = controller.nodes()?;
        let situation = self.situation(survey, controller.rebooter().is_some());
        let steps = Vec::from_iter(nodes.iter().map(|node| situation.next_step(node)));
        let reasons =
            nodes.iter().map(|it| it.reason.own().or(it.is_refused.then_some(plan::REFUSED)));
        account.reason = reasons.flatten().next().map(Into::into);
        if steps.contains(&Step::Resume) && !is_confirmed {
            return Ok(Next::SecondVerdict);
        }
        if self.dry_run {
            let foretold = nodes.iter().zip(&steps).map(|(node, step)| step.foretold(&node.name));
            account.actions.extend(foretold.flatten());
            return Ok(Next::End);
        }

        // Whoever has resumed the node has overruled a failed test.
        if nodes.iter().all(|node| node.reason == Reason::None) {
            let _ = self.store(Service::note_return);
        }
        if !situation.failures().is_empty() {
            let _ = self.store(Service::note_trouble);
        }
        let (has_acted, mut next) = (!account.actions.is_empty(), Next::End);
        for (node, step) in nodes.iter().zip(steps) {
            // A run that has just drained the node need not say that it stays so.
            if has_acted && matches!(step, Step::Wait(_)) {
                continue;
            }
            account.actions.extend(self.take((&*controller, node), &step, &situation, lock)?);
            match step {
                Step::Drain(cause) => (account.reason, next) = (Some(cause), Next::Round),
                Step::GiveUp(cause) => account.reason = Some(cause),
                Step::Resume => account.reason = None,
                // One test or reboot serves all the nodes of a host.
                Step::Test | Step::Reboot => return Ok(Next::End),
                Step::Nothing | Step::Wait(_) => {}
            }
        }
        Ok(next)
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
        self.context.story_file().read().service
    }

    fn situation<'s>(&self, survey: &'s Survey, may_reboot: bool) -> Situation<'s> {
        let (config, mut story) = (&self.context.config, self.context.story_file().read());
        let settings: &health::Settings = config.table();
        // The sick card may be among those that a job's cgroup hides.
        let confined = survey.cards.is_confined().then(|| Trouble::Confined.to_string());
        let mut verdict = Verdict::of(&survey.findings, confined);
        // The mistake may be in the very line that asks for a test.
        if let (Verdict::Well, Some(mistake)) = (&verdict, config.policy_doubt()) {
            verdict = Verdict::Unknown(mistake.to_owned());
        }
        // A dry run has not stored this, and a full disk may have refused it.
        if self.caller == Caller::Operator {
            story.service.start_afresh();
        }
        Situation {
            verdict,
            service: story.service,
            caller: self.caller,
            is_strict: settings.gate == Gate::Fail
                && config.on_fault == OnFault::Fail
                && !config.observe,
            may_reboot,
            has_test: !settings.test.is_empty(),
            // The boot unit of release 0.1.0 runs `recover` without `--at-boot`.
            has_just_booted: self.caller == Caller::Boot
                || (self.caller == Caller::Operator && self.context.uptime() < SECONDS_TO_BOOT),
            remembers_reboots: story.has_outlasted_a_boot || self.is_up_for_a_day(),
            now: clock::unix_seconds(),
        }
    }

    fn is_up_for_a_day(&self) -> bool {
        self.context.uptime() >= clock::DAY as f64
    }
}

fn log(context: &RunContext, action: Action, message: String, findings: &[&Finding]) -> String {
    let severity = if action == Action::Drain { Severity::Error } else { Severity::Notice };
    audit::log_entry(context, severity, Entry::of_node(action, Outcome::Done, &message, findings));
    message
}
