//! Names that are safe in a scheduler's files, commands and protocols.

use std::fmt;
use std::str::FromStr;

use crate::gpu::GpuFacts;
use crate::text;

const LONGEST_NODE_NAME: usize = 253;
const LONGEST_WORD: usize = 96;
const BRANDS: [&str; 3] = ["nvidia_", "tesla_", "geforce_"];

#[derive(Debug, thiserror::Error)]
#[error(
    "{} is not the name of one node; use up to {LONGEST_NODE_NAME} letters, digits and ._-",
    text::quoted(.0)
)]
pub struct BadNodeName(String);

/// One node's name: never a list, a range or an option.
#[derive(Clone)]
pub struct NodeName(String);

impl NodeName {
    pub fn of_this_host() -> Result<Self, BadNodeName> {
        nix::unistd::gethostname().unwrap_or_default().to_string_lossy().parse()
    }

    pub fn without_domain(mut self) -> Self {
        self.0.truncate(self.0.find('.').unwrap_or(self.0.len()));
        self
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for NodeName {
    type Err = BadNodeName;

    fn from_str(name: &str) -> Result<Self, BadNodeName> {
        let is_valid = name.len() <= LONGEST_NODE_NAME
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
            // To Slurm and Grid Engine these mean every node.
            && !["all", "default", "global"].contains(&name.to_ascii_lowercase().as_str());
        if is_valid { Ok(Self(name.to_owned())) } else { Err(BadNodeName(name.to_owned())) }
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// The driver's text as one harmless word, in the spelling that slurmd gives a card's name.
pub fn word(text: &str) -> String {
    let tame = |c: char| if is_word_character(c) { c } else { '_' };
    text.trim().to_ascii_lowercase().chars().map(tame).take(LONGEST_WORD).collect()
}

pub fn is_word_character(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit() || "._+-".contains(c)
}

/// What people call a card: its name without the brand, the socket and the memory. It stays a part
/// of the whole name, which is what slurmd asks of a gres type when it detects GPUs.
pub fn model(gpu: &GpuFacts) -> String {
    let name = word(gpu.name.as_deref().unwrap_or_default());
    let unbranded = BRANDS.iter().fold(&*name, |name, brand| name.trim_start_matches(brand));
    let mut parts = unbranded.split_inclusive(['_', '-']);
    let first = parts.next();
    let model: String =
        first.into_iter().chain(parts.take_while(|part| !is_detail(part))).collect();
    match model.trim_matches(['_', '-']) {
        "" => "unknown".to_owned(),
        model => model.to_owned(),
    }
}

fn is_detail(part: &str) -> bool {
    let part = part.trim_end_matches(['_', '-']);
    ["sxm", "pcie", "hbm", "generation"].iter().any(|start| part.starts_with(start))
        || part.strip_suffix("gb").is_some_and(is_number)
}

pub fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
