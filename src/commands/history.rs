//! `gpumode history`

use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;

use anstyle::Style;

use super::FAILURE;
use crate::gpu::{GpuList, GpuRef, GpuUuid};
use crate::node::history::{self, Entry, Filter, Skipped, Time, Totals};
use crate::node::site::Site;
use crate::os::output::{self, Table, or_dash};
use crate::os::text;

const HEADINGS: [&str; 9] =
    ["TIME", "ACTION", "JOB", "USER", "GPU", "BEFORE", "AFTER", "OUTCOME", "NOTES"];
/// The widths are fixed, since measuring the columns would mean holding every row.
const WIDTHS: [usize; 9] = [20, 10, 10, 10, 12, 14, 14, 8, 0];

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpumode history --since 2h
  gpumode history --job 42 --json
  gpumode history --gpu /dev/nvidia3 --since 2026-01-01 --until 2026-02-01
  gpumode history --since 30d --totals")]
pub struct Args {
    /// Only these jobs. An array's id takes in its tasks, except under Slurm
    ///
    /// Slurm gives each task an id of its own, and does not tell a hook which array the task is in.
    /// For array 42, use --job "$(sacct -nXo JobIDRaw -j 42)".
    #[arg(long, value_name = "LIST")]
    job: Option<String>,
    /// Only this user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only these GPUs: NVML indexes as they are now, UUIDs, PCI ids or /dev/nvidiaN
    #[arg(long, value_name = "LIST", visible_alias = "gpus")]
    gpu: Option<GpuList>,
    /// From this time in UTC (2026-01-31, '2026-01-31 14:00'), or this long ago (2h, 7d)
    #[arg(long, value_name = "TIME")]
    since: Option<Time>,
    /// Before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Time>,
    /// Add up each user's GPU time, energy and ECC errors
    #[arg(long, visible_alias = "by-user")]
    totals: bool,
    /// Print one JSON object a line instead of a table
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, site: &Site) -> u8 {
    if let Some(mistake) = site.config.fatal_mistake() {
        output::complain(mistake);
        return FAILURE;
    }
    site.config.mistake.iter().for_each(output::complain);
    let gpus = args.gpu.as_ref().map(|list| without_indexes(&list.0, site)).transpose();
    let Ok(gpus) = gpus.map_err(output::complain) else { return FAILURE };
    let (since, until) = (args.since.as_ref(), args.until.as_ref());
    let of_jobs = args.job.as_deref().map(Filter::of_jobs).unwrap_or_default();
    let filter = Filter { user: args.user.as_deref(), gpus, since, until, ..of_jobs };
    let (skipped, written) = if args.totals {
        (total(site, &filter, args.json), Ok(()))
    } else {
        list(site, &filter, args.json)
    };

    if skipped.lines > 0 {
        let lines = text::counted(skipped.lines as usize, "line");
        output::complain(format!("left out {lines}: torn, or of a newer format"));
    }
    for (path, error) in &skipped.files {
        output::complain(format!("cannot read {}: {error}", path.display()));
    }
    let unwritten = written.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe);
    unwritten.iter().for_each(|error| output::complain(format!("cannot print: {error}")));
    if skipped.files.is_empty() && unwritten.is_none() { 0 } else { FAILURE }
}

fn without_indexes(names: &[GpuRef], site: &Site) -> Result<Vec<GpuRef>, String> {
    let (indexes, mut names): (Vec<_>, Vec<_>) =
        names.iter().cloned().partition(|name| matches!(name, GpuRef::Index(_)));
    if !indexes.is_empty() {
        let (found, finished) = site.with_inventory(|inventory, found| {
            for index in &indexes {
                let uuid = inventory.find(index).map(|gpu| gpu.uuid);
                found.send(uuid.map_err(|error| format!("{error}; name it by its UUID")));
            }
        });
        finished.map_err(|error| error.to_string())?;
        for uuid in found {
            names.push(GpuRef::Uuid(uuid?));
        }
    }
    Ok(names)
}

fn list(site: &Site, filter: &Filter, json: bool) -> (Skipped, io::Result<()>) {
    let mut out = BufWriter::new(io::stdout().lock());
    let mut written = if json { Ok(()) } else { write_row(&mut out, &HEADINGS) };
    let skipped = history::read(&site.config.history_file, |entry, line| {
        if filter.admits(entry) {
            written = match json {
                true => out.write_all(line).and_then(|()| out.write_all(b"\n")),
                false => write_row(&mut out, &cells(entry)),
            };
        }
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    (skipped, written.and_then(|()| out.flush()))
}

fn write_row(out: &mut impl Write, cells: &[impl AsRef<str>; 9]) -> io::Result<()> {
    let padded =
        cells.iter().zip(WIDTHS).map(|(cell, width)| format!("{:width$}  ", cell.as_ref()));
    writeln!(out, "{}", padded.collect::<String>().trim_end())
}

fn cells(entry: &Entry) -> [String; 9] {
    let job = entry.job.as_deref().map(text::escaped);
    let step = entry.step.map(|step| format!(".{step}")).unwrap_or_default();
    let usage = entry.usage.as_ref().map(ToString::to_string);
    let notes: Vec<String> = usage.into_iter().chain(entry.message.clone()).collect();
    [
        text::escaped(&entry.time),
        text::escaped(&entry.action),
        or_dash(job) + &step,
        or_dash(entry.user.as_deref().map(text::escaped)),
        or_dash(entry.gpu.as_ref().map(GpuUuid::short)),
        or_dash(entry.before.as_ref().map(|settings| settings.label())),
        or_dash(entry.after.as_ref().map(|settings| settings.label())),
        text::escaped(&entry.outcome),
        text::one_line(&notes.join(" | "), 1200),
    ]
}

fn total(site: &Site, filter: &Filter, json: bool) -> Skipped {
    let mut totals = Totals::default();
    let skipped = history::read(&site.config.history_file, |entry, _| {
        if filter.admits(entry) {
            totals.add(entry);
        }
        ControlFlow::Continue(())
    });
    if json {
        let lines = totals.by_user().filter_map(|total| serde_json::to_string(total).ok());
        lines.for_each(output::print);
        return skipped;
    }
    let mut table = Table::new(&[
        "USER",
        "JOBS",
        "GPU HOURS",
        "JOULES",
        "KWH",
        "UNMEASURED",
        "ECC CORRECTED",
        "ECC UNCORRECTED",
    ]);
    for total in totals.by_user() {
        let cells = [
            or_dash(total.user.as_deref().map(text::escaped)),
            total.jobs.to_string(),
            format!("{:.2}", total.gpu_seconds / 3600.0),
            format!("{:.0}", total.energy_joules),
            format!("{:.3}", total.energy_joules / 3.6e6),
            total.unmeasured.to_string(),
            total.ecc_corrected.to_string(),
            total.ecc_uncorrected.to_string(),
        ];
        table.add(Style::new(), &cells);
    }
    table.print();
    skipped
}
