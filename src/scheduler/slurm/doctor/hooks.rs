//! Checks `Prolog`, `Epilog` and `TaskProlog`.

use std::path::PathBuf;

use super::slurmd::Slurmd;
use crate::scheduler::examine::hook::{Hook, Wiring};
use crate::scheduler::examine::{Context, Findings, expand_pattern};
use crate::scheduler::slurm::inspect::SlurmConf;
use crate::scheduler::slurm::release::Release;

const HOOKS: [(&str, &str); 3] =
    [("Prolog", "prolog"), ("Epilog", "epilog"), ("TaskProlog", "task-prolog")];
const WILDCARDS: [char; 3] = ['*', '?', '['];
const FIRST_WITH_SEVERAL_LINES: Release = Release(24, 5);
const FLAGS_THAT_IMPLY_ALLOC: [&str; 5] =
    ["alloc", "contain", "x11", "runinjob", "forcerequeueonfail"];

pub fn examine(context: &Context, conf: &SlurmConf, slurmd: &Slurmd, findings: &Findings) {
    let binary = std::env::current_exe().unwrap_or_else(|_| "/usr/bin/gpumode".into());
    for (key, command) in HOOKS {
        let mut values = conf.all(key);
        let (binary, path) = (binary.display(), conf.path.display());
        let remedy = match values.is_empty() {
            true => format!("add {key}={binary} to {path}, and run scontrol reconfigure"),
            false => format!("have it run {binary} {command}; gpumode setup slurm has examples"),
        };
        let (title, admins) = (key.to_owned(), &slurmd.admins);
        let hook = Hook { title, scheduler: "slurm", command, admins, remedy };
        if values.is_empty() {
            hook.report_missing("is not set", findings);
            continue;
        }
        let takes_one = key == "TaskProlog"
            || slurmd.release.is_some_and(|release| release < FIRST_WITH_SEVERAL_LINES);
        if takes_one && values.len() > 1 {
            findings.warning(
                format!("{key} is set {} times, and Slurm runs only the last", values.len()),
                "keep one line, for a script that runs the others",
            );
            values.drain(..values.len() - 1);
        }
        let scripts = values.iter().flat_map(|value| scripts(key, value, conf, findings));
        let commands: Vec<_> = scripts.map(|path| vec![path.display().to_string()]).collect();
        // A script that has left a pattern's folder may have been the one that ran gpumode.
        let patterns = values.iter().filter(|value| value.contains(WILDCARDS));
        let folders = patterns.filter_map(|value| Some(conf.folder().join(value).parent()?.into()));
        let files = folders.chain(conf.files.clone()).collect();
        let wiring = Wiring { files, is_ambiguous: false };
        let runs_gpumode = hook.examine(&commands, wiring, context, findings).is_some();
        if runs_gpumode && key == "Epilog" && commands.len() > 1 {
            findings.warning(
                "Epilog runs gpumode among other scripts, and Slurm skips the rest when one fails",
                "name epilog.sh instead, which runs them all, as gpumode setup slurm says",
            );
        }
    }
    for key in ["PrologEpilogTimeout", "PrologTimeout", "EpilogTimeout"] {
        if let Some(seconds) = conf.get(key).and_then(|value| value.parse().ok()) {
            context.check_time_limit(key, seconds, findings);
        }
    }
    let flags = conf.get("PrologFlags").unwrap_or_default().to_lowercase();
    if !FLAGS_THAT_IMPLY_ALLOC.iter().any(|flag| flags.contains(flag)) {
        findings.note("without PrologFlags=Alloc, a node is prepared by a job's first step there");
    }
}

/// The files that one value names, in the order in which Slurm runs them.
fn scripts(key: &str, value: &str, conf: &SlurmConf, findings: &Findings) -> Vec<PathBuf> {
    let path = conf.folder().join(value);
    if value.contains(' ') && !path.exists() {
        findings.error(
            format!("{key} has arguments, which Slurm takes for part of the file's name"),
            "name the binary alone, or a script that gives the arguments",
        );
        return Vec::new();
    }
    // Slurm takes no pattern for a task prolog.
    if key == "TaskProlog" || !value.contains(WILDCARDS) {
        return vec![path];
    }
    expand_pattern(&path).into_iter().rev().collect()
}
