//! Whether one of a scheduler's hooks runs gpumode, and runs it rightly.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clap::Subcommand;

use super::permissions::is_trusted;
use super::script::{Call, Search};
use super::{Findings, Patient};
use crate::cli::Command;
use crate::config;
use crate::scheduler::Kind;

pub struct Hook<'a> {
    /// As its scheduler's administrator knows it.
    pub title: String,
    pub scheduler: Kind,
    /// The command of gpumode's that it should run.
    pub command: &'static str,
    /// The scheduler's own accounts, which may own its scripts.
    pub admins: &'a [u32],
    /// How to wire gpumode in.
    pub remedy: String,
}

impl Call {
    pub fn option(&self, name: &str) -> Option<&str> {
        let place = self.arguments.iter().position(|word| word.split('=').next() == Some(name))?;
        let next = self.arguments.get(place + 1).map(String::as_str);
        self.arguments[place].split_once('=').map(|(_, value)| value).or(next)
    }

    pub fn command(&self) -> Option<&str> {
        self.arguments.iter().map(String::as_str).find(|word| Command::has_subcommand(word))
    }
}

impl Hook<'_> {
    /// What goes wrong without it.
    fn loss(&self) -> &'static str {
        match self.command {
            "prolog" => "no job gets the mode that it asks for",
            "epilog" => "GPUs are not put back",
            _ => "a job whose request was refused runs anyway, and its owner is not told",
        }
    }

    pub fn report_missing(&self, why: &str, findings: &Findings) {
        findings.error(format!("{} {why}, so {}", self.title, self.loss()), &self.remedy);
    }

    /// Examines the commands that the scheduler runs for this hook, and returns gpumode's call.
    pub fn examine(
        &self,
        commands: &[Vec<String>],
        patient: &Patient,
        findings: &Findings,
    ) -> Option<Call> {
        let mut search = Search::default();
        for words in commands {
            search.command(words);
        }
        // Only Slurm tells a bare gpumode which hook it is.
        let is_meant = |call: &Call| {
            call.command().map_or(self.scheduler == Kind::Slurm, |word| word == self.command)
        };
        let programs = commands.iter().filter_map(|words| words.first());
        let broken = programs.filter(|program| !self.can_run(Path::new(program), findings)).count();
        let Some(place) = search.calls.iter().position(is_meant) else {
            match (search.closed.first(), search.calls.first()) {
                (Some(script), _) => findings.warning(
                    format!("{} cannot be examined: {} is closed", self.title, script.display()),
                    "run doctor as root",
                ),
                (_, Some(call)) => {
                    let found = call.command().unwrap_or("with no command");
                    let why = format!("runs gpumode {found}, but not gpumode {}", self.command);
                    self.report_missing(&why, findings);
                }
                _ => self.report_missing("does not run gpumode", findings),
            }
            return None;
        };
        let call = search.calls.swap_remove(place);
        if self.is_sound(&call, patient, findings) && broken == 0 {
            let way = call.through.iter().map(|script| format!(", through {}", script.display()));
            let way: String = way.collect();
            findings.ok(format!("{} runs {}{way}", self.title, call.program.display()));
        }
        Some(call)
    }

    fn is_sound(&self, call: &Call, patient: &Patient, findings: &Findings) -> bool {
        let title = &self.title;
        check_same_installation(title, &call.program, call.option("--config"), patient, findings);
        let mut is_sound = !call.program.is_absolute() || self.can_run(&call.program, findings);
        for script in &call.through {
            is_sound &= is_trusted("a hook", script, self.admins, findings);
        }
        let is_rehearsal = |word: &&String| *word == "--dry-run" || word.starts_with("--simulate");
        if let Some(option) = call.arguments.iter().find(is_rehearsal) {
            findings.warning(format!("{title} has {option}, so {}", self.loss()), "remove it");
            is_sound = false;
        }
        let ours = self.scheduler.name();
        if let Some(other) = call.option("--scheduler").filter(|n| !n.eq_ignore_ascii_case(ours)) {
            findings.error(format!("{title} has --scheduler {other}"), format!("make it {ours}"));
            is_sound = false;
        }
        if call.is_status_dropped && self.command != "epilog" {
            findings.error(
                format!("{title} drops gpumode's exit status, so a refused job runs anyway"),
                "end that line with || exit",
            );
            is_sound = false;
        }
        is_sound
    }

    pub fn can_run(&self, program: &Path, findings: &Findings) -> bool {
        let (title, path) = (&self.title, program.display());
        // A task prolog runs as the user.
        let (needed, who) = if self.command == "task-prolog" { (0o001, "a") } else { (0o100, "u") };
        match program.metadata() {
            Ok(metadata) if metadata.is_file() && metadata.mode() & needed != 0 => {
                return is_trusted("a hook", program, self.admins, findings);
            }
            Ok(_) => findings.error(
                format!("{title} cannot run {path}: it is not executable"),
                format!("chmod {who}+rx {path}"),
            ),
            Err(error) => findings.error(
                format!("{title} cannot run {path}: {error}"),
                "install it on this node, or mend the path",
            ),
        }
        false
    }
}

/// All else that doctor says is of this binary and this configuration.
pub fn check_same_installation(
    title: &str,
    program: &Path,
    config: Option<&str>,
    patient: &Patient,
    findings: &Findings,
) {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    if program.is_file() && std::env::current_exe().is_ok_and(|own| own != real(program)) {
        let program = program.display();
        findings.warning(
            format!("the hooks run {program}, which is not the gpumode being examined"),
            format!("run {program} doctor, or wire this one in with gpumode setup"),
        );
    }
    let theirs = PathBuf::from(config.unwrap_or(config::DEFAULT_PATH));
    let is_variable = config.is_some_and(|path| path.contains('$'));
    if !is_variable && real(&theirs) != real(&patient.site.config_path) {
        let theirs = theirs.display();
        findings.warning(
            format!("{title} reads {theirs}, which is not the configuration being examined"),
            format!("give every hook the same --config, and run gpumode --config {theirs} doctor"),
        );
    }
}
