//! Names that the configuration hands to a scheduler, and that must be safe in its syntax.

use serde::Deserialize;

use crate::text;

#[derive(Debug, thiserror::Error)]
#[error("{} is not {expected}", text::quoted(.written))]
pub struct BadName {
    written: String,
    expected: &'static str,
}

fn is_word(word: &str, punctuation: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// One of Grid Engine's, with its `@`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct HostGroup(String);

impl HostGroup {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for HostGroup {
    type Error = BadName;

    fn try_from(written: String) -> Result<Self, BadName> {
        match written.strip_prefix('@') {
            Some(name) if is_word(name, "._-+") => Ok(Self(written)),
            _ => Err(BadName { written, expected: "a host group such as \"@amd\"" }),
        }
    }
}

/// An expression over Slurm's node features.
#[derive(Debug, Deserialize)]
#[serde(try_from = "OneOrMore")]
pub struct Preference(String);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected features, such as \"a100\" or [\"a100\", \"ib\"]")]
enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl Preference {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<OneOrMore> for Preference {
    type Error = BadName;

    fn try_from(written: OneOrMore) -> Result<Self, BadName> {
        let written = match written {
            OneOrMore::One(expression) => expression,
            OneOrMore::More(features) => features.join("&"),
        };
        let features: Vec<&str> = written.split(['&', '|']).map(str::trim).collect();
        // Slurm's releases disagree on which of the two binds tighter.
        let is_mixed = written.contains('&') && written.contains('|');
        if is_mixed || !features.iter().all(|feature| is_word(feature, "._-+:=")) {
            return Err(BadName { written, expected: "features joined by & or by |" });
        }
        Ok(Self(features.join(if written.contains('|') { "|" } else { "&" })))
    }
}
