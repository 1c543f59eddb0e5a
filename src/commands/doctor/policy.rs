//! Checks that the users and groups of the policy exist, and names this host's node sections.

use crate::job::policy::Kind;
use crate::node::context::RunContext;
use crate::os::accounts;
use crate::scheduler::examine::{Findings, rules};

pub fn examine(context: &RunContext, findings: &Findings) {
    let (config, deadline) = (&context.config, context.deadline);
    if config.section_count > 0 {
        findings.ok(format!("this host has {}", config.describe_own_sections()));
    }
    let is_user = |name: &String| accounts::ids_of(None, Some(name), deadline).is_some();
    rules::check_names(&config.policy, Kind::User, "user on this node", is_user, findings);
    let is_group = |name: &String| accounts::is_group(name, deadline);
    rules::check_names(&config.policy, Kind::Group, "group on this node", is_group, findings);
}
