//! Checks that the names in the policy's rules mean something to a scheduler.

use super::Findings;
use crate::job::policy::{Kind, Policy, RuleName};
use crate::os::program::ProgramError;

/// Warns of each rule for a partition or queue that `known` does not list. `known` is called only
/// if there is such a rule.
pub fn check_queues(
    policy: &Policy,
    noun: &str,
    known: impl FnOnce() -> Result<Vec<String>, ProgramError>,
    findings: &Findings,
) {
    if policy.queues().next().is_none() {
        return;
    }
    match known() {
        Ok(known) => {
            for kind in [Kind::Partition, Kind::Queue] {
                check_names(policy, kind, noun, |name| known.contains(name), findings);
            }
        }
        Err(error) => findings.warning(
            format!("the policy's queues were not examined: {error}"),
            "compare them with the scheduler's own list",
        ),
    }
}

/// Warns of each rule of one kind whose name does not exist.
pub fn check_names(
    policy: &Policy,
    kind: Kind,
    noun: &str,
    exists: impl Fn(&String) -> bool,
    findings: &Findings,
) {
    for name in policy.names(kind).filter(|name| !exists(name)) {
        let rule = RuleName { section: None, subject: Some((kind, name.clone())) };
        findings.warning(
            format!("{rule} applies to no job: there is no such {noun}"),
            "mend the name, or remove the rule",
        );
    }
}

/// For a scheduler that takes whatever account a user names.
pub fn warn_of_free_accounts(policy: &Policy, remedy: &str, findings: &Findings) {
    if policy.names(Kind::Account).next().is_some() {
        findings.warning("users may name any account, so an account's rule is no barrier", remedy);
    }
}
