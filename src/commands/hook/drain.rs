//! Gives the scheduler the cause of a fault, as the reason for draining the node.

use std::time::Duration;

use crate::node::context::RunContext;
use crate::node::health::{Finding, Level, card_name};
use crate::node::report::{Event, Report};
use crate::os::environment::Environment;
use crate::os::syslog::Severity;
use crate::os::worker::{self, Deadline};
use crate::scheduler::drain::Drain;

const LONGEST_RESERVE: Duration = Duration::from_secs(5);

/// Ends the hook's work early enough that a driver that hangs leaves time to tell the scheduler.
pub fn keep_time_in_reserve(context: &mut RunContext) {
    context.deadline = context.deadline.earlier_by(context.deadline.share(4, LONGEST_RESERVE));
}

/// A scheduler that does not answer costs only a warning, since the exit status drains the node too.
pub fn give_reason(
    drain: &Drain,
    report: &Report,
    context: &RunContext,
    environment: &Environment,
    deadline: Deadline,
) {
    let Some(cause) = cause(report, context) else { return };
    if let Err(error) =
        worker::ask(deadline, || (drain.drain)(&cause, &context.config, environment))
    {
        let warning = format!("cannot set the node's drain reason: {error}");
        context.syslog.write(Severity::Warning, &warning);
    }
}

/// Says what the first fault was, starting with its GPU and that GPU's PCI id where they are known.
fn cause(report: &Report, context: &RunContext) -> Option<String> {
    let fault = report.first_fault()?;
    let failed_gate = report.events.iter().find_map(|event| match event {
        Event::HealthFinding { finding, is_fault: true, .. } => Some(finding),
        _ => None,
    });
    // A finding says why a restore has failed, and the restore's error only says that it has.
    let explains_fault = |finding: &&Finding| {
        finding.level == Level::Fail
            && finding.gpu.as_ref().is_some_and(|uuid| fault.contains(uuid.short()))
    };
    if let Some(finding) = failed_gate.or_else(|| report.findings().find(explains_fault)) {
        return Some(finding.text.clone());
    }
    let changed = report.events.iter().filter_map(|event| match event {
        Event::Settled(change) => Some((change.card.uuid.clone(), change.card.pci)),
        Event::FailedOn(uuid, pci) => Some((uuid.clone(), *pci)),
        _ => None,
    });
    let recorded = context.spool.readable_records().map(|record| (record.uuid, record.pci));
    Some(match changed.chain(recorded).find(|(uuid, _)| fault.contains(uuid.short())) {
        Some((uuid, pci)) => {
            let fault = fault.replace(uuid.as_str(), uuid.short());
            format!("{}: {fault}", card_name(Some(&uuid), pci))
        }
        None => fault.to_owned(),
    })
}
