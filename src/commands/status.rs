//! `gpumode status`

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use super::{FAILURE, verdict};
use crate::gpu::{PciId, device_file};
use crate::node::context::RunContext;
use crate::node::health::Finding;
use crate::node::survey::{Condition, HolderRow, Row, Survey};
use crate::os::output::{self, Table, or_dash};
use crate::os::text;
use crate::setting::State;

/// These fields are a public interface.
#[derive(Serialize)]
struct Json<'a> {
    gpus: &'a [Row],
    findings: &'a [Finding],
    warnings: Vec<String>,
    errors: Vec<String>,
}

pub fn run(json: bool, context: &RunContext) -> u8 {
    let survey = verdict::show(context);
    if json {
        let (warnings, errors) = (survey.warnings(), survey.errors());
        let status = Json { gpus: &survey.gpus, findings: &survey.findings, warnings, errors };
        output::print(serde_json::to_string_pretty(&status).unwrap_or_default());
        survey.errors().iter().for_each(output::complain);
    } else {
        print_table(&survey);
        survey.findings.iter().map(Finding::with_names).for_each(output::complain);
    }
    if survey.errors().is_empty() { 0 } else { FAILURE }
}

fn print_table(survey: &Survey) {
    if survey.gpus.is_empty() {
        if survey.errors().is_empty() {
            output::print("This node has no NVIDIA GPU and no AMD Instinct GPU.");
        }
        return;
    }
    let mut table =
        Table::new(&["GPU", "DEVICE", "UUID", "NAME", "MODE", "BASELINE", "STATE", "JOBS"]);
    for row in &survey.gpus {
        table.add(style(row.state), &cells(row));
    }
    table.print();
}

fn cells(row: &Row) -> [String; 8] {
    let job = |holder: &HolderRow| match (&holder.job, &holder.owner) {
        (Some(job), Some(owner)) => format!("{job} ({})", text::escaped(owner)),
        (Some(job), None) => job.to_string(),
        (None, _) => "another user's".to_owned(),
    };
    let jobs = text::distinct(row.holders.iter().map(job));
    // The power limit is shown only while a job has capped it.
    let watts = row.expected_power_watts.and(row.power_watts);
    [
        or_dash(row.index),
        or_dash(row.minor.map(device_file)),
        or_dash(row.uuid.as_ref().map(|uuid| uuid.short())),
        // A lost GPU has no name, and its PCI id is what dmesg calls it.
        or_dash(row.name.as_deref().map(text::escaped).or(row.pci.map(PciId::as_in_kernel))),
        State::in_watts(row.mode, watts).label(row.holders.iter().any(|holder| holder.mps)),
        or_dash(row.baseline_mode),
        row.state.word(),
        or_dash((!jobs.is_empty()).then(|| jobs.join(", "))),
    ]
}

fn style(condition: Condition) -> Style {
    match condition {
        Condition::Idle | Condition::Mig | Condition::Unsupported => Style::new(),
        Condition::Pinned => AnsiColor::Cyan.on_default(),
        Condition::Held => AnsiColor::Green.on_default(),
        Condition::Drifted | Condition::Unseen => AnsiColor::Yellow.on_default(),
        Condition::Unrestored | Condition::Error | Condition::Sick => AnsiColor::Red.on_default(),
    }
}
