//! Small helpers for text, above all for keeping users' text harmless in logs and tables.

use std::collections::HashSet;
use std::fmt::Display;
use std::hash::Hash;
use std::str::FromStr;

use clap::builder::{OsStringValueParser, TypedValueParser};
use serde::{Deserialize, Deserializer, de};

/// The most bytes of one piece of a user's text that are ever shown, after escaping.
const SHOWN_BYTES: usize = 64;

/// A user's text, with everything unprintable escaped, cut to [`SHOWN_BYTES`].
pub fn escaped(text: &str) -> String {
    escape(text, SHOWN_BYTES, &['\''])
}

/// A user's text, escaped and in double quotes, for use inside a message.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", escaped(text))
}

/// A finished message as one printable line. What is already escaped stays as it is.
pub fn one_line(message: &str, most_bytes: usize) -> String {
    escape(message, most_bytes, &['\'', '"', '\\'])
}

fn escape(text: &str, most_bytes: usize, left_alone: &[char]) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        let fitted = shown.len();
        if left_alone.contains(&character) {
            shown.push(character);
        } else {
            shown.extend(character.escape_debug());
        }
        if shown.len() > most_bytes {
            shown.truncate(fitted);
            shown.push_str("...");
            break;
        }
    }
    shown
}

/// Reads a setting that people write with quotes or without, such as `"shared"` or `3`.
pub fn word_or_number<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
    expected: &str,
) -> Result<T, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Written {
        Word(String),
        Number(i64),
    }
    match Written::deserialize(deserializer) {
        Ok(Written::Word(word)) => word.parse().map_err(de::Error::custom),
        Ok(Written::Number(number)) => number.to_string().parse().map_err(de::Error::custom),
        Err(_) => Err(de::Error::custom(format!("expected {expected}"))),
    }
}

/// Lists choices as a sentence does: `a, b or c`.
pub fn choices(items: &[impl ToString]) -> String {
    let words: Vec<String> = items.iter().map(ToString::to_string).collect();
    match words.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
        _ => words.concat(),
    }
}

/// Whether the text has only ASCII letters, digits and `punctuation`, and is not empty.
pub fn is_word(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// Whether the text passes [`is_word`] and starts with a letter or digit, as no option does.
pub fn is_name(text: &str, punctuation: &str) -> bool {
    is_word(text, punctuation) && text.starts_with(|c: char| c.is_ascii_alphanumeric())
}

/// Drops repeats, and keeps the order of first appearance.
pub fn distinct<T: Clone + Eq + Hash>(names: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    names.into_iter().filter(|name| seen.insert(name.clone())).collect()
}

/// `node9` comes before `node10`.
pub fn in_natural_order(name: &str) -> Vec<(String, Option<u64>)> {
    let parts = name
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
        .map(String::from_utf8_lossy);
    parts
        .map(|part| {
            part.parse()
                .map_or_else(|_| (part.to_string(), None), |number| (String::new(), Some(number)))
        })
        .collect()
}

pub fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// The items of a list, separated by commas or spaces except between square brackets.
pub fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    let items = list.split(move |c: char| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        !in_brackets && (c == ',' || c.is_whitespace())
    });
    items.filter(|item| !item.is_empty())
}

/// The spelling in which words are compared: case, and `-` for `_`, do not matter.
pub fn fold(word: &str) -> String {
    word.to_ascii_lowercase().replace('-', "_")
}

/// Splits except inside quotes, where a string resource may hold anything.
pub fn split_unquoted(text: &str, separator: char) -> Vec<&str> {
    let mut quote = None;
    let is_boundary = |c: char| {
        match quote {
            None if c == '"' || c == '\'' => quote = Some(c),
            Some(open) if open == c => quote = None,
            _ => {}
        }
        quote.is_none() && c == separator
    };
    text.split(is_boundary).collect()
}

/// A parser for arguments that a job's user has written. No bytes in them may cause a usage error.
pub fn any_bytes() -> impl TypedValueParser<Value = String> {
    OsStringValueParser::new().map(|text| text.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_and_direction_characters_are_escaped() {
        assert_eq!(escaped("a\n\u{1b}[2J\u{202e}\"é'"), r#"a\n\u{1b}[2J\u{202e}\"é'"#);
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(escaped(&"x".repeat(64)), "x".repeat(64));
        assert_eq!(escaped(&"€".repeat(99)), "€".repeat(21) + "...");
    }

    #[test]
    fn a_message_is_not_escaped_twice() {
        assert_eq!(one_line(&format!("{}\n", quoted("a\n")), 99), r#""a\n"\n"#);
    }
}
