//! The syntax that slurm.conf and gres.conf share.

use std::io;
use std::path::{Path, PathBuf};

use crate::os::hostlist::BadList;
use crate::os::{files, text};

/// No node has so many GPUs. The limit keeps a wild count from using up memory.
pub const MOST_GPUS: usize = 4096;
const LARGEST_FILE: u64 = 64 * 1024 * 1024;
const DEEPEST_INCLUDE: u32 = 16;

#[derive(Debug, thiserror::Error)]
pub enum ConfError {
    #[error("cannot read {}: {source}", .path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{} line {line}: {mistake}", .path.display())]
    Invalid { path: PathBuf, line: usize, mistake: Mistake },
}

#[derive(Debug, thiserror::Error)]
pub enum Mistake {
    #[error("{} is not of the form Key=value", text::quoted(.0))]
    NotAPair(String),
    #[error("{} is not a count", text::quoted(.0))]
    NotACount(String),
    #[error("it gives the node more than {MOST_GPUS} GPUs")]
    TooManyGpus,
    #[error(transparent)]
    List(#[from] BadList),
    #[error("Include is nested more than {DEEPEST_INCLUDE} deep")]
    TooDeep,
}

/// The `Key=value` pairs of one line.
pub struct Line<'a>(pub Vec<(&'a str, &'a str)>);

impl<'a> Line<'a> {
    pub fn parse(mut text: &'a str) -> Result<Self, Mistake> {
        let mut pairs = Vec::new();
        while !text.is_empty() {
            let (key, rest) = text
                .split_once('=')
                .filter(|(key, _)| !key.trim().contains(char::is_whitespace))
                .ok_or_else(|| Mistake::NotAPair(text.to_owned()))?;
            let rest = rest.trim_start();
            let in_quotes = rest.strip_prefix('"').and_then(|rest| rest.split_once('"'));
            let (value, rest) =
                in_quotes.or_else(|| rest.split_once(char::is_whitespace)).unwrap_or((rest, ""));
            pairs.push((key.trim(), value));
            text = rest.trim_start();
        }
        Ok(Self(pairs))
    }

    /// The case of a key does not matter. If a key is repeated, the last value counts.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.0.iter().rfind(|(other, _)| other.eq_ignore_ascii_case(key)).map(|(_, value)| *value)
    }
}

pub struct Reader<'a> {
    /// Every relative `Include` starts from the folder of slurm.conf.
    pub folder: &'a Path,
    /// The cluster's name replaces `%c` in an `Include`.
    pub cluster: String,
}

impl Reader<'_> {
    /// Visits in order the lines that `is_wanted` picks in a file and its includes. Lists the files.
    pub fn read(
        &self,
        path: &Path,
        is_wanted: &dyn Fn(&str) -> bool,
        mut visit: impl FnMut(&Line) -> Result<(), Mistake>,
    ) -> Result<Vec<PathBuf>, ConfError> {
        self.read_nested(path, 0, &mut |text| {
            if is_wanted(text) { visit(&Line::parse(text)?) } else { Ok(()) }
        })
    }

    fn read_nested(
        &self,
        path: &Path,
        depth: u32,
        visit: &mut dyn FnMut(&str) -> Result<(), Mistake>,
    ) -> Result<Vec<PathBuf>, ConfError> {
        let mut paths = vec![path.to_owned()];
        let file = files::read_text(path, LARGEST_FILE)
            .map_err(|source| ConfError::Unreadable { path: path.to_owned(), source })?;
        for (line, text) in logical_lines(&file) {
            let invalid = |mistake| ConfError::Invalid { path: path.to_owned(), line, mistake };
            match text.trim().split_once(char::is_whitespace) {
                Some((word, name)) if word.eq_ignore_ascii_case("include") => {
                    if depth == DEEPEST_INCLUDE {
                        return Err(invalid(Mistake::TooDeep));
                    }
                    // Slurm expands no patterns, and under GLOB_SILENCE skips an Include that has
                    // one.
                    if !name.contains('*') {
                        let name = name.trim().replace("%c", &self.cluster.to_lowercase());
                        let included = self.folder.join(name);
                        paths.extend(self.read_nested(&included, depth + 1, visit)?);
                    }
                }
                _ => visit(text.trim()).map_err(invalid)?,
            }
        }
        Ok(paths)
    }
}

pub fn starts_with_key(text: &str, key: &str) -> bool {
    text.split('=').next().is_some_and(|first| first.trim().eq_ignore_ascii_case(key))
}

/// Drops comments and joins lines that end in a backslash. A joined line keeps its first number.
pub fn logical_lines(file: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut continued = false;
    for (number, physical) in (1..).zip(file.lines()) {
        let (text, continues) = unescape(physical);
        match lines.last_mut() {
            Some((_, last)) if continued => last.push_str(&text),
            _ => lines.push((number, text)),
        }
        continued = continues;
    }
    lines
}

/// Returns a line without its comment, and whether the next line continues the text.
fn unescape(physical: &str) -> (String, bool) {
    let mut text = String::new();
    let mut characters = physical.chars();
    while let Some(character) = characters.next() {
        match character {
            '#' => break,
            '\\' => {
                let rest = characters.as_str();
                if rest.trim().is_empty()
                    || (!rest.starts_with('#') && rest.trim_start().starts_with('#'))
                {
                    return (text, true);
                }
                text.extend(characters.next());
            }
            _ => text.push(character),
        }
    }
    (text, false)
}
