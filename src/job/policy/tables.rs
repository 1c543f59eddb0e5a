//! The `[policy]` table and the rules inside it, and which of them apply to a job.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use toml::Spanned;

use crate::gpu::Mode;
use crate::job::Job;
use crate::os::text;
use crate::setting::{Cap, CapRange, FromRule};

/// The keys of [`Table`] are repeated here, since serde cannot place a mistake in a flattened table.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    default_mode: Option<Mode>,
    allowed_modes: Option<Vec<Mode>>,
    default_power: Option<Cap>,
    power_watts: Option<CapRange>,
    max_power: Option<Cap>,
    allow_mps: Option<bool>,
    partition: Tables,
    queue: Tables,
    qos: Tables,
    account: Tables,
    group: Tables,
    user: Tables,
    /// The node section that set a key, by the key's path below `policy`.
    #[serde(skip)]
    pub sections: BTreeMap<Vec<String>, String>,
    /// This is the policy of another host, which only observes and so refuses nothing.
    #[serde(skip)]
    pub only_observes: bool,
}

/// Each name keeps its place in the file, since the group that is written first wins.
type Tables = BTreeMap<Spanned<String>, Table>;

/// One rule, as the file has it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Table {
    pub default_mode: Option<Mode>,
    pub allowed_modes: Option<Vec<Mode>>,
    pub default_power: Option<Cap>,
    pub power_watts: Option<CapRange>,
    pub max_power: Option<Cap>,
    pub allow_mps: Option<bool>,
}

/// What a rule is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    User,
    Group,
    Account,
    Qos,
    Partition,
    Queue,
}

impl Kind {
    pub const STRONGEST_FIRST: [Self; 6] =
        [Self::User, Self::Group, Self::Account, Self::Qos, Self::Partition, Self::Queue];

    pub fn word(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Group => "group",
            Self::Account => "account",
            Self::Qos => "qos",
            Self::Partition => "partition",
            Self::Queue => "queue",
        }
    }
}

/// A rule's name, which is shown as the header of its table: `[policy.partition.green]`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuleName {
    /// The host list of the node section that has the rule.
    pub section: Option<String>,
    /// `None` for `[policy]` itself.
    pub subject: Option<(Kind, String)>,
}

impl fmt::Display for RuleName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = |name: &str| match text::is_word(name, "_-") {
            true => name.to_owned(),
            false => text::quoted(name),
        };
        let section = self.section.as_ref().map(|hosts| format!("node.{}.", key(hosts)));
        let subject = self.subject.as_ref();
        let subject = subject.map(|(kind, name)| format!(".{}.{}", kind.word(), key(name)));
        write!(formatter, "[{}policy{}]", section.unwrap_or_default(), subject.unwrap_or_default())
    }
}

/// A key's value, and the rule that it came from.
#[derive(Clone, Debug)]
pub struct Ruled<T> {
    pub value: T,
    pub rule: RuleName,
}

impl<T: Copy> Ruled<T> {
    pub(super) fn for_card(&self) -> FromRule<T> {
        FromRule { value: self.value, rule: self.rule.to_string() }
    }
}

/// The rules that apply to one job.
pub struct Applicable<'a> {
    policy: &'a Policy,
    strongest_first: Vec<(Kind, &'a str, &'a Table)>,
    site: Table,
}

impl Applicable<'_> {
    /// Every value that the rules give to `key`, the strongest first. `read` reads that key.
    pub fn values<T>(
        &self,
        key: &'static str,
        read: fn(&Table) -> Option<T>,
    ) -> impl Iterator<Item = Ruled<T>> {
        let exceptions = self.strongest_first.iter();
        let exceptions = exceptions.map(|&(kind, name, table)| (Some((kind, name)), table));
        exceptions.chain([(None, &self.site)]).filter_map(move |(subject, table)| {
            let value = read(table)?;
            let path = subject.into_iter().flat_map(|(kind, name)| [kind.word(), name]);
            let path: Vec<String> = path.chain([key]).map(str::to_owned).collect();
            let section = self.policy.sections.get(&path).cloned();
            let subject = subject.map(|(kind, name)| (kind, name.to_owned()));
            Some(Ruled { value, rule: RuleName { section, subject } })
        })
    }
}

impl Policy {
    /// The names that have rules of one kind.
    pub fn names(&self, kind: Kind) -> impl Iterator<Item = &String> {
        self.tables(kind).keys().map(Spanned::get_ref)
    }

    /// The groups that have rules of their own.
    pub fn groups(&self) -> Vec<String> {
        self.names(Kind::Group).cloned().collect()
    }

    /// The partitions and queues that have rules of their own.
    pub fn queues(&self) -> impl Iterator<Item = &String> {
        self.names(Kind::Partition).chain(self.names(Kind::Queue))
    }

    /// Whether any rule has a `max_power`.
    pub fn has_ceiling(&self) -> bool {
        let mut rules =
            Kind::STRONGEST_FIRST.into_iter().flat_map(|kind| self.tables(kind).values());
        self.max_power.is_some() || rules.any(|rule| rule.max_power.is_some())
    }

    /// Whether some job may be allowed MPS.
    pub fn may_allow_mps(&self) -> bool {
        let mut rules =
            Kind::STRONGEST_FIRST.into_iter().flat_map(|kind| self.tables(kind).values());
        self.allow_mps != Some(false) || rules.any(|rule| rule.allow_mps == Some(true))
    }

    pub(super) fn applicable_to(&self, job: &Job, own_groups: &[String]) -> Applicable<'_> {
        let mut applicable = self.applicable_to_all();
        for kind in Kind::STRONGEST_FIRST {
            let own_names = match kind {
                Kind::User => job.user.as_slice(),
                Kind::Group => own_groups,
                Kind::Account => job.account.as_slice(),
                Kind::Qos => job.qos.as_slice(),
                Kind::Partition | Kind::Queue => job.queue.as_slice(),
            };
            let tables = self.tables(kind).iter();
            // Slurm's database has accounts and QOS in lower case, however they were typed.
            let is_own = |name: &String| match kind {
                Kind::Account | Kind::Qos => {
                    own_names.iter().any(|own| own.eq_ignore_ascii_case(name))
                }
                _ => own_names.contains(name),
            };
            let mut own: Vec<_> = tables.filter(|(name, _)| is_own(name.get_ref())).collect();
            own.sort_by_key(|(name, _)| name.span().start);
            let own = own.into_iter().map(|(name, table)| (kind, name.get_ref().as_str(), table));
            applicable.strongest_first.extend(own);
        }
        applicable
    }

    /// The rules of a job that no exception names.
    pub(super) fn applicable_to_all(&self) -> Applicable<'_> {
        let site = Table {
            default_mode: self.default_mode,
            allowed_modes: self.allowed_modes.clone(),
            default_power: self.default_power,
            power_watts: self.power_watts,
            max_power: self.max_power,
            allow_mps: self.allow_mps,
        };
        Applicable { policy: self, strongest_first: Vec::new(), site }
    }

    fn tables(&self, kind: Kind) -> &Tables {
        match kind {
            Kind::User => &self.user,
            Kind::Group => &self.group,
            Kind::Account => &self.account,
            Kind::Qos => &self.qos,
            Kind::Partition => &self.partition,
            Kind::Queue => &self.queue,
        }
    }
}
