//! Works out the policy of every host from one file, for a check that runs on another host.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IntoDeserializer;
use toml::de::DeTable;

use super::Config;
use super::sections::{Section, Sections};
use crate::job::policy::{HostsPolicy, Policy, SitePolicy};
use crate::os::hostlist::Hostlist;

impl Config {
    /// The policies, or else the mistake that keeps the file from being believed.
    pub fn checked_site_policy(&self) -> Result<SitePolicy, String> {
        self.checked_policy()?;
        self.site_policy().map_err(|error| error.to_string())
    }

    /// Reads the text again, since a hook has no need of other hosts' policies.
    pub fn site_policy(&self) -> Result<SitePolicy, toml::de::Error> {
        let sections = Sections::of(DeTable::parse(&self.text)?);
        let policy_of = |own: &[&Section]| -> Result<Policy, toml::de::Error> {
            let mut merged = sections.merge(own);
            let table = merged.table.get_mut().remove("policy");
            let policy = table.map(|table| Policy::deserialize(table.into_deserializer()));
            let mut policy = policy.transpose()?.unwrap_or_default();
            policy.sections = merged.policy_sections;
            // A host that observes itself wants to say what would have been refused.
            let observe = merged.table.get_ref().get("observe");
            policy.only_observes =
                !self.observe && observe.and_then(|value| value.get_ref().as_bool()) == Some(true);
            Ok(policy)
        };
        let mut exceptions = Vec::new();
        for (places, hosts) in group_hosts(&sections.list) {
            let own = Vec::from_iter(places.into_iter().map(|place| &sections.list[place]));
            exceptions.push(HostsPolicy { hosts, policy: policy_of(&own)? });
        }
        Ok(SitePolicy { common: policy_of(&[])?, exceptions })
    }
}

/// Groups hosts by the places, in `sections`, of the sections that have a say in what they accept.
fn group_hosts(sections: &[Section]) -> BTreeMap<Vec<usize>, BTreeSet<String>> {
    let mut places_of_host: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (place, section) in sections.iter().enumerate() {
        if ["policy", "observe"].iter().any(|key| section.table.get_ref().contains_key(*key))
            && let Ok(list) = Hostlist::parse(&section.hosts.to_ascii_lowercase())
        {
            list.names().for_each(|host| places_of_host.entry(host).or_default().push(place));
        }
    }
    let mut groups: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (host, places) in places_of_host {
        groups.entry(places).or_default().insert(host);
    }
    groups
}
