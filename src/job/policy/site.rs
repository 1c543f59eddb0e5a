//! The policies of all of a site's nodes, which node sections can make differ.

use std::collections::BTreeSet;

use super::{Kind, Policy};
use crate::os::host;
use crate::os::hostlist::Hostlist;

pub struct SitePolicy {
    /// The policy of a host to which no section gives one.
    pub common: Policy,
    pub exceptions: Vec<HostsPolicy>,
}

/// The policy of the hosts that have the same sections.
pub struct HostsPolicy {
    /// Each name is as [`host::short_name`] gives it.
    pub hosts: BTreeSet<String>,
    pub policy: Policy,
}

impl SitePolicy {
    pub fn all(&self) -> impl Iterator<Item = &Policy> {
        [&self.common].into_iter().chain(self.exceptions.iter().map(|each| &each.policy))
    }

    /// The names that have rules of one of these kinds, on any host.
    pub fn names(&self, kinds: &[Kind]) -> BTreeSet<&String> {
        self.all().flat_map(|policy| kinds.iter().flat_map(|kind| policy.names(*kind))).collect()
    }

    pub fn on_host(&self, name: &str) -> &Policy {
        self.exception_for(name).unwrap_or(&self.common)
    }

    /// The policies that a job may meet on `nodes`, which are some of `all_nodes`. A scheduler may
    /// have other names for its nodes than their hosts have. So hosts that it does not seem to know
    /// may be any of its nodes.
    pub fn on_nodes(&self, nodes: &Hostlist, all_nodes: &[Hostlist]) -> Vec<&Policy> {
        let is_possible = |each: &&HostsPolicy| {
            let is_in = |list: &Hostlist| each.hosts.iter().any(|name| list.contains(name));
            is_in(nodes) || !all_nodes.iter().any(is_in)
        };
        let exceptions = self.exceptions.iter().filter(is_possible).map(|each| &each.policy);
        let has_common = nodes.names().any(|name| self.exception_for(&name).is_none());
        has_common.then_some(&self.common).into_iter().chain(exceptions).collect()
    }

    fn exception_for(&self, name: &str) -> Option<&Policy> {
        let name = host::short_name(name);
        self.exceptions.iter().find(|each| each.hosts.contains(&name)).map(|each| &each.policy)
    }
}
