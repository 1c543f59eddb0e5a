//! A batch job, as every scheduler's adapter describes it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text;

const LONGEST_ID: usize = 128;
const ID_PUNCTUATION: &str = "._-+@:[]";

/// A job's id. One that exists is safe in a file name and in a log line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
        let valid = id.len() <= LONGEST_ID
            && id.starts_with(|c: char| c.is_ascii_alphanumeric())
            && id.chars().all(|c| c.is_ascii_alphanumeric() || ID_PUNCTUATION.contains(c));
        if valid { Ok(Self(id)) } else { Err(BadJobId(id)) }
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

#[derive(Debug)]
pub struct Job {
    /// Part of the job's identity: two schedulers on one node may use the same id.
    pub scheduler: &'static str,
    pub id: JobId,
    /// The first component of a heterogeneous job, whose id the tasks of all components see.
    pub leader: Option<JobId>,
    pub user: Option<String>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    /// The partition or queue.
    pub queue: Option<String>,
    /// A path that the scheduler removes when the job is over.
    pub alive_while: Option<PathBuf>,
    pub slurm_conf: Option<PathBuf>,
}

impl Job {
    pub fn new(scheduler: &'static str, id: JobId) -> Self {
        Self {
            scheduler,
            id,
            leader: None,
            user: None,
            uid: None,
            gid: None,
            queue: None,
            alive_while: None,
            slurm_conf: None,
        }
    }
}
