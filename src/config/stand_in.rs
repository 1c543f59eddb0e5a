//! The configuration that applies while the file has a mistake.

use std::fmt;
use std::ops::Range;

use toml::de::{DeTable, DeValue};

use super::sections::Sections;
use super::{Config, ConfigError, Leftovers, OnFault, TableParser};
use crate::job::policy::Policy;
use crate::os::host;

/// The keys that are taken from a file with a mistake. They say where the spool and the driver
/// are and how a hook ends, so that an epilog can still restore. None of them is policy.
const ESSENTIAL_KEYS: [&str; 8] = [
    "spool_dir",
    "nvml_library",
    "syslog_socket",
    "history_file",
    "timeout_seconds",
    "on_fault",
    "on_doubt",
    "observe",
];

#[derive(Debug)]
pub struct Mistake {
    pub cause: String,
    /// Whether the last good configuration is in force. If not, the site's policy is unknown.
    pub has_last_good: bool,
}

impl fmt::Display for Mistake {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let effect = match self.has_last_good {
            true => "the last good configuration applies until this is mended",
            false => "no job's GPUs are changed until this is mended",
        };
        write!(formatter, "{}; {effect}", self.cause)
    }
}

impl Config {
    /// What to use in place of `text`, which has `error`. `last_good` is given the essential keys,
    /// which say where the spool is, and returns the configuration that is kept there.
    pub fn stand_in(
        text: &str,
        error: &ConfigError,
        parsers: &[TableParser],
        last_good: impl FnOnce(&Self) -> Option<Self>,
    ) -> Self {
        let essentials = essential_keys(text, parsers);
        let last_good = last_good(&essentials);
        let has_last_good = last_good.is_some();
        let fails = essentials.on_doubt == OnFault::Fail;
        let observes = essentials.observe;
        let mut config = last_good.unwrap_or(essentials);
        // An edit that turns `observe` on is meant to stop all changes, whatever else it got wrong.
        config.observe |= observes;
        config.mistake = Some(Mistake { cause: error.to_string(), has_last_good });
        if fails {
            config.on_doubt = OnFault::Fail;
        }
        // The edit that went wrong may have been meant to exempt a process.
        if config.leftovers == Leftovers::Kill {
            config.leftovers = Leftovers::Warn;
        }
        config
    }

    /// Parses a copy that was good for the release that stored it. Keys that this release no longer
    /// knows are skipped, so that an upgrade does not cost a site its policy.
    pub fn parse_last_good(text: &str, parsers: &[TableParser]) -> Option<Self> {
        let mut file = DeTable::parse(text).ok()?;
        loop {
            match Self::of_host(&host::own_name(), file.clone(), parsers) {
                Ok(config) => return Some(Self { text: text.to_owned(), ..config }),
                Err(error) if remove_key_at(&error.span()?, file.get_mut()) => {}
                Err(_) => return None,
            }
        }
    }

    /// The policy, or else the mistake that keeps the file from being believed.
    pub fn checked_policy(&self) -> Result<&Policy, &str> {
        self.mistake.as_ref().map_or(Ok(&self.policy), |mistake| Err(&mistake.cause))
    }

    /// The mistake in the file, if the site wants it to be a fault.
    pub fn fatal_mistake(&self) -> Option<&str> {
        let mistake = self.mistake.as_ref().filter(|_| self.on_doubt == OnFault::Fail)?;
        Some(&mistake.cause)
    }

    /// The mistake in the file, if it leaves no policy to go by.
    pub fn policy_doubt(&self) -> Option<&str> {
        let mistake = self.mistake.as_ref().filter(|mistake| !mistake.has_last_good);
        self.fatal_mistake().or(mistake.map(|mistake| mistake.cause.as_str()))
    }
}

/// Removes the key that stands at `place` in the file, and says whether there is one.
fn remove_key_at(place: &Range<usize>, table: &mut DeTable) -> bool {
    if let Some(key) = table.keys().find(|key| key.span() == *place).cloned() {
        return table.remove(&key).is_some();
    }
    table.iter_mut().any(|(_, value)| match value.get_mut() {
        DeValue::Table(inner) => remove_key_at(place, inner),
        _ => false,
    })
}

/// Each essential key whose own value is good, and the defaults for the rest.
fn essential_keys(text: &str, parsers: &[TableParser]) -> Config {
    let (file, _errors) = DeTable::parse_recoverable(text);
    let sections = Sections::of(file);
    let file = sections.merge(&sections.of_host(&host::own_name())).table;
    let only = |keys: &[&str]| {
        let mut table = file.clone();
        let is_wanted = |key: &str| keys.contains(&key);
        let entries = std::mem::take(table.get_mut()).into_iter();
        table.get_mut().extend(entries.filter(|(key, _)| is_wanted(key.get_ref())));
        Config::of(table, parsers).ok()
    };
    let good: Vec<&str> = ESSENTIAL_KEYS.into_iter().filter(|key| only(&[key]).is_some()).collect();
    only(&good).unwrap_or_default()
}
