//! Finds the files that have a batch job's output.
//!
//! An epilog gets each name as the user typed it, such as `%x-%j.out`. It is told neither the job's
//! name nor its place in an array, so some patterns take a question to the controller.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::programs;
use super::settings::Settings;
use crate::config::Config;
use crate::os::environment::Environment;
use crate::os::host::NodeName;
use crate::os::hostlist::Hostlist;
use crate::os::text;
use crate::scheduler::{OutputFile, SchedulerError, Stream};

/// Slurm pads a number to this many digits at most.
const WIDEST: usize = 10;
/// What `%a` stands for in a job that is no array task.
const NO_TASK: &str = "4294967294";

/// Only a batch job has any of these variables, and sbatch always names a standard input.
pub fn is_batch_job(environment: &Environment) -> bool {
    let streams = ["SLURM_JOB_STDIN", "SLURM_JOB_STDOUT", "SLURM_JOB_STDERR"];
    streams.into_iter().any(|name| environment.has(name))
}

/// Returns the paths that the environment alone gives.
pub fn guess(stream: Stream, environment: &Environment) -> Vec<PathBuf> {
    match other_leader(environment) {
        Some(_) => Vec::new(),
        None => BatchJob::of(stream, environment).paths(environment),
    }
}

/// Returns nothing, and asks nothing, if the controller knows no more than [`guess`].
pub fn ask_controller(
    stream: Stream,
    environment: &Environment,
    config: &Config,
) -> Result<OutputFile, SchedulerError> {
    let mut job = BatchJob::of(stream, environment);
    // An older Slurm does not give the default name, and `%N` may stand for any of the job's nodes.
    let on_node = |node| job.expand(node, 0, environment);
    let is_known = job.pattern.is_some() && on_node("a") == on_node("b");
    if is_known && !guess(stream, environment).is_empty() {
        return Ok(OutputFile::default());
    }
    if config.table::<Settings>().spare_controller {
        let why = "its file was not found, and slurm.spare_controller forbids asking scontrol";
        return Err(SchedulerError::doubt(why));
    }
    let leader = other_leader(environment);
    let id = leader.as_ref().unwrap_or(&job.id).clone();
    let scontrol = programs::scontrol(config, environment.path("SLURM_CONF").as_deref());
    let answer = scontrol.ask(&["show", "job", &id])?;
    let description = Description::of(&id, &answer)
        .ok_or_else(|| SchedulerError::doubt("scontrol does not list the job"))?;
    job.complete(&description);
    if leader.is_some() {
        let error = description.rest("StdErr=").filter(|_| stream == Stream::Error);
        (job.id, job.pattern) = (id, error.or(description.rest("StdOut=")).map(PathBuf::from));
    }
    let parts = description.in_heading("ArrayJobId=").zip(description.in_heading("ArrayTaskId="));
    let array_task = parts.map(|(array, task)| format!("{array}_{task}"));
    Ok(OutputFile { paths: job.paths(environment), array_task })
}

/// Only the first component of a heterogeneous job runs the script, and has the files.
fn other_leader(environment: &Environment) -> Option<String> {
    let own = environment.text("SLURM_JOB_ID");
    environment.text("SLURM_HET_JOB_ID").filter(|leader| Some(leader) != own.as_ref())
}

/// One job's lines from `scontrol show job`. A user can imitate a line, but gains nothing: the file
/// is written as that user.
struct Description<'a>(Vec<&'a str>);

impl<'a> Description<'a> {
    /// The id of an array's last task is also the array's, and then every task is listed.
    fn of(id: &str, answer: &'a str) -> Option<Self> {
        let start = format!("JobId={id} ");
        let mut lines = answer.lines().skip_while(|line| !line.starts_with(&start));
        let first = lines.next()?;
        let others = lines.take_while(|line| !line.starts_with("JobId=")).map(str::trim_start);
        Some(Self([first].into_iter().chain(others).collect()))
    }

    /// Splits the first line into the words before the job's name, and the name.
    fn heading(&self) -> (&str, &str) {
        self.0[0].split_once(" JobName=").unwrap_or((self.0[0], ""))
    }

    fn in_heading(&self, key: &str) -> Option<String> {
        self.heading().0.split(' ').find_map(|word| word.strip_prefix(key)).map(str::to_owned)
    }

    /// Returns the rest of the line that starts with `key`.
    fn rest(&self, key: &str) -> Option<String> {
        let value = self.0.iter().find_map(|line| line.strip_prefix(key))?;
        (!value.is_empty()).then(|| value.to_owned())
    }
}

/// What a file's name is made of. `None` stands for what only the controller knows.
struct BatchJob {
    /// This is `None` for the default name too.
    pattern: Option<PathBuf>,
    id: String,
    name: Option<String>,
    array_id: Option<String>,
    task: Option<String>,
    /// The node that has run the script.
    node: Option<String>,
}

impl BatchJob {
    fn of(stream: Stream, environment: &Environment) -> Self {
        let error = environment.path("SLURM_JOB_STDERR").filter(|_| stream == Stream::Error);
        let nodes = environment.text("SLURM_NODELIST");
        let first_node = nodes.and_then(|nodes| Hostlist::parse(&nodes).ok()?.names().next());
        Self {
            pattern: error.or(environment.path("SLURM_JOB_STDOUT")),
            id: environment.text("SLURM_JOB_ID").unwrap_or_default(),
            name: None,
            array_id: None,
            task: None,
            node: first_node.or(environment.text("SLURMD_NODENAME")),
        }
    }

    fn complete(&mut self, description: &Description) {
        let task = description.in_heading("ArrayTaskId=");
        if task.is_some() {
            self.pattern.get_or_insert_with(|| "slurm-%A_%a.out".into());
        }
        self.name = Some(description.heading().1.to_owned());
        self.array_id = description.in_heading("ArrayJobId=").or(Some(self.id.clone()));
        self.task = task.or(Some(NO_TASK.to_owned()));
        self.node = description.rest("BatchHost=").or(self.node.take());
    }

    /// Returns the likeliest path first, and none if a value is not known.
    fn paths(&self, environment: &Environment) -> Vec<PathBuf> {
        // `%N` is the node's name in Slurm 26.05, but the host's in 22.05.
        let is_here = self.node == environment.text("SLURMD_NODENAME");
        let host = NodeName::of_this_host().ok().filter(|_| is_here);
        let host = host.map(|host| host.without_domain().to_string());
        // A requeue raises the count before the epilog runs.
        let restarts = environment.number("SLURM_JOB_RESTART_COUNT").unwrap_or(0);
        let folder = environment.path("SLURM_JOB_WORK_DIR").unwrap_or_default();
        let mut paths = Vec::new();
        for node in self.node.iter().chain(&host) {
            for restarts in [restarts, restarts.saturating_sub(1)] {
                paths
                    .extend(self.expand(node, restarts, environment).map(|name| folder.join(name)));
            }
        }
        text::distinct(paths)
    }

    /// Returns the file's name, which need not be UTF-8. Returns `None` if a value is not known.
    fn expand(&self, node: &str, restarts: u32, environment: &Environment) -> Option<OsString> {
        let pattern = self.pattern.as_deref().unwrap_or(Path::new("slurm-%j.out"));
        let (pattern, mut name) = (pattern.as_os_str().as_bytes(), Vec::new());
        if pattern.contains(&b'\\') {
            name.extend(pattern.iter().filter(|byte| **byte != b'\\'));
            return Some(OsString::from_vec(name));
        }
        for chunk in pattern.utf8_chunks() {
            name.extend(self.fill_in(chunk.valid(), node, restarts, environment)?.bytes());
            name.extend(chunk.invalid());
        }
        Some(OsString::from_vec(name))
    }

    /// Fills in sbatch's patterns, such as `%j`.
    fn fill_in(
        &self,
        pattern: &str,
        node: &str,
        restarts: u32,
        environment: &Environment,
    ) -> Option<String> {
        let (mut name, mut rest) = (String::new(), pattern);
        while let Some((before, after)) = rest.split_once('%') {
            let mut letters = after.trim_start_matches(|c: char| c.is_ascii_digit()).chars();
            let width =
                after[..after.len() - letters.as_str().len()].parse().unwrap_or(0).min(WIDEST);
            let padded = |number: &str| format!("{number:0>width$}");
            name += before;
            name += &match letters.next() {
                Some('%') => "%".to_owned(),
                Some('j' | 'J') => padded(&self.id),
                Some('A') => padded(self.array_id.as_ref()?),
                Some('a') => padded(self.task.as_ref()?),
                Some('b') => padded(&self.task.as_ref()?.chars().last()?.to_string()),
                // The batch script is the first task on the job's first node.
                Some('n' | 't') => padded("0"),
                Some('r') => padded(&restarts.to_string()),
                Some('s') => "batch".to_owned(),
                Some('S') => environment.text("SLURM_JOB_SLUID").unwrap_or("%S".to_owned()),
                Some('N') => node.to_owned(),
                Some('u') => environment.text("SLURM_JOB_USER")?,
                Some('x') => self.name.clone()?,
                _ => format!("%{}", &after[..after.len() - letters.as_str().len()]),
            };
            rest = letters.as_str();
        }
        Some(name + rest)
    }
}
