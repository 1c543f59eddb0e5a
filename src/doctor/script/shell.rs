//! As much of the shell's syntax as it takes to tell a script's commands apart.

use std::collections::HashMap;

/// Commands that speak of a file without running it.
const ONLY_MENTION: [&str; 24] = [
    "[", "[[", "test", "echo", "printf", "logger", "which", "type", "ls", "cat", "rm", "grep",
    "mkdir", "touch", "chmod", "chown", "cp", "mv", "ln", "install", "cd", "stat", "tee", "date",
];
const OPENING: [&str; 5] = ["if", "while", "until", "{", "("];
const CLOSING: [&str; 5] = ["fi", "done", "esac", "}", ")"];
const OTHER_KEYWORDS: [&str; 7] = ["then", "else", "elif", "do", "!", "function", "()"];
const DECLARING: [&str; 3] = ["export", "readonly", "local"];
const LONGEST_WORD: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    /// Or a semicolon.
    Line,
    /// That of one of a `case`.
    Branch,
    And,
    Or,
    Pipe,
    Background,
}

/// A simple command, or only keywords.
pub struct Statement {
    /// Those before it, with `()` for a function's name.
    keywords: Vec<String>,
    pub text: String,
    pub end: End,
    /// The number of blocks that are open after its keywords.
    pub depth: usize,
    pub is_closing: bool,
}

impl Statement {
    pub fn has_keyword(&self, keyword: &str) -> bool {
        self.keywords.iter().any(|other| other == keyword)
    }

    /// As they are written, up to a redirection.
    pub fn words(&self) -> Vec<&str> {
        self.text.split_whitespace().take_while(|word| !word.contains(['<', '>'])).collect()
    }

    pub fn program(&self) -> &str {
        self.text.split_whitespace().next().unwrap_or_default()
    }
}

pub fn base_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

pub fn only_mentions(program: &str) -> bool {
    ONLY_MENTION.contains(&base_name(program))
}

pub fn statements(script: &str) -> Vec<Statement> {
    let script = script.replace("\\\n", " ");
    // `#!/bin/sh -e` does what `set -e` does.
    let options = script.lines().next().and_then(|line| line.strip_prefix("#!")?.split_once(" -"));
    let set = options.map(|(_, options)| format!("set -{options}"));
    let mut found: Vec<Statement> = Vec::new();
    for (text, end) in set.as_deref().into_iter().chain(script.lines()).flat_map(split) {
        match found.last_mut() {
            Some(last) if text.trim().is_empty() && end == End::Branch => last.end = end,
            _ if text.trim().is_empty() => {}
            last => {
                let depth = last.map_or(0, |last| last.depth);
                found.push(statement(&text, end, depth));
            }
        }
    }
    found
}

fn statement(text: &str, end: End, mut depth: usize) -> Statement {
    let text = text.replacen("()", " () ", 1);
    let mut words = text.split_whitespace().peekable();
    if text.split_whitespace().take(3).any(|word| word == "()") {
        while words.next_if(|word| *word != "()").is_some() {}
    }
    let (mut keywords, mut is_closing) = (Vec::new(), false);
    let is_keyword = |word: &&str| {
        OPENING.contains(word) || CLOSING.contains(word) || OTHER_KEYWORDS.contains(word)
    };
    while let Some(keyword) = words.next_if(is_keyword) {
        is_closing |= CLOSING.contains(&keyword);
        depth += usize::from(OPENING.contains(&keyword));
        depth = depth.saturating_sub(usize::from(CLOSING.contains(&keyword)));
        keywords.push(keyword.to_owned());
    }
    depth += usize::from(matches!(words.peek(), Some(&"for" | &"case")));
    // The pattern of a branch.
    words.next_if(|word| word.ends_with(')') && !word.contains('('));
    Statement { keywords, text: words.collect::<Vec<_>>().join(" "), end, depth, is_closing }
}

/// One line's commands, up to a comment. A quote ends with its line, or an apostrophe in a
/// here-document would hide the rest of the script.
fn split(line: &str) -> Vec<(String, End)> {
    let (mut commands, mut text) = (Vec::new(), String::new());
    let (mut quote, mut substitutions, mut subshells) = (None, 0, 0);
    let mut rest = line.chars().peekable();
    while let Some(c) = rest.next() {
        let end = match c {
            '\\' => {
                text.extend(rest.next());
                continue;
            }
            '"' | '\'' if quote.is_none_or(|open| open == c) => {
                quote = quote.xor(Some(c));
                None
            }
            _ if quote.is_some() => None,
            '#' if text.is_empty() || text.ends_with(char::is_whitespace) => break,
            '(' if text.trim().is_empty() => {
                text += "( ";
                subshells += 1;
                continue;
            }
            '(' => {
                substitutions += 1;
                None
            }
            ')' if substitutions > 0 => {
                substitutions -= 1;
                None
            }
            ')' if subshells > 0 => {
                subshells -= 1;
                commands.push((std::mem::replace(&mut text, ") ".to_owned()), End::Line));
                continue;
            }
            ';' => Some(rest.next_if_eq(&';').map_or(End::Line, |_| End::Branch)),
            '|' => Some(rest.next_if_eq(&'|').map_or(End::Pipe, |_| End::Or)),
            '&' if text.ends_with(['<', '>']) || rest.peek() == Some(&'>') => None,
            '&' => Some(rest.next_if_eq(&'&').map_or(End::Background, |_| End::And)),
            _ => None,
        };
        match end {
            Some(end) => commands.push((std::mem::take(&mut text), end)),
            None => text.push(c),
        }
    }
    commands.push((text, End::Line));
    commands
}

/// A command's words, without redirections, and with its assignments noted.
pub fn expand(
    command: &str,
    arguments: &[String],
    variables: &mut HashMap<String, String>,
) -> Vec<String> {
    let mut words = Vec::new();
    let unquoted = command.replace(['"', '\''], "");
    for word in unquoted.split_whitespace().take_while(|word| !word.contains(['<', '>'])) {
        let word = substitute(word.trim_matches(['(', ')', '`', ',']), variables);
        match word.split_once('=') {
            Some((name, value)) if words.is_empty() => {
                variables.insert(name.to_owned(), value.trim_start_matches("$(").to_owned());
                words.extend(value.strip_prefix("$(").map(str::to_owned));
            }
            _ if words.is_empty() && DECLARING.contains(&word.as_str()) => {}
            _ if word == "$@" && !arguments.is_empty() => words.extend_from_slice(arguments),
            _ => words.extend(word.split_whitespace().map(str::to_owned)),
        }
    }
    words
}

/// Replaces a `$NAME`, `${NAME}` or `${NAME:-default}` at the start of a word or of its value.
fn substitute(word: &str, variables: &HashMap<String, String>) -> String {
    let replaced = word.split_once('$').and_then(|(before, rest)| {
        let (name, after) = match rest.strip_prefix('{') {
            Some(braced) => braced.split_once('}')?,
            None => {
                let end = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
                rest.split_at(end.unwrap_or(rest.len()))
            }
        };
        let (name, default) = name.split_once(":-").map_or((name, None), |(a, b)| (a, Some(b)));
        let value = variables.get(name).map(String::as_str).or(default)?;
        Some(format!("{before}{value}{after}"))
    });
    replaced.filter(|word| word.len() <= LONGEST_WORD).unwrap_or_else(|| word.to_owned())
}
