//! A queue's prolog and epilog entries.

use super::cell::Cell;
use crate::scheduler::examine::Findings;
use crate::scheduler::examine::hook::{Call, Hook, Wiring};

/// Splits an entry into the user who runs it and the words of its command.
fn split(entry: &str) -> (&str, Vec<String>) {
    let (user, command) =
        entry.split_once('@').filter(|(user, _)| !user.contains('/')).unwrap_or(("", entry));
    (user, command.split_whitespace().map(str::to_owned).collect())
}

pub fn runs_gpumode(entry: &str) -> bool {
    Call::find(&split(entry).1, &[]).is_some()
}

/// `all` has the entry of each queue on the host for this stage.
pub fn examine(
    cell: &Cell,
    queue: &str,
    stage: &str,
    entry: Option<&str>,
    all: &[&str],
    findings: &Findings,
) {
    let title = format!("the {stage} of {queue}");
    let remedy = format!(
        "set it as gpumode setup gridengine says, or keep GPU jobs out with complex_values {}=0",
        cell.settings.gpu_complex
    );
    let admins = &cell.qconf.admins;
    let hook = Hook { title, scheduler: "gridengine", command: stage, admins, remedy };
    let Some(entry) = entry else { return hook.report_missing("is not set", findings) };
    let (user, words) = split(entry);
    let is_ambiguous = all.iter().any(|other| split(other).1 != words);
    let wiring = Wiring { files: Vec::new(), is_ambiguous };
    let (call, title) = (hook.examine(&[words], wiring, cell.context, findings), &hook.title);
    if user != "root" {
        findings.error(format!("{title} does not run as root"), "start the entry with root@");
    }
    let Some(call) = call else {
        if !entry.contains("env -i") {
            findings.warning(
                format!("{title} is a script, which root runs with variables that the user chose"),
                "put a statically linked env -i in front of it",
            );
        }
        return;
    };
    if call.command.is_none() {
        let why = format!("runs gpumode with no command, not gpumode {stage}");
        hook.report_missing(&why, findings);
    }
    if !call.passed_on.is_empty() && call.passed_on != ["$job_id", "$ja_task_id"] {
        findings.error(
            format!("{title} gives gpumode other arguments than it takes"),
            "end the entry with -- $job_id $ja_task_id",
        );
    }
    if call.scheduler.is_none() {
        findings.warning(
            format!("{title} leaves the scheduler to be guessed from the job's own variables"),
            "add --scheduler gridengine",
        );
    }
}
