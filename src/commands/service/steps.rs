//! Takes the steps that the plan has chosen, and puts each on record.

use std::fs::File;
use std::io;

use super::plan::{self, Situation, Step};
use super::{Caller, Steward, log, site_test};
use crate::node::context::RunContext;
use crate::node::health::{Finding, Service, StoryError, TestState};
use crate::node::history::Action;
use crate::scheduler::control::{Answer, ControlError, Controller, Node, Reason};

#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error(transparent)]
    Control(#[from] ControlError),
    #[error(transparent)]
    Story(#[from] StoryError),
    #[error("cannot start health.test: {0}")]
    Test(io::Error),
}

/// Drains a node that has just been read, and logs that.
pub fn drain(
    (controller, node): (&dyn Controller, &Node),
    cause: &str,
    findings: &[&Finding],
    context: &RunContext,
) -> Answer<String> {
    let cause = plan::as_reason(cause);
    controller.drain(node, &cause)?;
    let names = findings.first().and_then(|finding| finding.names.as_ref());
    let names = names.map(|names| format!(" ({names})")).unwrap_or_default();
    Ok(log(context, Action::Drain, format!("{} is drained: {cause}{names}", node.name), findings))
}

impl Steward<'_> {
    /// Returns a sentence that says what was done.
    pub(super) fn take(
        &self,
        (controller, node): (&dyn Controller, &Node),
        step: &Step,
        situation: &Situation,
        lock: Option<&File>,
    ) -> Result<Option<String>, StepError> {
        let (context, name) = (&*self.context, &node.name);
        // A reboot that has failed keeps its place, so that a broken RebootProgram stops the others.
        let is_back = situation.service.has_place_since != context.boot_id().ok();
        let is_in_service = *step == Step::Nothing && node.reason == Reason::None;
        let needs_no_place = is_back || is_in_service || *step == Step::Resume;
        // A drain comes first, since the place can wait for the next round.
        let is_urgent = matches!(step, Step::Drain(_));
        if node.may_have_place && needs_no_place && !is_urgent && !situation.awaits_reboot(node) {
            controller.give_up_place(node)?;
        }
        Ok(Some(match step {
            Step::Nothing | Step::Wait(_) => return Ok(step.foretold(name)),
            Step::Drain(cause) => drain((controller, node), cause, situation.failures(), context)?,
            Step::GiveUp(cause) => {
                self.store(|service| service.awaits_recover = Some(cause.clone()))?;
                drain((controller, node), cause, &[], context)?
            }
            Step::Reboot => return self.reboot((controller, node), situation),
            Step::Test => {
                self.store(|service| service.test = Some(TestState::Started))?;
                site_test::start(self, lock).map_err(StepError::Test)?;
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
        situation: &Situation,
    ) -> Result<Option<String>, StepError> {
        let (name, failures) = (&node.name, situation.failures());
        let (Some(rebooter), Some(first)) = (controller.rebooter(), failures.first()) else {
            return Ok(None);
        };
        if !rebooter.take_place(node)? {
            return Ok(Some(format!("{name} is rebooted once fewer other nodes are rebooting")));
        }
        // The reboot is on record before it is asked for, so that even one that fails is not repeated.
        let boot_id = self.context.boot_id().ok();
        let stored = self.context.story_file().update(|story| {
            story.service.last_reboot = Some(situation.now);
            story.service.has_place_since.clone_from(&boot_id);
        });
        let unrecorded =
            stored.map_or_else(Some, |it| it.not_lasting.filter(|_| !self.is_up_for_a_day()));
        if let Some(error) = unrecorded {
            controller.give_up_place(node)?;
            return Err(error.into());
        }
        rebooter.reboot(node)?;
        let message = format!("{name} is being rebooted: {}", first.text);
        Ok(Some(log(self.context, Action::Reboot, message, failures)))
    }

    pub(super) fn store(&self, change: impl Fn(&mut Service)) -> Result<(), StoryError> {
        self.context.story_file().update(|story| change(&mut story.service)).map(drop)
    }
}
