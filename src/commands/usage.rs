//! `gpumode usage`

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::{FAILURE, USAGE, job_filter};
use crate::gpu::CardId;
use crate::job::JobId;
use crate::node::context::RunContext;
use crate::node::event::Departure;
use crate::node::history::{self, Action, Entry, Filter};
use crate::node::outcome::Strictness;
use crate::node::report::Report;
use crate::node::spool::{Holder, Record};
use crate::node::usage::{GpuUsage, JobUsage, Reason, Usage};
use crate::os::environment::Environment;
use crate::os::{host, output, parallel, text};
use crate::scheduler;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpumode usage
  gpumode usage --job 42 --json")]
pub struct Args {
    /// A job that runs or ran on this node, or an array of them [default: the job that this command runs in]
    #[arg(long, value_name = "ID")]
    job: Option<JobId>,
    /// Print the raw numbers, as one JSON object on a line for each job
    #[arg(long)]
    json: bool,
}

/// The reports by scheduler and job. An array's id can match several jobs.
type Reports = BTreeMap<(String, String), JobUsage>;

pub fn run(args: &Args, context: &RunContext, environment: &Environment) -> u8 {
    let own_ids =
        text::distinct(scheduler::ALL.into_iter().filter_map(|it| (it.enclosing_job)(environment)));
    let ids = args.job.as_ref().map_or_else(|| own_ids.clone(), |id| vec![id.to_string()]);
    let Some(first_id) = ids.first() else {
        output::complain("this command is not running in a job; name one with --job");
        return USAGE;
    };
    let filters = Vec::from_iter(ids.iter().map(|id| match own_ids.contains(id) {
        true => job_filter::of_own_job(id, context, environment),
        false => job_filter::of(id, context, environment),
    }));
    // A job inherits the variables of the job that submitted it, perhaps under another scheduler.
    let mut reports =
        filters.iter().map(|filter| running(filter, context)).find(|found| !found.is_empty());
    if args.job.is_some() {
        let mut all = finished(&filters[0], context);
        all.extend(reports.into_iter().flatten());
        reports = Some(all).filter(|all| !all.is_empty());
    }
    let Some(reports) = reports else {
        output::complain(format!(
            "job {} has no GPU on record on this node",
            text::escaped(first_id)
        ));
        return FAILURE;
    };
    for mut report in reports.into_values() {
        let mut tasks = filters.iter().filter_map(|filter| filter.tasks.get(&*report.scheduler));
        report.array_task = tasks.find_map(|tasks| tasks.get(&report.job)?.clone());
        report.drop_earlier_runs();
        report.gpus.sort_by_key(|gpu| gpu.card.minor);
        output::print(match args.json {
            true => serde_json::to_string(&report).unwrap_or_default(),
            false => report.to_string(),
        });
    }
    0
}

/// Takes no lock and writes nothing, so that any user can ask.
fn running(filter: &Filter, context: &RunContext) -> Reports {
    let is_wanted = |holder: &Holder| {
        let mut own_ids = [&holder.job].into_iter().chain(&holder.leader);
        own_ids.any(|own| filter.admits_job(Some(&holder.scheduler), Some(&own.to_string())))
    };
    let with_holders = |record: Record| {
        let holders = record.live_holders().filter(|holder| is_wanted(holder));
        Vec::from_iter(holders.map(|holder| (record.clone(), holder.clone())))
    };
    let held = Vec::from_iter(context.spool.readable_records().flat_map(with_holders));
    let mut on_mig = context.spool.mig_jobs();
    on_mig.retain(|job| is_wanted(&job.holder));
    if held.is_empty() && on_mig.is_empty() {
        return Reports::new();
    }
    let (events, finished) = context.try_on_node(true, |node| {
        on_mig.iter().for_each(|job| node.report_mig_usage_so_far(job));
        parallel::map(&held, |(record, holder)| node.report_usage_so_far(record, holder));
    });
    let report = Report::new(events, Strictness::default());
    let whole = held.iter().map(|(record, holder)| (record.card(), holder));
    let split = on_mig.iter().flat_map(|job| job.cards().map(|card| (card.clone(), &job.holder)));
    let mut reports = Reports::new();
    for (card, holder) in whole.chain(split) {
        let is_own = |left: &&Departure| left.card.uuid == card.uuid && left.job == holder.job;
        let usage = report.departures().find(is_own).and_then(|left| left.usage.clone());
        // A worker that has finished leaves out only the records of an earlier boot.
        let Some(usage) = usage.or(finished.is_err().then(|| Usage::unknown(Reason::NoAnswer)))
        else {
            continue;
        };
        let gpu = GpuUsage { card, usage };
        let key = (holder.scheduler.clone(), holder.job.to_string());
        let node = holder.node_name.clone().unwrap_or_else(host::own_name);
        add(&mut reports, key, Some(node), true, gpu);
    }
    finished.unwrap_or_else(output::complain);
    reports
}

/// Returns the last run of each job, since a requeued job has had several.
fn finished(filter: &Filter, context: &RunContext) -> Reports {
    let mut reports = Reports::new();
    let mut note = |entry: &Entry| {
        let key = entry.scheduler.clone().zip(entry.job.clone())?;
        if let Some(JobUsage { gpus, .. }) = reports.get_mut(&key) {
            let is_new_run = entry.action == Action::Prolog;
            gpus.retain(|gpu| gpu.usage.is_late() || !is_new_run);
            gpus.retain(|gpu| entry.hold.is_none() || entry.gpu.as_ref() != Some(&gpu.card.uuid));
        }
        // This stands in for the usage until the job's epilog, which may never come.
        let usage = entry.usage.clone().or(entry.hold.as_ref().map(|_| Usage::late()));
        let (uuid, usage) = entry.gpu.clone().zip(usage)?;
        let gpu = GpuUsage { card: CardId { uuid, minor: entry.minor, pci: entry.pci }, usage };
        add(&mut reports, key, entry.node.clone(), false, gpu);
        Some(())
    };
    let file = &context.config.history_file;
    let skipped = history::read(history::in_place_of(file).as_ref().unwrap_or(file), |entry, _| {
        if filter.admits(entry) {
            note(entry);
        }
        ControlFlow::Continue(())
    });
    for (path, error) in skipped.files {
        output::complain(format!("cannot read {}: {error}", path.display()));
    }
    reports.retain(|_, report| !report.gpus.is_empty());
    reports
}

fn add(
    reports: &mut Reports,
    key: (String, String),
    node: Option<String>,
    running: bool,
    gpu: GpuUsage,
) {
    let (scheduler, job) = key.clone();
    let empty = JobUsage { scheduler, job, array_task: None, node, running, gpus: Vec::new() };
    reports.entry(key).or_insert(empty).gpus.push(gpu);
}
