//! Grid Engine's patterns for hosts, as far as they are read here.

/// No host's name is this long.
const LONGEST_PATTERN: usize = 1024;
/// This advice is for a user whose pattern has other syntax.
pub const ACCEPTED: &str =
    "name hosts, with no other pattern than *, ? and |, or one existing @group";

/// The hosts that a pattern names. `None` if it has more syntax than `*`, `?` and `|`.
pub fn matching(pattern: &str, hosts: &[String]) -> Option<Vec<String>> {
    let is_plain = pattern.len() <= LONGEST_PATTERN
        && pattern.chars().all(|c| c.is_ascii_alphanumeric() || "._-*?|".contains(c));
    let is_named = |host: &&String| {
        let short = host.split('.').next().unwrap_or(host);
        pattern.split('|').any(|one| {
            // A cell that ignores domains knows its hosts by their short names.
            let bare = one.split('.').next().filter(|_| short == *host).unwrap_or(one);
            matches(bare, host) || matches(one, short)
        })
    };
    is_plain.then(|| hosts.iter().filter(is_named).cloned().collect())
}

fn matches(pattern: &str, host: &str) -> bool {
    // To the glob crate, `**` is a pattern for folders.
    let mut characters: Vec<char> = pattern.chars().collect();
    characters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    let options = glob::MatchOptions { case_sensitive: false, ..Default::default() };
    glob::Pattern::new(&String::from_iter(characters))
        .is_ok_and(|it| it.matches_with(host, options))
}
