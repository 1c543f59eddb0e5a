//! The node's verdict, and whether the health gate can do its work.

use crate::gpu::Vendor;
use crate::node::context::RunContext;
use crate::node::health::{Finding, Level, Settings, SignalName, xid};
use crate::node::survey::Survey;
use crate::scheduler::examine::Findings;

/// doctor's other sections report these signals, with more detail.
const REPORTED_ELSEWHERE: [SignalName; 7] = [
    SignalName::Configuration,
    SignalName::Driver,
    SignalName::GpuCount,
    SignalName::History,
    SignalName::Mps,
    SignalName::Record,
    SignalName::Spool,
];

pub fn examine(survey: &Survey, context: &RunContext, findings: &Findings) {
    let has_own_section = |Finding { signal, gpu, .. }: &Finding| {
        let is_cards = gpu.is_some() && *signal != SignalName::Record;
        (REPORTED_ELSEWHERE.contains(signal) && !is_cards)
            || (*signal == SignalName::Lost && survey.cards.is_confined())
    };
    for finding in survey.findings.iter().filter(|finding| !has_own_section(finding)) {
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
    let errors = survey.cards.vendor.logged_errors();
    match (context.kernel_log(true).path(), &survey.cards.log_problem) {
        (Some(path), None) => findings.ok(format!("{errors} are read from {}", path.display())),
        (_, Some(problem)) => findings.note(format!("{errors} are not seen, since {problem}")),
        (None, _) => {
            findings.note(format!("{errors} are not seen, since health.kernel_log is empty"))
        }
    }
    let failing = xid::failing_at_users_will(context.config.table::<Settings>());
    for number in failing.filter(|_| survey.cards.vendor == Vendor::Nvidia) {
        findings.warning(
            format!("any user can cause Xid {number}, and so make this node fail"),
            format!("set xid_{number} in health.levels to \"warn\", or remove it"),
        );
    }
}
