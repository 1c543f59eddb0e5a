//! Whether one of a scheduler's hooks runs gpumode, and runs it rightly.

use std::fs::{File, Metadata, metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::permissions::is_trusted;
use super::{Context, Findings};
use crate::config;

pub struct Hook<'a> {
    /// The hook's name, as the scheduler's administrator knows it.
    pub title: String,
    pub scheduler: &'static str,
    /// The command of gpumode's that the hook should run.
    pub command: &'a str,
    /// The scheduler's own accounts, which may own its scripts.
    pub admins: &'a [u32],
    /// How to wire gpumode in.
    pub remedy: String,
}

/// What keeps a run of gpumode from vouching for a hook's script.
#[derive(Default)]
pub struct Wiring {
    /// The files that choose the script. A run from before their last change may be another's.
    pub files: Vec<PathBuf>,
    /// Another command serves the same hook on this node, and leaves the same stamp.
    pub is_ambiguous: bool,
}

/// Copying or renaming can keep a file's mtime, but not its ctime. A link has times of its own.
fn last_change(path: &Path) -> Option<SystemTime> {
    let times = [path.metadata(), path.symlink_metadata()].into_iter().flatten().map(|file| {
        let ctime = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32);
        file.modified().ok().max(SystemTime::UNIX_EPOCH.checked_add(ctime))
    });
    times.max()?
}

/// A command line that runs gpumode. The line is read even if clap would refuse it.
pub struct Call {
    pub program: PathBuf,
    pub command: Option<String>,
    pub config: Option<String>,
    pub scheduler: Option<String>,
    pub simulate: Option<String>,
    pub is_dry_run: bool,
    /// The arguments after `--`.
    pub passed_on: Vec<String>,
}

impl Call {
    /// `words` start with the program. `commands` are the names of gpumode's commands.
    pub fn read(words: &[String], commands: &[String]) -> Self {
        let mut parts = words.splitn(2, |word| word == "--");
        let own = parts.next().unwrap_or_default();
        let mut options = pico_args::Arguments::from_vec(own.iter().map(Into::into).collect());
        let mut value_of = |option| options.opt_value_from_str(option).ok().flatten();
        Self {
            program: own.first().map(PathBuf::from).unwrap_or_default(),
            config: value_of("--config"),
            scheduler: value_of("--scheduler"),
            simulate: value_of("--simulate"),
            is_dry_run: options.contains("--dry-run"),
            command: own.iter().find(|word| commands.contains(word)).cloned(),
            passed_on: parts.next().unwrap_or_default().to_vec(),
        }
    }

    /// The call, if `words` run the binary itself, or run it through a program such as `env`.
    pub fn find(words: &[String], commands: &[String]) -> Option<Self> {
        let is_binary = |word: &String| {
            let path = Path::new(word).canonicalize().unwrap_or_else(|_| word.into());
            let mut start = [0; 2];
            let _ = File::open(&path).and_then(|mut file| file.read_exact(&mut start));
            path.ends_with("gpumode") && start != *b"#!"
        };
        Some(Self::read(&words[words.iter().position(is_binary)?..], commands))
    }
}

impl Hook<'_> {
    /// What goes wrong without this hook.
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

    /// Examines the commands that the scheduler runs for this hook. Returns gpumode's call, if one
    /// of them is the binary itself.
    pub fn examine(
        &self,
        commands: &[Vec<String>],
        wiring: Wiring,
        context: &Context,
        findings: &Findings,
    ) -> Option<Call> {
        let programs: Vec<&Path> =
            commands.iter().filter_map(|words| words.first()).map(Path::new).collect();
        let broken = programs.iter().filter(|program| !self.can_run(program, findings)).count();
        let call = commands.iter().find_map(|words| Call::find(words, context.commands));
        match &call {
            Some(call) if self.is_sound(call, context, findings) && broken == 0 => {
                findings.ok(format!("{} runs {}", self.title, call.program.display()));
            }
            None if programs.is_empty() => self.report_missing("names no file", findings),
            None if broken == 0 => self.report_run(&commands.concat(), wiring, context, findings),
            _ => {}
        }
        call
    }

    /// Nobody can tell what a script does by reading it, so only a run of gpumode counts.
    fn report_run(&self, words: &[String], wiring: Wiring, context: &Context, findings: &Findings) {
        let (title, command) = (&self.title, self.command);
        if command == "task-prolog" {
            return findings.note(format!(
                "{title} is a script that runs as the user, so doctor cannot see whether it runs \
                 gpumode; to try it, see that a GPU job with --comment=gpu_mode=typo is stopped"
            ));
        }
        if context.cards.are_absent {
            return findings.note(format!(
                "{title} is a script, and only a node with GPUs can show whether it runs gpumode"
            ));
        }
        let remedy = &self.remedy;
        let try_it = format!(
            "run a job with a GPU on this node, then doctor again; if this stays, {remedy}"
        );
        let Some(ran) = (context.last_run)(command) else {
            let problem = format!(
                "{title} is a script, and gpumode's {command} has not been seen to run on this node"
            );
            return findings.warning(problem, try_it);
        };
        let time = humantime::format_rfc3339_seconds(ran);
        let seen = format!("{title} is a script, and gpumode's {command} last ran at {time}");
        let is_newer = |path: &Path| last_change(path) > Some(ran);
        // Behind a program such as `env`, the script is a later word. A log that it writes is not.
        let is_program = |file: Metadata| file.is_file() && file.mode() & 0o111 != 0;
        if words.iter().any(|arg| metadata(arg).is_ok_and(is_program) && is_newer(arg.as_ref())) {
            findings.warning(format!("{seen}, before that script was changed"), try_it);
        } else if let Some(file) = wiring.files.iter().find(|file| is_newer(file)) {
            findings.warning(format!("{seen}, before {} was changed", file.display()), try_it);
        } else if wiring.is_ambiguous {
            findings.note(format!("{seen}, but gpumode cannot tell through which queue's script"));
        } else {
            findings.ok(seen);
        }
    }

    fn is_sound(&self, call: &Call, context: &Context, findings: &Findings) -> bool {
        let (title, ours, scheduler) = (&self.title, self.scheduler, call.scheduler.as_ref());
        check_same_installation(title, &call.program, call.config.as_deref(), context, findings);
        if let Some(found) = call.command.as_ref().filter(|found| *found != self.command) {
            let why = format!("runs gpumode {found}, but not gpumode {}", self.command);
            self.report_missing(&why, findings);
        } else if let Some(other) = scheduler.filter(|name| !name.eq_ignore_ascii_case(ours)) {
            findings.error(format!("{title} has --scheduler {other}"), format!("make it {ours}"));
        } else if call.is_dry_run || call.simulate.is_some() {
            let option = if call.is_dry_run { "--dry-run" } else { "--simulate" };
            findings.warning(format!("{title} has {option}, so {}", self.loss()), "remove it");
        } else {
            return !call.program.is_absolute() || self.can_run(&call.program, findings);
        }
        false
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

/// Warns if a hook uses another binary or configuration than the one that doctor examines.
pub fn check_same_installation(
    title: &str,
    program: &Path,
    config: Option<&str>,
    context: &Context,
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
    if real(&theirs) != real(context.config_path) {
        let theirs = theirs.display();
        findings.warning(
            format!("{title} reads {theirs}, which is not the configuration being examined"),
            format!("give every hook the same --config, and run gpumode --config {theirs} doctor"),
        );
    }
}
