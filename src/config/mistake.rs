//! Says what is wrong with a configuration file, in one line that fits a log.

use std::cmp::Ordering;

use toml::de::DeTable;

use super::{Config, TableParser, sections};
use crate::os::text;

const EXAMPLE_RULE: &str = "policy.user.NAME";

/// Explains mistakes. The known keys come from `Config` and from the schedulers' parsers.
pub struct Explainer<'a>(pub &'a [TableParser]);

impl Explainer<'_> {
    pub fn explain(&self, file: &str, error: &toml::de::Error) -> String {
        let span = error.span().unwrap_or(0..0);
        let before = file.get(..span.start).unwrap_or_default();
        let number = before.matches('\n').count();
        let line = file.lines().nth(number).unwrap_or_default().trim();
        let problem = if is_unquoted_host_list(line) {
            let advice = r#"put the list of hosts in quotes, as in [node."gpu[01-20],login"]"#;
            format!("{}: {advice}", text::one_line(line, 80))
        } else if error.message().starts_with("unknown field `node`") && line.contains(".node.") {
            "a node section cannot have another inside it".to_owned()
        } else if error.message().starts_with("unknown field") {
            self.unknown_key(
                file.get(span).unwrap_or_default().trim_matches(['"', '\'']),
                before,
                error,
            )
        } else {
            self.stray_key(line, before, error).unwrap_or_else(|| {
                format!("{}: {}", text::one_line(line, 80), in_plain_words(error))
            })
        };
        format!("line {}: {problem}", number + 1)
    }

    /// Finds a key that was mistaken for a name. For example, `[slurm.prefer]` takes partition
    /// names, so it reads `on_fault = "continue"` as a partition. `table` is the table at `path` in
    /// `file`.
    pub fn swallowed_key(&self, file: &str, table: &DeTable, path: &str) -> Option<String> {
        // Only a table within a table can hold names that the site chooses.
        let holds_names = path.contains('.') && self.takes_any_name(&format!("[{path}]"));
        table.iter().find_map(|(key, value)| {
            let (name, written) = (key.get_ref(), file.get(key.span())?);
            if let Some(inner) = value.get_ref().as_table() {
                let path = format!("{path}.{written}");
                return self.swallowed_key(file, inner, path.trim_start_matches('.'));
            }
            // A plain word such as `gpus` or `leftovers` is a likely name too. Such a word counts
            // as a key only if the whole entry would be valid above the first table.
            let entry = format!("{written} = {}", file.get(value.span())?);
            let is_top_level =
                || !self.tables().any(|table| table == name) && self.error_in(&entry).is_none();
            if !holds_names || !(name.contains('_') || is_top_level()) {
                return None;
            }
            let number = file.get(..key.span().start)?.matches('\n').count() + 1;
            Some(format!("line {number}: {}", self.misplaced(name)?))
        })
    }

    fn unknown_key(&self, key: &str, before: &str, error: &toml::de::Error) -> String {
        self.misplaced(key).unwrap_or_else(|| {
            let nearest = self.nearest(key, before, error);
            let name = name_of(&nearest);
            let is_here = expected_keys(error).any(|known| known == name);
            let place = self
                .places_of(name)
                .filter(|_| !is_here)
                .map(|places| format!(", which belongs {places}"));
            let (key, place) = (text::quoted(key), place.unwrap_or_default());
            format!("unknown key {key}; the nearest known key is {nearest}{place}")
        })
    }

    /// Explains a key that has strayed into a table of names. For example, `[policy.user]` reads
    /// any key as a user's name, so the parser wrongly blames the key's value.
    fn stray_key(&self, line: &str, before: &str, error: &toml::de::Error) -> Option<String> {
        let key = line.split_once('=')?.0.trim();
        let header = before.lines().rev().map(str::trim).find(|line| line.starts_with('['))?;
        // If the table checks its keys and has accepted this one, the value is at fault.
        let is_accepted = !error.message().contains(&text::quoted(key));
        if (is_accepted && !self.takes_any_name(header)) || header.parse::<toml::Table>().is_err() {
            None
        } else {
            self.misplaced(key)
        }
    }

    /// Whether the site chooses the keys below this header. `[health.levels]` takes only signals.
    fn takes_any_name(&self, header: &str) -> bool {
        let probe = self.error_in(&format!("{header}\nnonsense = 1"));
        probe.is_none_or(|error| !error.message().contains("nonsense"))
    }

    fn misplaced(&self, key: &str) -> Option<String> {
        Some(format!(
            "{} is in the wrong place; it belongs {}",
            text::quoted(key),
            self.places_of(key)?
        ))
    }

    /// Describes every place where a key of this name is allowed.
    fn places_of(&self, name: &str) -> Option<String> {
        let known = self.known_keys().into_iter().filter(|known| name_of(known) == name);
        let mut places: Vec<String> = known
            .map(|known| match known.rsplit_once('.') {
                Some((table, _)) => format!("in [{table}]"),
                None if self.tables().any(|table| table == name) => {
                    format!("in a table of its own, [{name}]")
                }
                None => "above the first table".to_owned(),
            })
            .collect();
        if self.keys_of(EXAMPLE_RULE).iter().any(|known| known == name) {
            places.push(format!("in a rule such as [{EXAMPLE_RULE}]"));
        }
        (!places.is_empty()).then(|| text::choices(&places))
    }

    /// Finds the most similar known key in any table, since users often pick the wrong table. In a
    /// tie, a key of the table that the file opened last wins. A top-level key comes next.
    fn nearest(&self, key: &str, before: &str, error: &toml::de::Error) -> String {
        let mut known = self.known_keys();
        // `known_keys` omits the keys of nested tables, so take those keys from the error.
        for name in expected_keys(error) {
            if !known.iter().any(|known| name_of(known) == name) {
                known.push(name.to_owned());
            }
        }
        let key = key.to_lowercase();
        let rank = |known: &str| {
            let (table, name) = known.rsplit_once('.').unwrap_or(("", known));
            (strsim::jaro_winkler(name, &key), before.rfind(&format!("[{table}")), table.is_empty())
        };
        let best = known
            .into_iter()
            .max_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(Ordering::Equal));
        best.unwrap_or_default()
    }

    pub fn known_keys(&self) -> Vec<String> {
        let mut keys = self.keys_of("");
        keys.push(sections::TABLE.to_owned());
        keys.extend(self.0.iter().map(|parser| parser.name.to_owned()));
        for table in self.tables() {
            keys.extend(self.keys_of(table).into_iter().map(|key| format!("{table}.{key}")));
        }
        keys
    }

    /// Asks the parser for a table's keys, so that no separate list can go out of date.
    fn keys_of(&self, table: &str) -> Vec<String> {
        let probe = format!("{table}.nonsense = 1");
        let error = self.error_in(probe.trim_start_matches('.'));
        error.iter().flat_map(expected_keys).map(str::to_owned).collect()
    }

    fn tables(&self) -> impl Iterator<Item = &str> {
        let own = ["policy", "mps", "remote", sections::TABLE];
        own.into_iter().chain(self.0.iter().map(|parser| parser.name))
    }

    fn error_in(&self, text: &str) -> Option<toml::de::Error> {
        DeTable::parse(text).and_then(|file| Config::of_host(&[""], file, self.0)).err()
    }
}

/// serde names Rust's own types. A template that puts quotes around a number is the usual cause.
fn in_plain_words(error: &toml::de::Error) -> String {
    match error.message().rsplit_once(", expected ") {
        Some((found, "usize" | "u8" | "u16" | "u32" | "u64")) => {
            format!("{found}, expected a whole number without quotes or a sign")
        }
        _ => error.message().to_owned(),
    }
}

fn is_unquoted_host_list(line: &str) -> bool {
    line.starts_with("[node.") && !line.contains(['"', '\'']) && DeTable::parse(line).is_err()
}

fn name_of(key: &str) -> &str {
    key.rsplit('.').next().unwrap_or(key)
}

/// Returns `a` and `b` from the message ``unknown field `x`, expected one of `a`, `b` ``.
fn expected_keys(error: &toml::de::Error) -> impl Iterator<Item = &str> {
    let (_, list) = error.message().rsplit_once("`, expected ").unwrap_or_default();
    list.split('`').skip(1).step_by(2)
}
