//! A queue's prolog and epilog entries.

use super::cell::Cell;
use crate::scheduler::examine::Findings;
use crate::scheduler::examine::hook::{Call, Hook, Wiring};
use crate::scheduler::gridengine::launcher;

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
    let (user, mut words) = split(entry);
    let is_ambiguous = all.iter().any(|other| split(other).1 != words);
    let wiring = Wiring { files: Vec::new(), is_ambiguous };
    let has_launcher = words.first().is_some_and(|program| launcher::is_at(program.as_ref()));
    if has_launcher {
        hook.can_run(words.remove(0).as_ref(), findings);
    }
    let (call, title) = (hook.examine(&[words], wiring, cell.context, findings), &hook.title);
    if user != "root" {
        findings.error(format!("{title} does not run as root"), "start the entry with root@");
    }
    if !has_launcher {
        findings.error(
            format!(
                "{title} lacks the launcher, so root runs it with variables that the user chose"
            ),
            "put the launcher right after root@, as gpumode setup gridengine says",
        );
    }
    let Some(call) = call else { return };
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
        findings.error(
            format!("{title} names no scheduler, and behind the launcher no variable shows one"),
            "add --scheduler gridengine",
        );
    }
}
