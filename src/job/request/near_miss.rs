//! Recognises an attempt at a request that the grammar does not accept, and what it meant.

use strsim::osa_distance;

use super::yes_or_no;
use crate::gpu::Mode;
use crate::os::text::{self, fold};
use crate::setting::{Cap, Key};

/// After `gpu`, each of these words is one letter away from a key, but is no misspelling.
const OTHER_WORDS: [&str; 9] =
    ["model", "node", "code", "lower", "tower", "mpi", "maps", "fps", "ops"];
const MODE_WORDS: [&str; 6] =
    ["shared", "default", "normal", "exclusive", "exclusive_process", "prohibited"];
/// A longer word is compared with nothing, which keeps a long text cheap.
const LONGEST_WORD: usize = 32;

pub struct NearMiss<'t> {
    pub key: Key,
    written: &'t str,
    /// The value in the grammar's spelling, if it can be made out.
    value: Option<String>,
}

impl<'t> NearMiss<'t> {
    /// The attempt that `text` starts with, such as `gpu_mode:exclusive` or `--gpu-mps`.
    pub fn find(text: &'t str) -> Option<Self> {
        let (first, after_first) = split_name(text);
        let is_spaced = squash(first) == "gpu" && after_first.starts_with(char::is_whitespace);
        let rest = if is_spaced { split_name(after_first.trim_start()).1 } else { after_first };
        let name = &text[..text.len() - rest.len()];
        let separator = rest.trim_start().chars().next().filter(|c| matches!(c, '=' | ':'));
        let rest = rest.trim_start().trim_start_matches(['=', ':']).trim_start();
        let (word, after_word) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        let whole = text[..text.len() - after_word.len()].trim_end();
        let word = word.trim_matches(|c: char| !c.is_alphanumeric() && c != '%');

        let squashed = squash(name);
        let topic = squashed.strip_prefix("gpu");
        if let Some(topic) = topic
            && let Some(mode) = Mode::ALL.into_iter().find(|mode| mode.to_string() == topic)
        {
            // A node feature's name means nothing outside a constraint.
            let feature = Self { key: Key::Mode, written: name, value: Some(mode.to_string()) };
            return (!is_spaced && separator.is_none()).then_some(feature);
        }
        let (key, distance) = nearest(&squashed)?;
        if distance > 1 || topic.is_some_and(|topic| OTHER_WORDS.contains(&topic)) {
            return None;
        }
        let value = value_for(key, word);
        let is_exact = distance == 0 && !is_spaced;
        let is_attempt = match &value {
            // "gpu power 2" and "gpu mps on" are prose, and `gpu_mod=3` may be anything.
            Some(_) if is_spaced && separator.is_none() => {
                key != Key::Mps && word.parse::<u32>().is_err()
            }
            Some(_) => is_exact || key != Key::Mode || word.parse::<u32>().is_err(),
            None if name.starts_with('-') => !is_spaced,
            None => is_exact && (separator == Some('=') || key == Key::Mps),
        };
        let written = if value.is_some() || separator.is_some() { whole } else { name };
        is_attempt.then_some(Self { key, written, value })
    }

    /// The attempt that is joined to other text, as in `proj=x|gpu_mode=exclusive`.
    pub fn inside(word: &'t str) -> Option<Self> {
        let is_joint = |c: char| !c.is_alphanumeric() && !"_-=%".contains(c);
        let mut parts = word
            .split(is_joint)
            .flat_map(|part| [Some(part), part.split_once('=').map(|it| it.1)])
            .flatten();
        let miss = parts.find_map(|part| Self::find(part).filter(|_| part.contains('=')))?;
        Some(Self { written: word, ..miss })
    }

    pub fn notice(&self) -> String {
        let example = match self.key {
            Key::Mode => "shared",
            Key::Power => "300",
            Key::Mps => "yes",
        };
        let (written, value) = (text::quoted(self.written), self.value.as_deref());
        let (key, value) = (self.key.name(), value.unwrap_or(example));
        format!("{written} was ignored; a request looks like {key}={value}")
    }
}

/// The key that an unknown name is most like.
pub fn nearest_key(name: &str) -> Key {
    nearest(&squash(name)).map_or(Key::Mode, |(key, _)| key)
}

fn nearest(squashed: &str) -> Option<(Key, usize)> {
    let keys = Key::ALL.into_iter().filter(|_| squashed.len() <= LONGEST_WORD);
    keys.flat_map(|key| spellings(key).iter().map(move |name| (key, osa_distance(name, squashed))))
        .min_by_key(|(_, distance)| *distance)
}

/// What people call a key, in lower case and without punctuation.
fn spellings(key: Key) -> &'static [&'static str] {
    match key {
        Key::Mode => &["gpumode", "gpucmode", "gpucomputemode"],
        Key::Power => &["gpupower", "gpupwr", "gpupowercap", "gpupowerlimit", "gpuwatts"],
        Key::Mps => &["gpumps"],
    }
}

fn split_name(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| c == '=' || c == ':' || c.is_whitespace());
    text.split_at(end.unwrap_or(text.len()))
}

fn squash(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}

fn value_for(key: Key, word: &str) -> Option<String> {
    match key {
        _ if word.len() > LONGEST_WORD => None,
        Key::Mode => word.parse().ok().or_else(|| misspelt_mode(word)).map(|mode| mode.to_string()),
        Key::Power => word.parse::<Cap>().ok().map(|_| word.to_owned()),
        Key::Mps => yes_or_no(word).map(|is_on| if is_on { "yes" } else { "no" }.to_owned()),
    }
}

/// Recognises a word such as `exlusive` or `excl`.
fn misspelt_mode(word: &str) -> Option<Mode> {
    let word = fold(word);
    let is_meant = |known: &&str| {
        (word.len() >= 4 && known.starts_with(&word))
            || osa_distance(known, &word) <= known.len() / 4
    };
    MODE_WORDS.into_iter().find(is_meant)?.parse().ok()
}
