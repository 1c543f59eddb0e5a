//! A queue's prolog and epilog entries.

use super::cell::{Cell, Object};
use crate::doctor::hook::Hook;
use crate::doctor::script::Search;
use crate::doctor::{Findings, Patient};
use crate::scheduler::Kind;

/// Who runs it, and its words.
fn split(entry: &str) -> (&str, Vec<String>) {
    let (user, command) =
        entry.split_once('@').filter(|(user, _)| !user.contains('/')).unwrap_or(("", entry));
    (user, command.split_whitespace().map(str::to_owned).collect())
}

pub fn runs_gpumode(entry: &str) -> bool {
    let mut search = Search::default();
    search.command(&split(entry).1);
    !search.calls.is_empty()
}

pub fn examine(
    patient: &Patient,
    cell: &Cell,
    queue: &Object,
    stage: &'static str,
    entry: Option<&str>,
    findings: &Findings,
) {
    let queue = queue.get("qname").unwrap_or_default();
    let title = format!("the {stage} of {queue}");
    let remedy = format!(
        "set it as gpumode setup gridengine says, or keep GPU jobs out with complex_values {}=0",
        patient.site.config.gridengine.gpu_complex
    );
    let admins = &cell.qconf.admins;
    let hook = Hook { title, scheduler: Kind::GridEngine, command: stage, admins, remedy };
    let Some(entry) = entry else { return hook.report_missing("is not set", findings) };
    let (user, words) = split(entry);
    let Some(call) = hook.examine(&[words], patient, findings) else { return };
    let title = &hook.title;
    if user != "root" {
        findings.error(format!("{title} does not run as root"), "start the entry with root@");
    }
    let ids: Vec<&String> = call.arguments.iter().skip_while(|word| *word != "--").collect();
    if call.through.is_empty() && ids.len() > 1 && ids[1..] != ["$job_id", "$ja_task_id"] {
        findings.error(
            format!("{title} gives gpumode other arguments than it takes"),
            "end the entry with -- $job_id $ja_task_id",
        );
    }
    if call.option("--scheduler").is_none() {
        findings.warning(
            format!("{title} leaves the scheduler to be guessed from the job's own variables"),
            "add --scheduler gridengine",
        );
    }
    if !call.through.is_empty() && !entry.contains("env -i") {
        findings.warning(
            format!("{title} is a script, which root runs with variables that the user chose"),
            "put a statically linked env -i in front of it",
        );
    }
}
