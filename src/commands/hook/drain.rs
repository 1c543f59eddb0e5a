//! Gives the scheduler the cause of a fault, as the reason for draining the node.

use std::time::Duration;

use crate::node::health::{Finding, Level, card_name};
use crate::node::report::{Event, Report};
use crate::node::site::Site;
use crate::os::environment::Environment;
use crate::os::syslog::Severity;
use crate::os::worker::{self, Deadline};
use crate::scheduler::drain::Drain;

const LONGEST_RESERVE: Duration = Duration::from_secs(5);

/// Ends the hook's work early enough that a driver that hangs leaves time to tell the scheduler.
pub fn keep_time_in_reserve(site: &mut Site) {
    site.deadline = site.deadline.earlier_by(site.deadline.share(4, LONGEST_RESERVE));
}

/// A scheduler that does not answer costs only a warning, since the exit status drains the node too.
pub fn give_reason(
    drain: &Drain,
    report: &Report,
    site: &Site,
    environment: &Environment,
    deadline: Deadline,
) {
    let Some(cause) = cause(report, site) else { return };
    if let Err(error) = worker::ask(deadline, || (drain.drain)(&cause, &site.config, environment)) {
        let warning = format!("cannot set the node's drain reason: {error}");
        site.syslog.write(Severity::Warning, &warning);
    }
}

/// Says what the first fault was, starting with its GPU and that GPU's PCI id where they are known.
fn cause(report: &Report, site: &Site) -> Option<String> {
    let fault = report.first_fault()?;
    let failed_gate = report.events.iter().find_map(|event| match event {
        Event::Unwell { finding, is_fault: true, .. } => Some(finding),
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
        Event::Settled(change) => Some((change.uuid.clone(), change.pci)),
        Event::FailedOn(uuid, pci) => Some((uuid.clone(), *pci)),
        _ => None,
    });
    let recorded = site.spool.readable_records().map(|record| (record.uuid, record.pci));
    Some(match changed.chain(recorded).find(|(uuid, _)| fault.contains(uuid.short())) {
        Some((uuid, pci)) => {
            let fault = fault.replace(uuid.as_str(), uuid.short());
            format!("{}: {fault}", card_name(Some(&uuid), pci))
        }
        None => fault.to_owned(),
    })
}
