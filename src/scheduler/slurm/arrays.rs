//! Finds the jobs that a name such as `42`, `42_3` or `42+1` stands for.
//!
//! Slurm gives each array task and heterogeneous component an id of its own, and does not tell a
//! hook which array a task is in. Asking from every hook would load the controller, so the question
//! waits until someone looks for the job.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};

use super::inspect::USUAL_FOLDERS;
use super::programs;
use super::settings::Settings;
use crate::config::Config;
use crate::os::environment::Environment;
use crate::os::program::Program;
use crate::os::text;
use crate::os::worker::Deadline;
use crate::scheduler::ArrayTasks;

const TIME_TO_ANSWER: Duration = Duration::from_secs(10);

pub fn tasks(
    names: &[&str],
    config: &Config,
    environment: &Environment,
    deadline: Deadline,
) -> ArrayTasks {
    let names = Vec::from_iter(names.iter().copied().filter(|name| is_slurms(name)));
    let mut usual = USUAL_FOLDERS.iter().map(|folder| Path::new(folder).join("slurm.conf"));
    let conf = environment.path("SLURM_CONF").or_else(|| usual.find(|path| path.exists()));
    let Some(conf) = conf.filter(|_| !names.is_empty()) else {
        // A bare number may be any scheduler's.
        let task = names.iter().find(|name| first_job(name) != **name);
        let gap = |task| format!("cannot ask Slurm which job {task} is; set SLURM_CONF");
        return ArrayTasks { ids: BTreeMap::new(), gap: task.map(gap) };
    };

    let listing = ask(&names, &conf, config, Instant::now() + deadline.share(2, TIME_TO_ANSWER));
    let wanted = BTreeSet::from_iter(names.iter().copied());
    let (mut ids, mut known) = (BTreeMap::new(), BTreeSet::new());
    for (id, name) in listing.lines().filter_map(|line| line.trim().split_once('|')) {
        known.extend([id, first_job(name)]);
        if [id, name, first_job(name)].iter().any(|it| wanted.contains(it)) {
            // Tasks that have yet to start share one line, such as `42_[3-9]`.
            let is_task = name.contains('_') && is_slurms(name);
            ids.insert(id.to_owned(), is_task.then(|| name.to_owned()));
        }
    }
    let gap = names.iter().find(|name| !known.contains(first_job(name))).map(|name| {
        let job = first_job(name);
        format!(
            "neither sacct nor squeue shows job {job}; if it was an array, name its tasks' own ids"
        )
    });
    ArrayTasks { ids, gap }
}

/// Returns lines such as `45|42_3`. Only the controller is sure to know a job that has just begun,
/// and only the database knows a job that ended more than `MinJobAge` ago.
fn ask(names: &[&str], conf: &Path, config: &Config, until: Instant) -> String {
    let first_jobs = BTreeSet::from_iter(names.iter().map(|name| first_job(name)));
    let jobs = format!("--jobs={}", Vec::from_iter(first_jobs).join(","));
    let start = |program: Program, [a, b, format]: [&str; 3]| {
        program.start(&["--noheader", a, b, format, &jobs])
    };
    let sacct = programs::sacct(config, Some(conf));
    let mut asked = vec![start(sacct, ["--allocations", "--parsable2", "--format=JobIDRaw,JobID"])];
    if !config.table::<Settings>().spare_controller {
        let squeue = programs::squeue(config, Some(conf));
        asked.push(start(squeue, ["--all", "--states=all", "--format=%A|%i"]));
    }
    let answers = asked.into_iter().filter_map(|running| {
        let answer = running.and_then(|mut running| running.answer(until));
        answer.inspect_err(|error| log::debug!("no array tasks from there: {error}")).ok()?
    });
    Vec::from_iter(answers).join("\n")
}

fn is_slurms(name: &str) -> bool {
    name.splitn(2, ['_', '+']).all(|part| text::is_word(part, "") && part.parse::<u32>().is_ok())
}

/// The id of the array or heterogeneous job.
fn first_job(name: &str) -> &str {
    name.split(['_', '+']).next().unwrap_or(name)
}
