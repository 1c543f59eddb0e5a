//! Checks at submission. They need no GPU and no root, and the node checks again.

use std::time::{Duration, Instant};

use super::Job;
use super::policy::{Grant, Policy, Refusal};
use super::request::Source;
use crate::os::worker::{self, Deadline};
use crate::os::{accounts, text};

/// How long the name service may take. A scheduler's server does little else meanwhile.
const LOOK_UP_TIME: Duration = Duration::from_secs(2);

/// Who submits a job, and where to.
#[derive(Default)]
pub struct Submission {
    pub user: Option<String>,
    pub gid: Option<u32>,
    /// The job may start in any of these queues, so each must accept the job. If the list is empty,
    /// the scheduler will choose, and one accepting queue is enough.
    pub queues: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum SubmitError {
    /// Only this error stops a job.
    #[error("request refused: {0}")]
    Refused(String),
    #[error("{0}")]
    Unchecked(String),
}

impl SubmitError {
    pub fn refused(why: impl ToString) -> Self {
        Self::Refused(why.to_string())
    }

    pub fn unchecked(why: impl ToString) -> Self {
        Self::Unchecked(why.to_string())
    }
}

impl Submission {
    /// Returns a grant for each of `requests`. A job has several if, say, each PBS chunk has its
    /// own. `policy` is an error if the configuration has a mistake.
    pub fn judge(
        &self,
        policy: Result<&Policy, &str>,
        requests: &[Vec<Source>],
    ) -> Result<Vec<Grant>, SubmitError> {
        if requests.is_empty() {
            return Ok(Vec::new());
        }
        let policy = policy.map_err(SubmitError::unchecked)?;
        let id = "0".parse().map_err(SubmitError::unchecked)?;
        let mut job = Job { user: self.user.clone(), gid: self.gid, ..Job::new("submit", id) };
        let groups = own_groups(policy, &job)?;
        let mut judge_in = |queue: Option<&String>| -> Result<Vec<Grant>, Refusal> {
            job.queue = queue.cloned();
            let rules = policy.rules_for(&job, &groups);
            requests.iter().map(|sources| rules.judge(sources)).collect()
        };
        if self.queues.is_empty() {
            return judge_in(None).or_else(|refusal| {
                let grants = policy.queues().find_map(|queue| judge_in(Some(queue)).ok());
                grants.ok_or_else(|| SubmitError::refused(refusal))
            });
        }
        let mut grants = Vec::new();
        for queue in &self.queues {
            grants = judge_in(Some(queue)).map_err(|refusal| match self.queues.len() {
                1 => SubmitError::refused(refusal),
                _ => SubmitError::Refused(format!("in {}: {refusal}", text::escaped(queue))),
            })?;
        }
        Ok(grants)
    }
}

/// What a check says in place of a refusal, under `observe`.
pub fn observed_refusal(why: &str) -> String {
    format!(
        "the job is accepted, since gpumode only observes; would have refused the request: {why}"
    )
}

/// What the user should know about the spelling of the requests, without repeats.
pub fn notices(grants: &[Grant]) -> Vec<&String> {
    let mut notices: Vec<_> = grants.iter().flat_map(|grant| &grant.request.notices).collect();
    notices.sort();
    notices.dedup();
    notices
}

/// The look-up runs in a worker, since it may leave a thread behind and a JSV lives on.
fn own_groups(policy: &Policy, job: &Job) -> Result<Vec<String>, SubmitError> {
    let named = policy.groups();
    if named.is_empty() {
        return Ok(named);
    }
    let (mut answers, _) =
        worker::run(Deadline::after(Instant::now(), LOOK_UP_TIME), (), |(), own| {
            own.send(accounts::memberships(job.user.clone(), job.gid, named, LOOK_UP_TIME));
        });
    let silence = "the name service did not say which groups the user is in";
    answers.pop().flatten().ok_or_else(|| SubmitError::unchecked(silence))
}
