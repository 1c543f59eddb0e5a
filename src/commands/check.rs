//! `gpumode check`

use super::{ended_holders, open_site};
use crate::gpu::GpuUuid;
use crate::node::site::{Site, SiteArgs};
use crate::node::spool::Holder;
use crate::node::survey::{Condition, Row, Survey};
use crate::os::{output, text};

pub const UNKNOWN: u8 = 3;
const LONGEST_LINE: usize = 2000;

#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 OK, 1 WARNING, 2 CRITICAL, 3 UNKNOWN

Examples:
  gpumode check
  gpumode check --expect 8")]
pub struct Args {
    /// The node should have this many GPUs [default: expected_gpus in the configuration]
    #[arg(long, value_name = "COUNT")]
    expect: Option<usize>,
}

/// The levels are in order, from the mildest to the gravest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Ok,
    Warning,
    Unknown,
    Critical,
}

#[derive(PartialEq)]
struct Problem {
    level: Level,
    text: String,
    /// Names the GPU if the problem could be nothing more than a hook at work on that GPU.
    transient_on: Option<GpuUuid>,
}

impl Problem {
    fn new(level: Level, text: impl ToString) -> Self {
        Self { level, text: text.to_string(), transient_on: None }
    }
}

pub fn run(args: &Args, site: &SiteArgs) -> u8 {
    let site = match open_site(site) {
        Ok(site) => site,
        Err(error) => return conclude(Level::Unknown, &error.to_string()),
    };
    let expected = args.expect.or(site.config.expected_gpus).unwrap_or(0);
    let (survey, mut found) = find_problems(&site, expected);

    // A false alarm would take the node out of service. So a problem that a hook could explain
    // counts only if two surveys show it, and no hook has the GPU locked.
    found.retain(|problem| {
        !problem
            .transient_on
            .as_ref()
            .is_some_and(|gpu| site.spool.is_in_use(gpu, site.config.timeout))
    });
    if found.iter().any(|problem| problem.transient_on.is_some()) && survey.cards.problem.is_none()
    {
        let (second, again) = find_problems(&site, expected);
        found.retain(|problem| {
            problem.transient_on.is_none()
                || second.cards.problem.is_some()
                || again.contains(problem)
        });
    }
    found.sort_by_key(|problem| std::cmp::Reverse(problem.level));
    let Some(gravest) = found.first() else {
        let held = survey.gpus.iter().filter(|row| !row.holders.is_empty()).count();
        return conclude(
            Level::Ok,
            &format!("{}, {held} held", text::counted(survey.gpus.len(), "GPU")),
        );
    };
    let texts: Vec<&str> = found.iter().map(|problem| problem.text.as_str()).collect();
    conclude(gravest.level, &texts.join("; "))
}

fn conclude(level: Level, text: &str) -> u8 {
    let (word, status) = match level {
        Level::Ok => ("OK", 0),
        Level::Warning => ("WARNING", 1),
        Level::Critical => ("CRITICAL", 2),
        Level::Unknown => ("UNKNOWN", UNKNOWN),
    };
    // Nagios would read what follows a bar as performance data.
    output::print(format!(
        "GPUMODE {word}: {}",
        text::one_line(text, LONGEST_LINE).replace('|', "/")
    ));
    status
}

fn find_problems(site: &Site, expected: usize) -> (Survey, Vec<Problem>) {
    let (gone, _) = site.with_inventory(|inventory, gone| {
        let boot_id = inventory.boot_id().unwrap_or_default();
        let holders =
            ended_holders(site.spool.live_holders(&boot_id).collect(), &site.config, site.deadline);
        holders.into_iter().for_each(|holder| gone.send(holder));
    });
    let (survey, _) = super::survey(site);
    let problems = problems(&survey, &gone, expected);
    (survey, problems)
}

/// `gone` lists the holders whose jobs have ended, according to their schedulers.
fn problems(survey: &Survey, gone: &[Holder], expected: usize) -> Vec<Problem> {
    let level = if survey.cards.problem.is_some() { Level::Critical } else { Level::Unknown };
    let mut problems: Vec<Problem> =
        survey.errors.iter().map(|error| Problem::new(level, error)).collect();
    problems.extend(survey.warnings.iter().map(|warning| Problem::new(Level::Warning, warning)));

    let counted = survey.gpus.iter().filter(|row| row.index.is_some()).count();
    let expected = expected.max(counted + survey.cards.uncounted());
    if counted < expected && survey.errors.is_empty() {
        let text = format!("the driver shows {counted} of {expected} GPUs, so check nvidia-smi");
        problems.push(Problem::new(Level::Critical, text));
    }
    for row in &survey.gpus {
        problems.extend(problems_of(row, survey, gone));
    }
    problems
}

fn problems_of(row: &Row, survey: &Survey, gone: &[Holder]) -> Vec<Problem> {
    let gpu = output::or_dash(row.uuid.as_ref().map(GpuUuid::short));
    let transient = |level, text| Problem { level, text, transient_on: row.uuid.clone() };
    let mut problems = Vec::new();
    problems.extend(row.problem.iter().map(|problem| {
        Problem::new(if row.has_bad_record { Level::Warning } else { Level::Critical }, problem)
    }));
    if let Some(count @ 1..) = row.ecc_uncorrected {
        let errors = text::counted(count as usize, "uncorrected ECC error");
        problems.push(Problem::new(Level::Critical, format!("{gpu} has {errors}, so reset it")));
    }
    match row.state {
        Condition::Unseen if survey.cards.problem.is_none() => {
            problems.push(Problem::new(
                Level::Critical,
                format!("{gpu} has a record, but the driver does not show it"),
            ));
        }
        Condition::Unrestored if row.holders.is_empty() => {
            problems.push(transient(
                Level::Critical,
                format!("{gpu} was not put back, so run gpumode recover"),
            ));
        }
        Condition::Drifted => {
            let remedy =
                if row.holders.is_empty() { ", so run gpumode recover" } else { " under its job" };
            let drifts = row.drifts().into_iter();
            problems.extend(drifts.map(|(found, expected)| {
                transient(Level::Warning, format!("{gpu} is {found} instead of {expected}{remedy}"))
            }));
        }
        _ => {}
    }
    for holder in &row.holders {
        let job = &holder.job;
        let is_gone =
            gone.iter().any(|gone| gone.scheduler == holder.scheduler && gone.job == *job);
        if holder.has_vanished || is_gone {
            problems.push(transient(
                Level::Warning,
                format!("job {job} is gone but holds {gpu}, so run gpumode recover"),
            ));
        } else if holder.ended && row.state == Condition::Mig {
            let text = format!(
                "{gpu} went into MIG mode under job {job}, so run gpumode recover once it is out of it"
            );
            problems.push(transient(Level::Warning, text));
        } else if holder.ended {
            problems.push(transient(
                Level::Critical,
                format!("{gpu} was not put back after job {job}, so run gpumode recover"),
            ));
        }
    }
    problems
}
