//! Finds where a scheduler's hook calls gpumode, also through a site's own scripts.
//!
//! The scripts are read, never run. It follows absolute paths, patterns, `run-parts` and plain
//! variables, and takes every branch for one that may run.

mod shell;
mod status;

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clap::Subcommand;

use super::glob;
use crate::cli::Command;
use crate::files;

const LARGEST_SCRIPT: u64 = 1024 * 1024;
const MOST_SCRIPTS: usize = 256;
const READ_CODE: [&str; 4] = [".", "source", "sh", "bash"];
/// Commands that run their first argument that is not an option, a number or a variable.
const LAUNCHERS: [&str; 9] =
    ["exec", "env", "timeout", "nice", "ionice", "nohup", "setsid", "sudo", "command"];

/// One place where gpumode is run.
pub struct Call {
    /// The scripts on the way to it, outermost first.
    pub through: Vec<PathBuf>,
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// A script on the way goes on as if it had not failed.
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
        self.follow(words, &[]);
    }

    /// Any word may be the program, since `exec`, `env` or `timeout` may stand before it.
    fn follow(&mut self, words: &[String], through: &[PathBuf]) {
        let runs_parts = words.iter().any(|word| word.ends_with("run-parts"));
        for (place, word) in words.iter().enumerate() {
            let path = Path::new(word);
            // A file that is only an argument may be a log, or one of the kernel's.
            let is_code = words[..place]
                .last()
                .is_none_or(|before| READ_CODE.contains(&shell::base_name(before)));
            // A folder or a log may have gpumode's name too, and need not exist yet.
            let is_run = words[..place].iter().all(|before| is_preamble(before))
                || words[place + 1..].iter().any(|word| Command::has_subcommand(word));
            let paths = match word {
                _ if !path.is_absolute() => vec![path.to_owned()],
                _ if runs_parts && path.is_dir() => glob::expand(&path.join("*")),
                pattern if glob::is_pattern(pattern) => glob::expand(path),
                _ => vec![path.to_owned()],
            };
            for program in paths {
                let arguments = words[place + 1..].to_vec();
                if is_gpumode(&program) && (is_run || (program.is_absolute() && program.exists())) {
                    let through = through.to_vec();
                    self.calls.push(Call { through, program, arguments, is_status_dropped: false });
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
            Ok(text) => text,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return self.closed.push(script.to_owned());
            }
            // A compiled program.
            Err(_) => return,
        };
        let through = [through, &[script.to_owned()]].concat();
        let is_shell = text.lines().next().is_none_or(|line| {
            !line.starts_with("#!") || line.split_whitespace().any(|word| word.ends_with("sh"))
        });
        let (statements, mut variables) = (shell::statements(&text), HashMap::new());
        for (at, statement) in statements.iter().enumerate() {
            let words = shell::expand(&statement.text, arguments, &mut variables);
            let program = words.iter().find(|word| !is_preamble(word));
            if program.is_some_and(|program| shell::only_mentions(program))
                || statement.text.contains("command -v")
            {
                continue;
            }
            let known = self.calls.len();
            self.follow(&words, &through);
            // Each script on the way must pass the status on.
            if is_shell && self.calls.len() > known && status::is_dropped(&statements, at) {
                self.calls[known..].iter_mut().for_each(|call| call.is_status_dropped = true);
            }
        }
    }
}

/// Whether it may stand before a command's program.
fn is_preamble(word: &str) -> bool {
    LAUNCHERS.contains(&shell::base_name(word))
        || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        || word.contains('=')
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
