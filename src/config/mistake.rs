//! Says what is wrong with a configuration file in one line, as a log needs it.

use std::cmp::Ordering;

use super::{Config, TABLES};
use crate::text;

const A_RULE: &str = "policy.user.NAME";

pub fn explain(file: &str, error: &toml::de::Error) -> String {
    let span = error.span().unwrap_or(0..0);
    let before = file.get(..span.start).unwrap_or_default();
    let number = before.matches('\n').count();
    let line = file.lines().nth(number).unwrap_or_default().trim();
    let problem = if error.message().starts_with("unknown field") {
        unknown_key(file.get(span).unwrap_or_default().trim_matches(['"', '\'']), before, error)
    } else {
        stray_key(line, before)
            .unwrap_or_else(|| format!("{}: {}", text::one_line(line, 80), error.message()))
    };
    format!("line {}: {problem}", number + 1)
}

fn unknown_key(key: &str, before: &str, error: &toml::de::Error) -> String {
    misplaced(key).unwrap_or_else(|| {
        let nearest = nearest(key, before, error);
        let name = name_of(&nearest);
        let is_here = expected(error).any(|known| known == name);
        let place = home(name).filter(|_| !is_here).map(|home| format!(", which belongs {home}"));
        let (key, place) = (text::quoted(key), place.unwrap_or_default());
        format!("unknown key {key}; the nearest known key is {nearest}{place}")
    })
}

/// A table of the site's own names, such as `[policy.user]`, takes any key for one of those names,
/// and then finds fault with its value.
fn stray_key(line: &str, before: &str) -> Option<String> {
    let key = line.split_once('=')?.0.trim();
    let header = before.lines().rev().map(str::trim).find(|line| line.starts_with('['))?;
    // Only a key with a place in this table can have no fault but its value.
    let probe = toml::from_str::<Config>(&format!("{header}\nnonsense = 1")).err();
    let has_fixed_keys = probe.is_some_and(|error| error.message().starts_with("unknown field"));
    if has_fixed_keys || header.parse::<toml::Table>().is_err() { None } else { misplaced(key) }
}

fn misplaced(key: &str) -> Option<String> {
    Some(format!("{} is in the wrong place; it belongs {}", text::quoted(key), home(key)?))
}

/// Every place where a key of this name may stand, in words.
fn home(name: &str) -> Option<String> {
    let known = known_keys().into_iter().filter(|known| name_of(known) == name);
    let mut places: Vec<String> = known
        .map(|known| match known.rsplit_once('.') {
            Some((table, _)) => format!("in [{table}]"),
            None if TABLES.contains(&name) => format!("in a table of its own, [{name}]"),
            None => "above the first table".to_owned(),
        })
        .collect();
    if keys_of(A_RULE).iter().any(|known| known == name) {
        places.push(format!("in a rule such as [{A_RULE}]"));
    }
    (!places.is_empty()).then(|| text::choices(&places))
}

fn name_of(key: &str) -> &str {
    key.rsplit('.').next().unwrap_or(key)
}

/// Looks in every table, since a good key in the wrong table is a common slip. Of equals, the one
/// in the table that the file opened last wins, and then the one in none.
fn nearest(key: &str, before: &str, error: &toml::de::Error) -> String {
    let mut known = known_keys();
    // The keys of a table that lies deeper.
    for name in expected(error) {
        if !known.iter().any(|known| name_of(known) == name) {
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

fn known_keys() -> Vec<String> {
    let mut keys = keys_of("");
    for table in TABLES {
        keys.extend(keys_of(table).into_iter().map(|key| format!("{table}.{key}")));
    }
    keys
}

/// Asks the parser itself, so that no list can fall behind it.
fn keys_of(table: &str) -> Vec<String> {
    let probe = format!("{table}.nonsense = 1");
    let error = toml::from_str::<Config>(probe.trim_start_matches('.')).err();
    error.iter().flat_map(expected).map(str::to_owned).collect()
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
    fn a_key_below_the_wrong_table_is_told_where_it_belongs() {
        let (top, rule) = ("above the first table", "in [policy] or in a rule such as");
        for (file, start, place) in [
            ("[policy]\non_fault = 'fail'", "line 2: \"on_fault\" is in the wrong place", top),
            ("[policy.queue.a]\n'idle_mode' = 0", "line 2: \"idle_mode\" is in the", top),
            ("[policy]\non_falt = 'fail'", "line 2: unknown key \"on_falt\"", top),
            ("[slurm]\nallow_mps = true", "line 2: \"allow_mps\" is in the", rule),
            ("[policy.user]\nallow_mps = true", "line 2: \"allow_mps\" is in the", rule),
            ("[policy.user.bob]\nqueue.a.allow_mps = true", "line 2: \"queue\"", "in [policy]"),
            ("[user.bob]", "line 1: \"user\"", "in [policy]"),
            ("[slurm.prefer]\nspare_controller = true", "line 2: \"spare_", "in [slurm]"),
            ("[gridengine.slot_limits]\nserver_jsv = true", "line 2: \"server_", "in [gridengine]"),
            ("qstat = '/x'", "line 1: \"qstat\"", "in [gridengine] or in [torque]"),
            ("[slurm.mps]", "line 1: \"mps\"", "in a table of its own, [mps]"),
        ] {
            let said = explain(file, &toml::from_str::<Config>(file).unwrap_err());
            assert!(
                said.starts_with(start) && said.contains(&format!("belongs {place}")),
                "{said}"
            );
        }
        for file in
            ["[policy.user.bob]\nallow_mps = 7", "[policy]\nalow_mps = true", "[x\nuser = 1"]
        {
            let said = explain(file, &toml::from_str::<Config>(file).unwrap_err());
            assert!(!said.contains("belongs"), "{said}");
        }
    }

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
