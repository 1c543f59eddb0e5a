//! Prints the history's entries.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;

use super::Format;
use crate::gpu::GpuUuid;
use crate::node::history::{Entry, Filter, History, Skipped};
use crate::node::usage::Usage;
use crate::os::csv::{self, Cell};
use crate::os::output::or_dash;
use crate::os::text;

/// The widths are fixed, since measuring the columns would mean holding every row.
const TABLE_COLUMNS: [(&str, usize); 10] = [
    ("TIME", 20),
    ("NODE", 10),
    ("ACTION", 10),
    ("JOB", 10),
    ("USER", 10),
    ("GPU", 12),
    ("BEFORE", 14),
    ("AFTER", 14),
    ("OUTCOME", 8),
    ("NOTES", 0),
];

type CsvColumn = (&'static str, fn(&Entry) -> Cell);

/// The headings and their order are a public interface, so a new column goes at the end.
const CSV_COLUMNS: [CsvColumn; 34] = [
    ("time", |entry| csv::text(Some(&entry.time))),
    ("node", |entry| csv::text(entry.node.as_ref())),
    ("action", |entry| csv::text(Some(entry.action.to_string()))),
    ("scheduler", |entry| csv::text(entry.scheduler.as_ref())),
    ("job", |entry| csv::text(entry.job.as_ref())),
    ("step", |entry| csv::plain(entry.step)),
    ("user", |entry| csv::text(entry.user.as_ref())),
    ("account", |entry| csv::text(entry.account.as_ref())),
    ("queue", |entry| csv::text(entry.queue.as_ref())),
    ("gpu", |entry| csv::plain(entry.gpu.as_ref())),
    ("minor", |entry| csv::plain(entry.minor)),
    ("pci", |entry| csv::plain(entry.pci)),
    ("before", |entry| csv::text(entry.before.as_ref().map(|settings| settings.label()))),
    ("after", |entry| csv::text(entry.after.as_ref().map(|settings| settings.label()))),
    ("outcome", |entry| csv::text(Some(&entry.outcome))),
    ("message", |entry| csv::text(entry.message.as_ref())),
    ("seconds", |entry| figure(entry, |usage| usage.seconds)),
    ("busy_percent", |entry| figure(entry, |usage| usage.busy_percent)),
    ("processes", |entry| figure(entry, |usage| usage.processes)),
    ("peak_memory_bytes", |entry| figure(entry, |usage| usage.peak_memory_bytes)),
    ("memory_bytes", |entry| figure(entry, |usage| usage.memory_bytes)),
    ("lower_bounds", |entry| figure(entry, |usage| Some(usage.lower_bounds))),
    ("energy_joules", |entry| figure(entry, |usage| usage.energy_joules)),
    ("mean_watts", |entry| figure(entry, |usage| usage.mean_watts)),
    ("slowed_seconds", |entry| figure(entry, |usage| usage.slowed_seconds)),
    ("capped_seconds", |entry| figure(entry, |usage| usage.capped_seconds)),
    ("ecc_corrected", |entry| figure(entry, |usage| usage.ecc_corrected)),
    ("ecc_uncorrected", |entry| figure(entry, |usage| usage.ecc_uncorrected)),
    ("xids", |entry| csv::text(entry.usage.as_ref().and_then(xids))),
    ("unknown", |entry| csv::text(entry.usage.as_ref().map(reasons))),
    ("serial", |entry| csv::text(entry.serial.as_ref())),
    ("findings", |entry| csv::text(findings(entry))),
    ("busy_at_most_percent", |entry| figure(entry, |usage| usage.busy_at_most_percent)),
    ("braked_seconds", |entry| figure(entry, |usage| usage.braked_seconds)),
];

/// The table names each entry's node only if `has_nodes`.
pub fn print(
    history: History,
    filter: &Filter,
    format: Format,
    has_nodes: bool,
) -> (Skipped, io::Result<()>) {
    let mut out = BufWriter::new(io::stdout().lock());
    let mut written = match format {
        Format::Table | Format::Waste => {
            writeln!(out, "{}", row(TABLE_COLUMNS.map(|(name, _)| name), has_nodes))
        }
        Format::Csv => writeln!(out, "{}", CSV_COLUMNS.map(|(name, _)| name).join(",")),
        Format::Json => Ok(()),
    };
    let skipped = history.entries(filter, |entry, line| {
        written = match format {
            Format::Table | Format::Waste => writeln!(out, "{}", row(cells(entry), has_nodes)),
            Format::Csv => writeln!(out, "{}", csv::row(CSV_COLUMNS.map(|(_, cell)| cell(entry)))),
            Format::Json => out.write_all(line).and_then(|()| out.write_all(b"\n")),
        };
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    (skipped, written.and_then(|()| out.flush()))
}

fn row(cells: [impl AsRef<str>; 10], has_nodes: bool) -> String {
    let shown =
        cells.iter().zip(TABLE_COLUMNS).filter(|(_, (name, _))| has_nodes || *name != "NODE");
    let padded = shown.map(|(cell, (_, width))| format!("{:width$}  ", cell.as_ref()));
    padded.collect::<String>().trim_end().to_owned()
}

fn cells(entry: &Entry) -> [String; 10] {
    let job = entry.job.as_deref().map(text::escaped);
    let step = entry.step.map(|step| format!(".{step}")).unwrap_or_default();
    let usage = entry.usage.as_ref().map(ToString::to_string);
    let notes: Vec<String> = usage.into_iter().chain(entry.message.clone()).collect();
    [
        text::escaped(&entry.time),
        or_dash(entry.node.as_deref().map(text::escaped)),
        text::escaped(&entry.action.to_string()),
        or_dash(job) + &step,
        or_dash(entry.user.as_deref().map(text::escaped)),
        or_dash(entry.gpu.as_ref().map(GpuUuid::short)),
        or_dash(entry.before.as_ref().map(|settings| settings.label())),
        or_dash(entry.after.as_ref().map(|settings| settings.label())),
        text::escaped(&entry.outcome),
        text::one_line(&notes.join(" | "), 1200),
    ]
}

fn figure<T: Display>(entry: &Entry, field: fn(&Usage) -> Option<T>) -> Cell {
    csv::plain(entry.usage.as_ref().and_then(field))
}

/// An empty cell would mean that the Xids are unknown.
fn xids(usage: &Usage) -> Option<String> {
    let numbers = Vec::from_iter(usage.xids.as_ref()?.iter().map(u32::to_string));
    Some(if numbers.is_empty() { "none".to_owned() } else { numbers.join(" and ") })
}

fn findings(entry: &Entry) -> Option<String> {
    let words =
        Vec::from_iter(entry.findings.iter().map(|it| format!("{} {}", it.signal, it.level)));
    (!words.is_empty()).then(|| words.join(" and "))
}

fn reasons(usage: &Usage) -> String {
    text::distinct(usage.unknown.values().map(ToString::to_string)).join(", ")
}
