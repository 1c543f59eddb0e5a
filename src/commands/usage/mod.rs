//! `gpumode usage`

mod table;

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::{FAILURE, USAGE, fail, job_filter, read_site};
use crate::job::JobId;
use crate::node::context::RunContext;
use crate::node::event::Departure;
use crate::node::history::{self, Filter, History, Time};
use crate::node::outcome::Strictness;
use crate::node::report::Report;
use crate::node::spool::{Holder, Record};
use crate::node::usage::{ArrayUsage, GpuUsage, JobUsage, Reason, Runs, Sighting, Usage};
use crate::os::environment::Environment;
use crate::os::{accounts, host, output, parallel, text};
use crate::scheduler;

#[derive(clap::Args)]
#[command(after_help = "\
With site_dir, these work on any host, and cover all of a job's nodes.

Examples:
  gpumode usage
  gpumode usage --job 42 --json
  gpumode usage --since 7d")]
pub struct Args {
    /// A job, or an array of them [default: the job that this command runs in]
    #[arg(long, value_name = "ID")]
    job: Option<JobId>,
    /// List your jobs since this time in UTC (2026-01-31), or this long ago (2h, 7d)
    #[arg(long, value_name = "TIME", conflicts_with = "job")]
    since: Option<Time>,
    /// List this user's jobs instead, if you may see them
    #[arg(long, value_name = "NAME", requires = "since")]
    user: Option<String>,
    /// Print the raw numbers, as one JSON object on a line for each job
    #[arg(long)]
    json: bool,
}

/// What the history has of some jobs.
#[derive(Default)]
struct Finished {
    /// Each job's runs, the earliest first.
    jobs: Vec<Vec<JobUsage>>,
    is_of_site: bool,
    has_gaps: bool,
    /// The caller has only the copy of their own entries.
    is_own_copy: bool,
}

pub fn run(args: &Args, context: &RunContext, environment: &Environment) -> u8 {
    if let Some(since) = &args.since {
        return list(since, args, context, environment);
    }
    let own_ids =
        text::distinct(scheduler::ALL.into_iter().filter_map(|it| (it.enclosing_job)(environment)));
    let ids = args.job.as_ref().map_or_else(|| own_ids.clone(), |id| vec![id.to_string()]);
    let Some(first_id) = ids.first() else {
        output::complain(
            "this command is not running in a job; name one with --job, or list yours with --since",
        );
        return USAGE;
    };
    let filters = Vec::from_iter(ids.iter().map(|id| match own_ids.contains(id) {
        true => job_filter::of_own_job(id, context, environment),
        false => job_filter::of(id, context, environment),
    }));
    // A job inherits the variables of the job that submitted it, perhaps under another scheduler.
    let live =
        filters.iter().map(|filter| running(filter, context)).find(|found| !found.is_empty());
    let Finished { mut jobs, is_of_site, has_gaps, .. } = match args.job {
        Some(_) => finished(&filters[0], context),
        None => Finished::default(),
    };
    live.into_iter().flatten().for_each(|report| add_running(report, &mut jobs, is_of_site));
    if jobs.is_empty() {
        let place = if is_of_site { "" } else { " on this node" };
        output::complain(format!("job {} has no GPU on record{place}", text::escaped(first_id)));
        return FAILURE;
    }
    for report in jobs.iter_mut().flatten() {
        let mut tasks = filters.iter().filter_map(|filter| filter.tasks.get(&*report.scheduler));
        report.array_task = tasks.find_map(|tasks| tasks.get(&report.job)?.clone());
    }
    if is_of_site && !args.json && jobs.iter().any(|runs| runs[0].job != jobs[0][0].job) {
        let tasks = &Vec::from_iter(jobs.into_iter().filter_map(|mut runs| runs.pop()));
        output::print(ArrayUsage { name: first_id, tasks });
    } else {
        let text =
            |report: &JobUsage| if args.json { report.to_json() } else { report.to_string() };
        jobs.iter().flatten().map(text).for_each(output::print);
    }
    u8::from(has_gaps)
}

fn list(since: &Time, args: &Args, context: &RunContext, environment: &Environment) -> u8 {
    let caller = accounts::caller();
    let filter = Filter {
        user: args.user.as_deref().or(caller.as_deref()),
        since: Some(since),
        ..Filter::default()
    };
    let Finished { jobs, has_gaps, is_own_copy, .. } = read(&filter, context);
    if is_own_copy && jobs.is_empty() && filter.user != caller.as_deref() {
        output::complain("you see only your own jobs");
        return FAILURE;
    }
    let mut runs = jobs.concat();
    runs.sort_by_key(|run| run.started);
    name_array_tasks(&mut runs, context, environment);
    match (args.json, runs.is_empty()) {
        (true, _) => runs.iter().map(JobUsage::to_json).for_each(output::print),
        (false, true) => output::complain(format!(
            "{} has no job with GPUs on record in that time",
            text::escaped(filter.user.unwrap_or("this user"))
        )),
        (false, false) => table::print(&runs),
    }
    u8::from(has_gaps)
}

/// `runs` has the earliest first.
fn name_array_tasks(runs: &mut [JobUsage], context: &RunContext, environment: &Environment) {
    // The ids must fit in one argument of the scheduler's command.
    const MOST_ASKED: usize = 10_000;
    for scheduler in scheduler::ALL {
        let own = runs.iter_mut().rev().filter(|run| run.scheduler == scheduler.name);
        let own = Vec::from_iter(own.take(MOST_ASKED));
        let ids = Vec::from_iter(own.iter().map(|run| run.job.as_str()));
        let tasks = (scheduler.array_tasks)(&ids, &context.config, environment, context.deadline);
        for run in own {
            run.array_task = tasks.ids.get(&run.job).cloned().flatten();
        }
    }
}

/// Puts the figures so far in the place of what the history has of this node's cards.
fn add_running(live: JobUsage, jobs: &mut Vec<Vec<JobUsage>>, is_of_site: bool) {
    let is_same = |runs: &&mut Vec<JobUsage>| {
        (&runs[0].scheduler, &runs[0].job) == (&live.scheduler, &live.job)
    };
    let Some(runs) = jobs.iter_mut().rfind(is_same) else { return jobs.push(vec![live]) };
    let is_here = |gpu: &GpuUsage| live.gpus.iter().any(|it| it.card.uuid == gpu.card.uuid);
    let is_open = |run: &mut JobUsage| {
        !is_of_site || run.gpus.iter().any(|it| is_here(it) && !it.has_reported)
    };
    let Some(mut last) = runs.pop_if(is_open).filter(|_| is_of_site) else {
        return runs.push(live);
    };
    last.gpus.retain(|gpu| !is_here(gpu));
    let gpus = JobUsage::new("", "", [last.gpus, live.gpus].concat()).gpus;
    runs.push(JobUsage { gpus, running: true, ..last });
}

/// Takes no lock and writes nothing, so that any user can ask.
fn running(filter: &Filter, context: &RunContext) -> Vec<JobUsage> {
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
        return Vec::new();
    }
    let (events, finished) = context.try_on_node(true, |node| {
        on_mig.iter().for_each(|job| node.report_mig_usage_so_far(job));
        parallel::map(&held, |(record, holder)| node.report_usage_so_far(record, holder));
    });
    let report = Report::new(events, Strictness::default());
    let whole = held.iter().map(|(record, holder)| (record.card(), holder));
    let split = on_mig.iter().flat_map(|job| job.cards().map(|card| (card.clone(), &job.holder)));
    let mut jobs: BTreeMap<_, Vec<GpuUsage>> = BTreeMap::new();
    for (card, holder) in whole.chain(split) {
        let is_own = |left: &&Departure| left.card.uuid == card.uuid && left.job == holder.job;
        let usage = report.departures().find(is_own).and_then(|left| left.usage.clone());
        // A worker that has finished leaves out only the records of an earlier boot.
        let Some(usage) = usage.or(finished.is_err().then(|| Usage::unknown(Reason::NoAnswer)))
        else {
            continue;
        };
        let node = Some(holder.node_name.clone().unwrap_or_else(host::own_name));
        let gpu = GpuUsage { node, card, has_reported: true, usage };
        jobs.entry((&holder.scheduler, holder.job.to_string())).or_default().push(gpu);
    }
    finished.unwrap_or_else(output::complain);
    let report = |((scheduler, job), gpus): ((&String, String), _)| {
        let mut report = JobUsage { running: true, ..JobUsage::new(scheduler, &job, gpus) };
        report.drop_earlier_runs();
        report
    };
    jobs.into_iter().map(report).collect()
}

/// One node's own history gives only the last run of each job.
fn finished(filter: &Filter, context: &RunContext) -> Finished {
    let mut found = read(filter, context);
    if !found.is_of_site {
        let mut runs = found.jobs.concat();
        runs.sort_by_key(|run| run.started);
        let with_id = |run: JobUsage| {
            ((run.scheduler.clone(), run.job.clone()), vec![JobUsage { run: None, ..run }])
        };
        found.jobs = BTreeMap::from_iter(runs.into_iter().map(with_id)).into_values().collect();
    }
    found
}

/// Reads the site's folder, or else this node's own history.
fn read(filter: &Filter, context: &RunContext) -> Finished {
    let read = |history: History, is_of_site: bool, is_own_copy: bool| {
        let mut runs = Runs::default();
        let skipped = history.entries(filter, |entry, _| {
            let seen = entry
                .sighting()
                .map(|it| Sighting { nodes: it.nodes.filter(|_| is_of_site), ..it });
            seen.into_iter().for_each(|seen| runs.add(seen));
            ControlFlow::Continue(())
        });
        skipped.sentences().into_iter().for_each(output::complain);
        Finished {
            jobs: runs.by_job(),
            is_of_site,
            has_gaps: is_of_site && !skipped.files.is_empty(),
            is_own_copy,
        }
    };
    let of_site = context.config.site_dir.is_some().then(|| {
        read_site(context, fail, |reader| {
            Ok(read(reader.history(filter)?, true, !reader.sees_all()))
        })
    });
    let has_gaps = matches!(of_site, Some(Err(_)));
    of_site.and_then(Result::ok).unwrap_or_else(|| {
        let file = &context.config.history_file;
        let copy = history::in_place_of(file);
        let own = History::of_node(copy.as_ref().unwrap_or(file));
        Finished { has_gaps, ..read(own, false, copy.is_some()) }
    })
}
