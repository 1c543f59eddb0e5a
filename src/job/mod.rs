//! A batch job, as every scheduler's adapter describes it.

pub mod policy;
pub mod request;
pub mod submission;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::os::text;

const LONGEST_ID: usize = 128;
const ID_PUNCTUATION: &str = "._-+@:[]";

/// A job's id, which is safe in a file name and in a log line.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct JobId(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "{} is not a job id: use 1 to {LONGEST_ID} letters, digits and {ID_PUNCTUATION}, \
     starting with a letter or digit",
    text::quoted(.0)
)]
pub struct BadJobId(String);

impl TryFrom<String> for JobId {
    type Error = BadJobId;

    fn try_from(id: String) -> Result<Self, BadJobId> {
        let valid = id.len() <= LONGEST_ID && text::is_name(&id, ID_PUNCTUATION);
        if valid { Ok(Self(id)) } else { Err(BadJobId(id)) }
    }
}

impl JobId {
    /// Stands in for the id of a job that the caller may not see.
    pub fn of_another_user() -> Self {
        Self("hidden".to_owned())
    }

    /// Takes the id out of the file names in a text that every user may read, such as `aux/7.head.env`.
    pub fn hidden_in_paths(&self, text: &str) -> String {
        let hide = |word: &str| {
            let is_id_at = |place: &usize| {
                let is_digit = |next: char| next.is_ascii_digit();
                word[..*place].ends_with(['/', '.'])
                    && !word[place + self.0.len()..].starts_with(is_digit)
            };
            let place = word.match_indices(&self.0).map(|(place, _)| place).find(is_id_at);
            match place.filter(|_| word.starts_with('/')) {
                Some(place) => format!("{}JOB{}", &word[..place], &word[place + self.0.len()..]),
                None => word.to_owned(),
            }
        };
        Vec::from_iter(text.split(' ').map(hide)).join(" ")
    }
}

impl FromStr for JobId {
    type Err = BadJobId;

    fn from_str(id: &str) -> Result<Self, BadJobId> {
        id.to_owned().try_into()
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// One run of a job. A requeued job keeps its id, so the id cannot tell runs apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// When the scheduler started the run, in seconds since 1970.
    pub started: Option<u64>,
    /// A number that rises with each run of one job.
    pub serial: Option<u64>,
}

impl Run {
    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }

    /// Whether this is certainly an earlier run of a job than `other`, a run of the same job.
    pub fn is_before(&self, other: &Self) -> bool {
        match self.started.zip(other.started).filter(|(own, other)| own != other) {
            Some((own, other)) => own < other,
            None => self.serial.zip(other.serial).is_some_and(|(own, other)| own < other),
        }
    }

    /// Whether this run certainly began before `other`, which may be a run of any job.
    pub fn started_before(&self, other: &Self) -> bool {
        self.started.zip(other.started).is_some_and(|(own, other)| own < other)
    }
}

/// How the path of a cgroup names a job.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum JobInCgroup {
    Id(JobId),
    /// The [`Run::serial`] of one of its runs, under a scheduler that gives no two jobs the same.
    Serial(u64),
}

impl JobInCgroup {
    pub fn with_id(id: &str) -> Option<Self> {
        id.parse().ok().map(Self::Id)
    }
}

/// What a process's cgroups say about its job.
#[derive(Debug, PartialEq)]
pub enum Cgroup {
    /// The scheduler's name, and the job.
    OfJob(&'static str, JobInCgroup),
    /// No job and no login session has the process.
    Unclaimed,
    /// The process is in a systemd user slice, or in what may be some job's cgroup.
    Other,
}

/// What the schedulers know about their jobs' processes.
#[derive(Clone, Copy)]
pub struct ProcessLookup {
    /// Reads the text of /proc/PID/cgroup.
    pub cgroup_of: fn(&str) -> Cgroup,
    /// Whether a program of this name is the parent of a job's tasks.
    pub starts_tasks: fn(&str) -> bool,
}

/// What a scheduler needs to know to tell whether a job is still on this node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JobOnNode {
    pub id: JobId,
    /// The configuration file of the job's cluster.
    pub cluster: PathBuf,
    /// The scheduler's name for this node.
    pub node_name: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Job {
    /// Part of the job's identity: two schedulers on one node may use the same id.
    pub scheduler: &'static str,
    pub id: JobId,
    pub run: Run,
    /// How often the job has been requeued.
    pub restarts: Option<u32>,
    /// On how many nodes the job has GPUs.
    pub nodes: Option<u32>,
    /// The first component of a heterogeneous job, whose id the tasks of all components see.
    pub leader: Option<JobId>,
    pub user: Option<String>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    /// The partition or queue.
    pub queue: Option<String>,
    /// The account or project that the job is charged to.
    pub account: Option<String>,
    pub qos: Option<String>,
    /// A path that the scheduler removes when the job is over.
    pub alive_while: Option<PathBuf>,
    /// The configuration file of the job's cluster.
    pub cluster: Option<PathBuf>,
    pub cluster_name: Option<String>,
    /// The scheduler's name for this node.
    pub node_name: Option<String>,
}

impl Job {
    pub fn new(scheduler: &'static str, id: JobId) -> Self {
        Self {
            scheduler,
            id,
            run: Run::default(),
            restarts: None,
            nodes: None,
            leader: None,
            user: None,
            uid: None,
            gid: None,
            queue: None,
            account: None,
            qos: None,
            alive_while: None,
            cluster: None,
            cluster_name: None,
            node_name: None,
        }
    }

    /// `None` if the job's scheduler cannot be asked about it.
    pub fn on_node(&self) -> Option<JobOnNode> {
        let (id, node_name) = (self.id.clone(), self.node_name.clone());
        Some(JobOnNode { id, cluster: self.cluster.clone()?, node_name })
    }
}

/// How a run ends. Each scheduler's adapter turns it into an exit status.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Done,
    /// The request is wrong, or the policy forbids it.
    Refused,
    /// Too few GPUs are free, for now.
    Shortage,
    /// Something is wrong with the node.
    Fault,
}

impl Outcome {
    /// The outcome as the log and the history spell it.
    pub fn word(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Refused => "refused",
            Self::Shortage => "requeued",
            Self::Fault => "fault",
        }
    }
}
