//! `Prolog`, `Epilog` and `TaskProlog`.

use std::path::PathBuf;

use super::slurmd::{Release, Slurmd};
use crate::doctor::hook::Hook;
use crate::doctor::{Findings, Patient, glob};
use crate::scheduler::Kind;
use crate::scheduler::slurm::inspect::SlurmConf;

const HOOKS: [(&str, &str); 3] =
    [("Prolog", "prolog"), ("Epilog", "epilog"), ("TaskProlog", "task-prolog")];
const FIRST_WITH_SEVERAL_LINES: Release = Release(24, 5);

pub fn examine(patient: &Patient, conf: &SlurmConf, slurmd: &Slurmd, findings: &Findings) {
    let binary = std::env::current_exe().unwrap_or_else(|_| "/usr/bin/gpumode".into());
    for (key, command) in HOOKS {
        let mut values = conf.all(key);
        let (binary, path) = (binary.display(), conf.path.display());
        let remedy = match values.is_empty() {
            true => format!("add {key}={binary} to {path}, and run scontrol reconfigure"),
            false => format!("have it run {binary} {command}; gpumode setup slurm has examples"),
        };
        let (title, admins) = (key.to_owned(), &slurmd.admins);
        let hook = Hook { title, scheduler: Kind::Slurm, command, admins, remedy };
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
        let Some(call) = hook.examine(&commands, patient, findings) else { continue };
        let ours = call.through.first().unwrap_or(&call.program);
        let first =
            commands.iter().flatten().next().filter(|first| ours.as_os_str() != first.as_str());
        if let ("Epilog", Some(first)) = (key, first) {
            findings.warning(
                format!(
                    "Epilog runs {first} before gpumode, and if that fails nothing is restored"
                ),
                "put gpumode first: Slurm runs a pattern's matches in reverse, so zz-gpumode",
            );
        }
    }
    for key in ["PrologEpilogTimeout", "PrologTimeout", "EpilogTimeout"] {
        if let Some(seconds) = conf.get(key).and_then(|value| value.parse().ok()) {
            patient.check_patience(key, seconds, findings);
        }
    }
    let flags = conf.get("PrologFlags").unwrap_or_default().to_lowercase();
    // The others imply Alloc.
    if !["alloc", "contain", "x11", "runinjob", "deferbatch"].iter().any(|f| flags.contains(f)) {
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
    if key == "TaskProlog" || !glob::is_pattern(value) {
        return vec![path];
    }
    glob::expand(&path).into_iter().rev().collect()
}
