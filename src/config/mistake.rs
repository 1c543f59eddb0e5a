//! Says what is wrong with a configuration file in one line, as a log needs it.

use std::cmp::Ordering;

use super::{Config, TABLES};
use crate::text;

pub fn explain(file: &str, error: &toml::de::Error) -> String {
    let span = error.span().unwrap_or(0..0);
    let before = file.get(..span.start).unwrap_or_default();
    let number = before.matches('\n').count();
    let problem = if error.message().starts_with("unknown field") {
        let key = file.get(span).unwrap_or_default();
        format!(
            "unknown key {}; the nearest known key is {}",
            text::quoted(key),
            nearest(key, before, error)
        )
    } else {
        let line = file.lines().nth(number).unwrap_or_default().trim();
        format!("{}: {}", text::one_line(line, 80), error.message())
    };
    format!("line {}: {problem}", number + 1)
}

/// Looks in every table, since a good key in the wrong table is a common slip. Of equals, the one
/// in the table that the file opened last wins, and then the one in none.
fn nearest(key: &str, before: &str, error: &toml::de::Error) -> String {
    let mut known = known_keys();
    // The keys of a table that lies deeper.
    for name in expected(error) {
        if !known.iter().any(|known| known.rsplit('.').next() == Some(name)) {
            known.push(name.to_owned());
        }
    }
    let key = key.to_lowercase();
    let merit = |known: &str| {
        let (table, name) = known.rsplit_once('.').unwrap_or(("", known));
        (strsim::jaro_winkler(name, &key), before.rfind(&format!("[{table}")), table.is_empty())
    };
    let best =
        known.into_iter().max_by(|a, b| merit(a).partial_cmp(&merit(b)).unwrap_or(Ordering::Equal));
    best.unwrap_or_default()
}

/// Asks the parser itself, so that no list can fall behind it.
fn known_keys() -> Vec<String> {
    let prefixes = TABLES.map(|table| format!("{table}."));
    let mut keys = Vec::new();
    for prefix in [String::new()].iter().chain(&prefixes) {
        if let Err(error) = toml::from_str::<Config>(&format!("{prefix}nonsense = 1")) {
            keys.extend(expected(&error).map(|key| format!("{prefix}{key}")));
        }
    }
    keys
}

/// From ``unknown field `x`, expected one of `a`, `b` ``.
fn expected(error: &toml::de::Error) -> impl Iterator<Item = &str> {
    let (_, list) = error.message().rsplit_once("`, expected ").unwrap_or_default();
    list.split('`').skip(1).step_by(2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_is_in_the_reference_and_the_template() {
        let (reference, template) = (
            include_str!("../../docs/configuration.md"),
            include_str!("../../packaging/config.toml"),
        );
        let keys = known_keys();
        assert!(keys.iter().any(|key| key == "remote.ssh"));
        for key in
            keys.iter().filter(|key| !TABLES.contains(&key.as_str()) && *key != "policy.queue")
        {
            let name = key.rsplit('.').next().unwrap();
            assert!(
                reference.contains(&format!("`{key}`")) || reference.contains(&format!("[{key}.")),
                "{key}"
            );
            assert!(
                template.contains(&format!("#{name} = ")) || template.contains(&format!("#[{key}")),
                "{key}"
            );
        }
    }
}
