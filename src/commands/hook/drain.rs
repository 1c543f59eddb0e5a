//! Gives the scheduler the cause of a fault, as the reason for draining the node.

use std::time::Duration;

use super::Hook;
use crate::node::event::Message;
use crate::node::health::{Finding, Level, card_name};
use crate::node::report::Report;
use crate::os::syslog::Severity;
use crate::os::worker;
use crate::scheduler::drain::Drain;

const TIME_TO_TELL: Duration = Duration::from_secs(5);

fn enabled(hook: &Hook) -> Option<&'static Drain> {
    hook.scheduler.enabled_drain(&hook.context.config, hook.context.is_simulated())
}

/// The time that the hook must keep for [`give_reason`].
pub fn time_needed(hook: &Hook) -> Duration {
    enabled(hook).map_or(Duration::ZERO, |_| TIME_TO_TELL)
}

/// A scheduler that does not answer costs only a warning, since the exit status drains the node too.
pub fn give_reason(hook: &Hook, report: &Report, status: u8) {
    let Some((drain, cause)) = enabled(hook).filter(|_| status != 0).zip(cause(report)) else {
        return;
    };
    let tell = || (drain.drain)(&cause, &hook.context.config, hook.environment);
    if let Err(error) = worker::ask(hook.whole_run, tell) {
        let warning = format!("cannot set the node's drain reason: {error}");
        hook.context.syslog.write(Severity::Warning, &warning);
    }
}

/// Says what the first fault was, starting with its GPU and that GPU's PCI id where they are known.
fn cause(report: &Report) -> Option<String> {
    let Message { text, card } = report.first_fault()?;
    // A finding says why a restore has failed, and the restore's error only says that it has.
    let explains_fault = |finding: &&Finding| {
        finding.level == Level::Fail
            && card.as_ref().is_some_and(|it| finding.gpu.as_ref() == Some(&it.uuid))
    };
    let finding = report.failures_at_gate().chain(report.findings().filter(explains_fault)).next();
    Some(match (finding, &card) {
        (Some(finding), _) => finding.text.clone(),
        (None, Some(card)) => {
            let text = text.replace(card.uuid.as_str(), card.uuid.short());
            format!("{}: {text}", card_name(Some(&card.uuid), card.pci))
        }
        (None, None) => text,
    })
}
