//! File name patterns, as glob(3) reads them: `*`, `?` and `[a-z]`.

use std::fs;
use std::path::{Path, PathBuf};

const MOST_MATCHES: usize = 4096;

pub fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// The paths that exist and match, by name.
pub fn expand(pattern: &Path) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::new()];
    for component in pattern {
        let part = component.to_string_lossy();
        let step = |folder: &PathBuf| match is_pattern(&part) {
            true => matches_in(folder, &part),
            false => vec![folder.join(component)],
        };
        paths = paths.iter().flat_map(step).take(MOST_MATCHES).collect();
    }
    paths.retain(|path| path.symlink_metadata().is_ok());
    paths.sort();
    paths
}

fn matches_in(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern: Vec<char> = pattern.chars().collect();
    let is_match = |entry: &fs::DirEntry| {
        let name: Vec<char> = entry.file_name().to_string_lossy().chars().collect();
        (name.first() != Some(&'.') || pattern.first() == Some(&'.')) && matches(&pattern, &name)
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(is_match).map(|entry| entry.path()).collect()
}

fn matches(pattern: &[char], name: &[char]) -> bool {
    match (pattern, name) {
        ([], _) => name.is_empty(),
        (['*', rest @ ..], _) => (0..=name.len()).any(|skipped| matches(rest, &name[skipped..])),
        (_, []) => false,
        (['[', inner @ ..], [first, others @ ..]) if inner.contains(&']') => {
            let mut halves = inner.splitn(2, |c| *c == ']');
            let (set, rest) = (halves.next(), halves.next());
            is_in(set.unwrap_or_default(), *first) && matches(rest.unwrap_or_default(), others)
        }
        ([wanted, rest @ ..], [first, others @ ..]) => {
            (*wanted == '?' || wanted == first) && matches(rest, others)
        }
    }
}

fn is_in(set: &[char], character: char) -> bool {
    let has = |set: &[char]| {
        set.iter().any(|c| *c == character && *c != '-')
            || set.windows(3).any(|span| span[1] == '-' && (span[0]..=span[2]).contains(&character))
    };
    match set {
        ['!' | '^', others @ ..] => !has(others),
        _ => has(set),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn stars_marks_and_sets_match_as_in_a_shell() {
        let chars = |text: &str| text.chars().collect::<Vec<_>>();
        for (pattern, expected) in [
            ("*", true),
            ("[0-9][0-9]-*.sh", true),
            ("??-gpu.sh", true),
            ("[!a-z]*", true),
            ("*.conf", false),
            ("[6-9]*", false),
            ("[50", false),
        ] {
            assert_eq!(super::matches(&chars(pattern), &chars("50-gpu.sh")), expected, "{pattern}");
        }
    }
}
