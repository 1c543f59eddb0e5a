//! Finds the file that has a batch job's standard error.

use std::path::PathBuf;

use super::programs;
use super::settings::Settings;
use crate::config::Config;
use crate::os::environment::Environment;
use crate::os::host::NodeName;
use crate::os::text;
use crate::scheduler::SchedulerError;

const USUAL_PATTERN: &str = "slurm-%j.out";
/// Slurm pads a number to this many digits at most.
const WIDEST: usize = 10;

/// Returns the paths that the file may have. A job of `srun` or `salloc` has none.
pub fn find(environment: &Environment, config: &Config) -> Result<Vec<PathBuf>, SchedulerError> {
    let given = environment.text("SLURM_JOB_STDERR").or(environment.text("SLURM_JOB_STDOUT"));
    let pattern = match given {
        Some(pattern) if expand(&pattern, "", environment).is_some() => Some(pattern),
        given if config.table::<Settings>().spare_controller => {
            given.or(Some(USUAL_PATTERN.to_owned()))
        }
        _ => ask_controller(environment, config)?,
    };
    // `%N` is the node's name in Slurm 26.05, but the host's in 22.05.
    let host = NodeName::of_this_host().ok().map(|host| host.without_domain().to_string());
    let nodes = environment.text("SLURMD_NODENAME").into_iter().chain(host);
    let names = nodes.filter_map(|node| expand(pattern.as_ref()?, &node, environment));
    let folder = environment.path("SLURM_JOB_WORK_DIR").unwrap_or_default();
    Ok(text::distinct(names.filter(|name| name != "/dev/null").map(|name| folder.join(name))))
}

/// Returns the name as scontrol has it, which may still have some patterns.
///
/// A user can imitate a line of the answer, but gains nothing: the file is written as that user.
fn ask_controller(
    environment: &Environment,
    config: &Config,
) -> Result<Option<String>, SchedulerError> {
    let id = environment.text("SLURM_JOB_ID").unwrap_or_default();
    let scontrol = programs::scontrol(config, environment.path("SLURM_CONF").as_deref());
    let answer = scontrol.ask(&["show", "job", &id])?;
    // The id of an array's last task is also the array's, and then every task is listed.
    let start = format!("JobId={id} ");
    let mut own = (answer.lines().skip_while(|line| !line.starts_with(&start)).skip(1))
        .take_while(|line| !line.starts_with("JobId="));
    let name = own.find_map(|line| line.trim_start().strip_prefix("StdErr="));
    Ok(name.filter(|name| !name.is_empty()).map(str::to_owned))
}

/// Fills in sbatch's patterns. Returns `None` if the environment lacks a value.
fn expand(pattern: &str, node: &str, environment: &Environment) -> Option<String> {
    if pattern.contains('\\') {
        return Some(pattern.replace('\\', ""));
    }
    let (mut name, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once('%') {
        let mut letters = after.trim_start_matches(|c: char| c.is_ascii_digit()).chars();
        let width = after[..after.len() - letters.as_str().len()].parse().unwrap_or(0).min(WIDEST);
        let number = |variable| Some(format!("{:0>width$}", environment.text(variable)?));
        name += before;
        name += &match letters.next() {
            Some('%') => "%".to_owned(),
            Some('j' | 'J') => number("SLURM_JOB_ID")?,
            Some('A') => number("SLURM_ARRAY_JOB_ID")?,
            Some('a') => number("SLURM_ARRAY_TASK_ID")?,
            // The batch script is the first task on the job's first node.
            Some('n' | 't') => format!("{:0>width$}", 0),
            Some('s') => "batch".to_owned(),
            Some('N') => node.to_owned(),
            Some('u') => environment.text("SLURM_JOB_USER")?,
            Some('x') => environment.text("SLURM_JOB_NAME")?,
            _ => format!("%{}", &after[..after.len() - letters.as_str().len()]),
        };
        rest = letters.as_str();
    }
    Some(name + rest)
}
