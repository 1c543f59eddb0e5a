//! Checks the policy's queues and projects against the cell.

use super::cell::Cell;
use crate::job::policy::Kind;
use crate::os::text;
use crate::scheduler::examine::{Findings, rules};

pub fn examine(cell: &Cell, findings: &Findings) {
    let policy = &cell.context.config.policy;
    let list = |option| Ok(cell.qconf.ask(&[option])?.lines().map(str::to_owned).collect());
    rules::check_queues(policy, "queue", || list("-sql"), findings);
    if policy.names(Kind::Account).next().is_none() {
        return;
    }
    // qconf fails if the cell has no project.
    let projects: Vec<String> = list("-sprjl").unwrap_or_default();
    let project_of = |name: &String| projects.iter().find(|other| other.eq_ignore_ascii_case(name));
    rules::check_names(
        policy,
        Kind::Account,
        "project",
        |name| project_of(name).is_some(),
        findings,
    );
    for project in policy.names(Kind::Account).filter_map(project_of) {
        if cell.show(&["-sprj", project]).is_ok_and(|shown| shown.get("acl").is_none()) {
            let project = text::escaped(project);
            findings.warning(
                format!("any user may name the project {project}, so its rule is no barrier"),
                format!("give it an acl with qconf -mprj {project}"),
            );
        }
    }
}
