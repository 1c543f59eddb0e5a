//! The `[node."HOSTLIST"]` sections, which set any key for some hosts.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::{IgnoredAny, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use crate::os::host::{NodeName, short_name};
use crate::os::hostlist::Hostlist;
use crate::os::text;

pub const TABLE: &str = "node";
/// A check at submission goes through every host of a section.
const MOST_HOSTS: u64 = 100_000;

type Table<'i> = Spanned<DeTable<'i>>;
type Key<'i> = Spanned<DeString<'i>>;

/// A file, taken apart.
pub struct Sections<'i> {
    /// All that stands outside the sections.
    pub common: Table<'i>,
    pub list: Vec<Section<'i>>,
}

pub struct Section<'i> {
    /// The host list, as it is written.
    pub hosts: String,
    pub table: Table<'i>,
}

/// The keys of one host.
pub struct Merged<'i> {
    pub table: Table<'i>,
    /// The section that set a key, by the key's path below `policy`.
    pub policy_sections: BTreeMap<Vec<String>, String>,
}

impl<'i> Sections<'i> {
    /// Passes over whatever [`check_headers`] would refuse.
    pub fn of(mut file: Table<'i>) -> Self {
        let entries = file.get_mut().remove(TABLE).and_then(into_table);
        let section = |(hosts, value): (Key, _)| {
            Some(Section { hosts: hosts.into_inner().into_owned(), table: into_table(value)? })
        };
        let entries = entries.into_iter().flat_map(Spanned::into_inner);
        let mut list: Vec<Section> = entries.filter_map(section).collect();
        list.sort_by_key(|section| section.table.span().start);
        Self { common: file, list }
    }

    pub fn of_host(&self, names: &[&str]) -> Vec<&Section<'i>> {
        let names = Vec::from_iter(names.iter().map(|name| short_name(name)));
        self.list.iter().filter(|section| names.iter().any(|name| section.names(name))).collect()
    }

    /// Lays `sections` over the common keys. Tables are merged, and any other value is replaced by
    /// the one that is written last.
    pub fn merge(&self, sections: &[&Section<'i>]) -> Merged<'i> {
        let mut leaves = Vec::new();
        for section in sections {
            let own = leaves_of(section.table.get_ref()).into_iter();
            leaves.extend(own.map(|(path, value)| (path, value, &section.hosts)));
        }
        leaves.sort_by_key(|(_, value, _)| value.span().start);
        let mut merged = Merged { table: self.common.clone(), policy_sections: BTreeMap::new() };
        for (path, value, hosts) in leaves {
            insert(merged.table.get_mut(), &path, value);
            let mut names = path.iter().map(|key| key.get_ref().to_string());
            if names.next().as_deref() == Some("policy") {
                merged.policy_sections.insert(names.collect(), hosts.clone());
            }
        }
        merged
    }
}

impl Section<'_> {
    fn names(&self, host: &str) -> bool {
        Hostlist::parse(&self.hosts.to_ascii_lowercase()).is_ok_and(|list| list.contains(host))
    }
}

fn into_table(value: Spanned<DeValue>) -> Option<Table> {
    let span = value.span();
    match value.into_inner() {
        DeValue::Table(table) => Some(Spanned::new(span, table)),
        _ => None,
    }
}

/// Each value with its path. An empty table is a value too, as in `"@fat" = {}`.
fn leaves_of<'t, 'i>(table: &'t DeTable<'i>) -> Vec<(Vec<&'t Key<'i>>, &'t Spanned<DeValue<'i>>)> {
    let mut leaves = Vec::new();
    for (key, value) in table {
        match value.get_ref().as_table().filter(|inner| !inner.is_empty()) {
            Some(inner) => leaves.extend(
                (leaves_of(inner).into_iter())
                    .map(|(path, value)| ([vec![key], path].concat(), value)),
            ),
            None => leaves.push((vec![key], value)),
        }
    }
    leaves
}

fn insert<'i>(table: &mut DeTable<'i>, path: &[&Key<'i>], value: &Spanned<DeValue<'i>>) {
    let [key, rest @ ..] = path else { return };
    let empty = || Spanned::new(key.span(), DeValue::Table(DeTable::new()));
    let place = table.entry((*key).clone()).or_insert_with(empty);
    match place.get_mut() {
        _ if rest.is_empty() && !value.get_ref().is_table() => *place = value.clone(),
        DeValue::Table(inner) => insert(inner, rest, value),
        // The other value is no table, so one of the two is a mistake of its own.
        _ => {}
    }
}

/// Checks that `node` has only tables, each under a list that can name a host.
pub fn check_headers(file: &DeTable) -> Result<(), toml::de::Error> {
    let Some(sections) = file.get(TABLE) else { return Ok(()) };
    BTreeMap::<Header, BTreeMap<String, IgnoredAny>>::deserialize(
        sections.clone().into_deserializer(),
    )
    .map(drop)
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
struct Header;

impl TryFrom<String> for Header {
    type Error = String;

    fn try_from(hosts: String) -> Result<Self, String> {
        let list = Hostlist::parse(&hosts).map_err(|error| error.to_string())?;
        let is_host = |name: String| !name.contains('.') && name.parse::<NodeName>().is_ok();
        if list.count() == 0 || !list.first_names().all(is_host) {
            return Err(format!(
                "{} is not a list of hosts such as gpu[01-20],login; give names without \
                 wildcards or a domain",
                text::quoted(&hosts)
            ));
        }
        if list.count() > MOST_HOSTS {
            return Err(format!("a section may name at most {MOST_HOSTS} hosts"));
        }
        Ok(Self)
    }
}
