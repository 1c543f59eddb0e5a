//! `gpumode history`

mod entries;
mod totals;

use std::io;
use std::path::PathBuf;

use super::{FAILURE, USAGE, fail, job_filter, read_site};
use crate::gpu::{GpuList, GpuRef};
use crate::node::context::RunContext;
use crate::node::history::{self, Filter, Grouping, History, Time, Totals};
use crate::os::environment::Environment;
use crate::os::{output, text};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpumode history --since 2h
  gpumode history --job 42 --json
  gpumode history --gpu /dev/nvidia3 --since 2026-01-01 --until 2026-02-01
  gpumode history --since 30d --totals
  gpumode history --site --since 30d --totals --by account
  gpumode history --file logs/*/history.jsonl* --totals --by account --csv")]
pub struct Args {
    /// Read these files, plain or gzipped, instead of this node's history
    ///
    /// This needs no GPU, configuration or root. An entry that is in several files counts once.
    #[arg(long, value_name = "PATH", num_args = 1..)]
    file: Vec<PathBuf>,
    /// Read every node's entries from site_dir, instead of this node's history
    #[arg(long, conflicts_with = "file")]
    site: bool,
    /// Only these jobs. An array's id takes in its tasks, and 42_3, 42.3 or 42[3] is one task
    ///
    /// Under Slurm, gpumode asks sacct and squeue for an array's tasks. Where neither shows the
    /// array, only the tasks' own ids are found.
    #[arg(long, value_name = "LIST")]
    job: Option<String>,
    /// Only this user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only these GPUs: indexes as they are now, UUIDs, PCI ids or device files
    #[arg(long, value_name = "LIST", visible_alias = "gpus")]
    gpu: Option<GpuList>,
    /// From this time in UTC (2026-01-31, '2026-01-31 14:00'), or this long ago (2h, 7d)
    #[arg(long, value_name = "TIME")]
    since: Option<Time>,
    /// Before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Time>,
    /// Add up jobs, GPU hours, busy and idle hours, energy and ECC errors
    #[arg(long)]
    totals: bool,
    /// What each row of the totals is for [default: user]
    #[arg(long, value_name = "FIELD", requires = "totals", ignore_case = true)]
    by: Option<Grouping>,
    /// Print one JSON object a line instead of a table
    #[arg(long)]
    json: bool,
    /// Print comma-separated values for a spreadsheet instead of a table
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

#[derive(Clone, Copy)]
enum Format {
    Table,
    /// The short table of a site's totals.
    Waste,
    Json,
    Csv,
}

pub fn run(args: &Args, context: &RunContext, environment: &Environment) -> u8 {
    let (has_files, gpus) = (!args.file.is_empty(), args.gpu.as_ref().map(|list| &list.0));
    if !has_files {
        if let Some(mistake) = context.config.fatal_mistake() {
            output::complain(mistake);
            return FAILURE;
        }
        context.config.mistake.iter().for_each(output::complain);
    }
    if args.has_nodes() && gpus.into_iter().flatten().any(|name| matches!(name, GpuRef::Index(_))) {
        output::complain(
            "with --file or --site, name a GPU by its UUID, its PCI id or its device file",
        );
        return USAGE;
    }
    let gpus = gpus.map(|names| without_indexes(names, context)).transpose();
    let Ok(gpus) = gpus.map_err(output::complain) else { return FAILURE };
    let (since, until) = (args.since.as_ref(), args.until.as_ref());
    let of_jobs = args.job.as_deref().map(|list| job_filter::of(list, context, environment));
    let filter =
        Filter { user: args.user.as_deref(), gpus, since, until, ..of_jobs.unwrap_or_default() };
    let tell_of_own_copy = || {
        if args.job.is_none() {
            output::complain("you see only your own jobs");
        }
    };

    if args.site {
        let shown = read_site(context, fail, |reader| {
            (!reader.sees_all()).then(tell_of_own_copy);
            Ok(show(reader.history(&filter)?, reader.first_month(), &filter, args, context))
        });
        return shown.unwrap_or_else(|status| status);
    }
    let file = &context.config.history_file;
    let history = match has_files {
        true => History::of_files(&args.file),
        false => History::of_node(
            history::in_place_of(file).inspect(|_| tell_of_own_copy()).as_ref().unwrap_or(file),
        ),
    };
    show(history, None, &filter, args, context)
}

impl Args {
    fn has_nodes(&self) -> bool {
        self.site || !self.file.is_empty()
    }
}

/// `first_month` is the oldest that there is, if `history` may leave the older ones out.
fn show(
    history: History,
    first_month: Option<String>,
    filter: &Filter,
    args: &Args,
    context: &RunContext,
) -> u8 {
    let format = match (args.json, args.csv) {
        (true, _) => Format::Json,
        (_, true) => Format::Csv,
        _ => Format::Table,
    };
    let (skipped, written) = if args.totals {
        let grouping = args.by.unwrap_or_default();
        let running = || {
            (!args.has_nodes()).then(|| context.spool.running_holds(&context.boot_id().ok()?))?
        };
        let Totals { rows, oldest_time, skipped } =
            history::totals(history, filter, grouping, running);
        let has_older = |since: &&Time| {
            first_month.as_deref().is_some_and(|month| Some(month) < since.as_str().get(..7))
        };
        let since =
            filter.since.filter(|since| !(has_older(since) || args.site && filter.jobs.is_some()));
        since.and_then(|since| gap(since, oldest_time)).into_iter().for_each(output::complain);
        let format =
            if args.site && matches!(format, Format::Table) { Format::Waste } else { format };
        (skipped, totals::print(&rows, grouping, format))
    } else {
        entries::print(history, filter, format, args.has_nodes())
    };

    skipped.sentences().into_iter().for_each(output::complain);
    let unwritten = written.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe);
    unwritten.iter().for_each(|error| output::complain(format!("cannot print: {error}")));
    if skipped.files.is_empty() && unwritten.is_none() { 0 } else { FAILURE }
}

/// Says that the period begins before the history does, if that is so.
fn gap(since: &Time, oldest_time: Option<String>) -> Option<String> {
    let Some(oldest) = oldest_time else { return Some("no entry was found".to_owned()) };
    (since.as_str() < oldest.as_str()).then(|| {
        let oldest = text::escaped(&oldest);
        format!("the period begins before the oldest entry, so no job before {oldest} is counted")
    })
}

fn without_indexes(names: &[GpuRef], context: &RunContext) -> Result<Vec<GpuRef>, String> {
    let (indexes, mut names): (Vec<_>, Vec<_>) =
        names.iter().cloned().partition(|name| matches!(name, GpuRef::Index(_)));
    if !indexes.is_empty() {
        let (found, finished) = context.with_inventory(|inventory, found| {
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
