//! The configuration that applies while the file has a mistake.

use std::fmt;
use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::sections::Sections;
use super::{Config, ConfigError, Leftovers, OnFault, TableParser};
use crate::job::policy::Policy;

/// The keys that are taken from a file with a mistake. They say where the spool and the driver
/// are, how cards are found and judged, and how a hook ends. So an epilog can still restore, and the
/// health gate stays as the site has set it. None of them is policy.
const ESSENTIAL_KEYS: [&str; 13] = [
    "spool_dir",
    "site_dir",
    "state_dir",
    "health",
    "slurm",
    "features",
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
    /// which say where a copy may be, and returns the configuration that is kept there.
    pub fn stand_in(
        text: &str,
        error: &ConfigError,
        names: &[&str],
        parsers: &[TableParser],
        last_good: impl FnOnce(&mut Self) -> Option<Self>,
    ) -> Self {
        let mut essentials = essential_keys(text, names, parsers);
        let last_good = last_good(&mut essentials);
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
        if matches!(config.leftovers, Leftovers::Auto | Leftovers::Kill) {
            config.leftovers = Leftovers::Warn;
        }
        config
    }

    /// Parses a copy that was good for the release that stored it. Keys that this release no longer
    /// knows are skipped, so that an upgrade does not cost a site its policy.
    pub fn parse_last_good(text: &str, names: &[&str], parsers: &[TableParser]) -> Option<Self> {
        let config = without_mistakes(DeTable::parse(text).ok()?, names, parsers)?;
        Some(Self { text: text.to_owned(), ..config })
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

/// Reads the file without each key that is unknown, or whose value is wrong.
fn without_mistakes(
    mut file: Spanned<DeTable>,
    names: &[&str],
    parsers: &[TableParser],
) -> Option<Config> {
    loop {
        match Config::of_host(names, file.clone(), parsers) {
            Ok(config) => return Some(config),
            Err(error) if remove_key_at(&error.span()?, file.get_mut()) => {}
            Err(_) => return None,
        }
    }
}

/// Removes the innermost key that stands at `place` in the file, or whose value does. Says whether
/// there is one.
fn remove_key_at(place: &Range<usize>, table: &mut DeTable) -> bool {
    let is_within = |value: &mut Spanned<DeValue>| match value.get_mut() {
        DeValue::Table(inner) => remove_key_at(place, inner),
        _ => false,
    };
    if table.iter_mut().map(|(_, value)| value).any(is_within) {
        return true;
    }
    let covers = |span: Range<usize>| span.start <= place.start && place.end <= span.end;
    let found = table.iter().find(|(key, value)| covers(key.span()) || covers(value.span()));
    found.map(|(key, _)| key.clone()).is_some_and(|key| table.remove(&key).is_some())
}

/// Each essential key whose own value is good, and the defaults for the rest.
fn essential_keys(text: &str, names: &[&str], parsers: &[TableParser]) -> Config {
    let (file, _errors) = DeTable::parse_recoverable(text);
    let sections = Sections::of(file);
    let mut file = sections.merge(&sections.of_host(names)).table;
    let entries = std::mem::take(file.get_mut()).into_iter();
    file.get_mut()
        .extend(entries.filter(|(key, _)| ESSENTIAL_KEYS.contains(&key.get_ref().as_ref())));
    let defaults = || Config::of(Spanned::new(0..0, DeTable::new()), parsers).ok();
    without_mistakes(file, names, parsers).or_else(defaults).unwrap_or_default()
}
