//! The node's verdict, and whether the health gate can do its work.

use crate::node::context::RunContext;
use crate::node::health::{Level, Settings, SignalName, kernel_log, xid};
use crate::node::survey::Survey;
use crate::scheduler::examine::Findings;

/// doctor's other sections report these signals, with more detail.
const REPORTED_ELSEWHERE: [SignalName; 6] = [
    SignalName::Configuration,
    SignalName::Driver,
    SignalName::GpuCount,
    SignalName::History,
    SignalName::Record,
    SignalName::Spool,
];

pub fn examine(survey: &Survey, context: &RunContext, findings: &Findings) {
    let has_own_section = |signal: SignalName| {
        REPORTED_ELSEWHERE.contains(&signal)
            || (signal == SignalName::Lost && survey.cards.is_confined())
    };
    for finding in survey.findings.iter().filter(|finding| !has_own_section(finding.signal)) {
        match finding.level {
            Level::Fail => findings.error(&finding.text, &finding.remedy),
            _ => findings.warning(&finding.text, &finding.remedy),
        }
    }
    if survey.cards.driver.is_none() {
        return;
    }
    if survey.findings.is_empty() {
        findings.ok("no health signal is raised");
    }
    match context.kernel_log().path.map(|path| (kernel_log::read(&path), path)) {
        Some((Ok(_), path)) => findings.ok(format!("Xids are read from {}", path.display())),
        Some((Err(error), path)) => findings
            .note(format!("Xids are not seen, since {} cannot be read: {error}", path.display())),
        None => findings.note("Xids are not seen, since health.kernel_log is empty"),
    }
    for number in xid::failing_at_users_will(context.config.table::<Settings>()) {
        findings.warning(
            format!("any user can cause Xid {number}, and so make this node fail"),
            format!("set xid_{number} in health.levels to \"warn\", or remove it"),
        );
    }
}
