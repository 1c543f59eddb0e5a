//! Finds where a scheduler's hook calls gpumode, also through a site's own scripts.
//!
//! The scripts are read, never run. It follows absolute paths, patterns, `run-parts` and plain
//! variables, and knows nothing of conditions.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::glob;
use crate::files;

const LARGEST_SCRIPT: u64 = 1024 * 1024;
const MOST_SCRIPTS: usize = 256;
const LONGEST_WORD: usize = 4096;
/// Commands that speak of a file without running it.
const ONLY_MENTION: [&str; 12] =
    ["[", "[[", "test", "echo", "printf", "logger", "which", "type", "ls", "cat", "rm", "grep"];
const READ_CODE: [&str; 4] = [".", "source", "sh", "bash"];
const KEYWORDS: [&str; 10] =
    ["if", "then", "else", "elif", "do", "!", "{", "export", "readonly", "local"];

/// One place where gpumode is run.
pub struct Call {
    /// The scripts on the way to it, outermost first.
    pub through: Vec<PathBuf>,
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// It is followed by `|| true`, or the like.
    pub is_status_dropped: bool,
}

#[derive(Default)]
pub struct Search {
    pub calls: Vec<Call>,
    /// Scripts that this user may not read.
    pub closed: Vec<PathBuf>,
    seen: HashSet<PathBuf>,
}

impl Search {
    /// Looks into one command: a program and its arguments.
    pub fn command(&mut self, words: &[String]) {
        self.follow(words, &[], false);
    }

    /// Any word may be the program, since `exec`, `env` or `timeout` may stand before it.
    fn follow(&mut self, words: &[String], through: &[PathBuf], is_status_dropped: bool) {
        let runs_parts = words.iter().any(|word| word.ends_with("run-parts"));
        for (place, word) in words.iter().enumerate() {
            let path = Path::new(word);
            // A file that is only an argument may be a log, or one of the kernel's.
            let is_code = words[..place].last().is_none_or(|before| {
                READ_CODE.contains(&before.rsplit('/').next().unwrap_or(before))
            });
            let paths = match word {
                _ if !path.is_absolute() => vec![path.to_owned()],
                _ if runs_parts && path.is_dir() => glob::expand(&path.join("*")),
                pattern if glob::is_pattern(pattern) => glob::expand(path),
                _ => vec![path.to_owned()],
            };
            for program in paths {
                let arguments = words[place + 1..].to_vec();
                if is_gpumode(&program) {
                    let through = through.to_vec();
                    self.calls.push(Call { through, program, arguments, is_status_dropped });
                } else if program.is_absolute() && (is_code || is_executable(&program)) {
                    self.read(&program, &arguments, through);
                }
            }
        }
    }

    fn read(&mut self, script: &Path, arguments: &[String], through: &[PathBuf]) {
        if self.seen.len() == MOST_SCRIPTS || !script.is_file() || !self.seen.insert(script.into())
        {
            return;
        }
        let text = match files::read_text(script, LARGEST_SCRIPT) {
            Ok(text) => text.replace("\\\n", " "),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return self.closed.push(script.to_owned());
            }
            // A compiled program.
            Err(_) => return,
        };
        let through = [through, &[script.to_owned()]].concat();
        let mut variables = HashMap::new();
        for line in text.lines().map(without_comment) {
            let is_status_dropped = line.contains("|| true") || line.contains("|| :");
            for command in line.split([';', '|', '&']) {
                let words = words(command, arguments, &mut variables);
                let first = words.first().map_or("", String::as_str);
                if !ONLY_MENTION.contains(&first) && !command.contains("command -v") {
                    self.follow(&words, &through, is_status_dropped);
                }
            }
        }
    }
}

fn is_gpumode(path: &Path) -> bool {
    let is_named = |path: &Path| path.file_name().is_some_and(|name| name == "gpumode");
    let target = Some(path).filter(|path| path.is_absolute()).map(Path::canonicalize);
    match target {
        Some(Ok(target)) => {
            // A site's wrapper may have the same name.
            let is_binary = || files::read_text(&target, LARGEST_SCRIPT).is_err();
            std::env::current_exe().is_ok_and(|own| own == target)
                || (is_named(&target) && target.is_file() && is_binary())
        }
        _ => is_named(path),
    }
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.mode() & 0o111 != 0)
}

fn without_comment(line: &str) -> &str {
    let is_comment = |at: &usize| line[..*at].chars().next_back().is_none_or(char::is_whitespace);
    let start = line.match_indices('#').map(|(at, _)| at).find(is_comment);
    &line[..start.unwrap_or(line.len())]
}

/// A command's words, without keywords and redirections, and with its assignments noted.
fn words(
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
            _ if words.is_empty() && KEYWORDS.contains(&word.as_str()) => {}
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
