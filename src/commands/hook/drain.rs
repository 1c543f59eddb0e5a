//! Takes the node out of service after a hook's fault, with the fault's cause as the reason.

use std::time::Duration;

use super::Hook;
use crate::commands::service;
use crate::job::{Job, Outcome};
use crate::node::event::Message;
use crate::node::health::{Finding, Level, card_name};
use crate::node::report::Report;
use crate::os::syslog::Severity;
use crate::scheduler::control::{Answer, Control, Controller, Reason};

const TIME_TO_TELL: Duration = Duration::from_secs(5);

fn controller<'a>(hook: &'a Hook) -> Option<Box<dyn Controller + 'a>> {
    service::controller(hook.scheduler, hook.context, hook.environment, hook.whole_run)
        .filter(|_| hook.adapter.fault_stops_node())
}

/// The time that the hook must keep for [`after_fault`].
pub fn time_needed(hook: &Hook) -> Duration {
    let must_tell =
        matches!(hook.scheduler.control, Control::IsTold(_)) && controller(hook).is_some();
    if must_tell { TIME_TO_TELL } else { Duration::ZERO }
}

/// `unstarted` is the job that the fault has kept from starting. A scheduler that does not answer costs
/// only a warning, since the exit status tells it of the fault too.
pub fn after_fault(hook: &Hook, report: &Report, unstarted: Option<&Job>) {
    let Some(fault) = report.first_fault().filter(|_| report.decide().effect == Outcome::Fault)
    else {
        return;
    };
    let Some(controller) = controller(hook) else { return };
    let finding = explanation(&fault, report);
    let tell = || -> Answer<()> {
        // An earlier reason of gpumode's stays too, because the first fault is the likeliest cause.
        for node in controller.nodes()?.iter().filter(|node| node.reason == Reason::None) {
            let cause = finding.map_or_else(|| with_card(&fault), |it| it.text.clone());
            let cause = unstarted.map(|job| job.id.hidden_in_paths(&cause)).unwrap_or(cause);
            service::drain((&*controller, node), &cause, finding.as_slice(), hook.context)?;
        }
        // A job that somehow causes the fault itself must not drain one node after another.
        match unstarted.filter(|job| finding.is_some() || job.restarts == Some(0)) {
            Some(job) => controller.send_elsewhere(job),
            None => Ok(()),
        }
    };
    let _ = hook.context.story_file().update(|story| story.service.note_trouble());
    if let Err(error) = tell() {
        let warning = format!("cannot tell {} of the fault: {error}", hook.scheduler.name);
        hook.context.syslog.write(Severity::Warning, &warning);
    }
}

/// A finding says why a card cannot be opened or put back, and the error only says that it cannot.
fn explanation<'r>(fault: &Message, report: &'r Report) -> Option<&'r Finding> {
    let is_related = |finding: &&Finding| {
        finding.level == Level::Fail
            && match &fault.card {
                Some(card) => finding.gpu.as_ref() == Some(&card.uuid),
                None => report.is_silent(finding),
            }
    };
    Finding::most_telling(report.failures_at_gate())
        .or_else(|| Finding::most_telling(report.findings().filter(is_related)))
}

/// Starts the fault's text with its GPU and that GPU's PCI id, where they are known.
fn with_card(Message { text, card, .. }: &Message) -> String {
    let Some(card) = card else { return text.clone() };
    let text = text.replace(card.uuid.as_str(), card.uuid.short());
    format!("{}: {text}", card_name(Some(&card.uuid), card.pci))
}
