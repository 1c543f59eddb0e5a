//! Checks at submission. They need no GPU and no root, and the node checks again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::policy::{Grant, Kind, Policy, Refusal, SitePolicy};
use super::request::Source;
use super::{Job, JobId};
use crate::os::hostlist::Hostlist;
use crate::os::worker::{self, Deadline};
use crate::os::{accounts, text};

/// How long the name service may take. A scheduler's server does little else meanwhile.
const LOOK_UP_TIME: Duration = Duration::from_secs(2);
/// The most combinations of node, queue, account and QOS that are tried for one job.
const MOST_CASES: usize = 10_000;

/// A job's account or QOS, as far as it is known before the scheduler has taken the job.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Name {
    /// The scheduler will choose, so it is enough that one choice would accept the job.
    #[default]
    Unknown,
    Absent,
    Given(String),
}

impl Name {
    /// For a name that the job certainly has, or certainly lacks.
    pub fn known(name: Option<&str>) -> Self {
        name.filter(|name| !name.is_empty()).map_or(Self::Absent, |name| Self::Given(name.into()))
    }

    /// What the job may turn out to have. `None` also stands for every name without a rule.
    fn choices<'a>(&'a self, site: &'a SitePolicy, kinds: &[Kind]) -> Vec<Option<&'a String>> {
        match self {
            Self::Unknown => {
                [None].into_iter().chain(site.names(kinds).into_iter().map(Some)).collect()
            }
            Self::Absent => vec![None],
            Self::Given(name) => vec![Some(name)],
        }
    }
}

/// Who submits a job, and where to.
#[derive(Default)]
pub struct Submission {
    pub user: Option<String>,
    pub gid: Option<u32>,
    /// The job may start in any of these queues, so each must accept the job. If the list is empty,
    /// the scheduler will choose, and one accepting queue is enough.
    pub queues: Vec<String>,
    pub account: Name,
    pub qos: Name,
    /// The job's node. Without it, one accepting node is enough.
    pub host: Option<String>,
    /// Each queue's nodes, as a host list, where the scheduler says.
    pub nodes: BTreeMap<String, String>,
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
    /// own. `site` is an error if the configuration has a mistake.
    pub fn judge(
        &self,
        site: Result<&SitePolicy, &String>,
        requests: &[Vec<Source>],
    ) -> Result<Vec<Grant>, SubmitError> {
        if requests.is_empty() {
            return Ok(Vec::new());
        }
        let cases = Cases::of(self, site.map_err(SubmitError::unchecked)?, requests)?;
        let mut grants = Vec::new();
        for queue in self.queue_names() {
            grants =
                first_grants(cases.verdicts(&queue)).map_err(|error| match (error, &queue) {
                    (SubmitError::Refused(why), Name::Given(queue)) if self.queues.len() > 1 => {
                        SubmitError::Refused(format!("in {}: {why}", text::escaped(queue)))
                    }
                    (error, _) => error,
                })?;
        }
        Ok(grants)
    }

    /// A refusal that an accepted job may still meet, through what the scheduler chooses for it.
    pub fn possible_refusal(&self, site: &SitePolicy, requests: &[Vec<Source>]) -> Option<Refusal> {
        let cases = Cases::of(self, site, requests).ok()?;
        let refusal_in = |queue| cases.verdicts(queue).take(MOST_CASES).find_map(Result::err);
        self.queue_names().iter().find_map(refusal_in)
    }

    fn queue_names(&self) -> Vec<Name> {
        match self.queues.is_empty() {
            true => vec![Name::Unknown],
            false => self.queues.iter().cloned().map(Name::Given).collect(),
        }
    }

    /// The policies of the nodes on which a job of `queue` may run.
    fn policies<'s>(&self, site: &'s SitePolicy, queue: Option<&String>) -> Vec<&'s Policy> {
        if let Some(host) = &self.host {
            return vec![site.on_host(host)];
        }
        let lists = self.nodes.iter().map(|(queue, nodes)| (queue, nodes.to_ascii_lowercase()));
        let lists: BTreeMap<_, _> = lists.filter(|(_, nodes)| nodes != "all").collect();
        let all = Vec::from_iter(lists.values().flat_map(|nodes| Hostlist::parse(nodes)));
        match queue.and_then(|queue| Hostlist::parse(lists.get(queue)?).ok()) {
            Some(own) if own.count() > 0 => site.on_nodes(&own, &all),
            _ => site.all().collect(),
        }
    }
}

type Verdict = Result<Vec<Grant>, Refusal>;

/// All that a submitted job may turn out to be once it reaches a node.
struct Cases<'a> {
    submission: &'a Submission,
    site: &'a SitePolicy,
    requests: &'a [Vec<Source>],
    id: JobId,
    groups: Vec<String>,
}

impl<'a> Cases<'a> {
    fn of(
        submission: &'a Submission,
        site: &'a SitePolicy,
        requests: &'a [Vec<Source>],
    ) -> Result<Self, SubmitError> {
        let id = "0".parse().map_err(SubmitError::unchecked)?;
        Ok(Self { submission, site, requests, id, groups: own_groups(site, submission)? })
    }

    fn verdicts(&'a self, queue: &'a Name) -> impl Iterator<Item = Verdict> {
        let (submission, site) = (self.submission, self.site);
        let queues = queue.choices(site, &[Kind::Partition, Kind::Queue]).into_iter();
        let places = queues.flat_map(move |queue| {
            submission.policies(site, queue).into_iter().map(move |policy| (policy, queue))
        });
        let accounts = submission.account.choices(site, &[Kind::Account]);
        let all_qos = submission.qos.choices(site, &[Kind::Qos]);
        pairs(pairs(places, accounts), all_qos).map(move |(((policy, queue), account), qos)| {
            let job = Job {
                user: submission.user.clone(),
                queue: queue.cloned(),
                account: account.cloned(),
                qos: qos.cloned(),
                ..Job::new("submit", self.id.clone())
            };
            let rules = policy.rules_for(&job, &self.groups);
            let verdict: Verdict =
                self.requests.iter().map(|sources| rules.judge(sources)).collect();
            verdict
                .or_else(|refusal| if policy.only_observes { Ok(Vec::new()) } else { Err(refusal) })
        })
    }
}

fn pairs<A: Copy, B: Copy>(
    firsts: impl Iterator<Item = A>,
    seconds: Vec<B>,
) -> impl Iterator<Item = (A, B)> {
    firsts.flat_map(move |first| seconds.clone().into_iter().map(move |second| (first, second)))
}

/// The first case's refusal is the one to show, since that case has the fewest exceptions.
fn first_grants(mut verdicts: impl Iterator<Item = Verdict>) -> Result<Vec<Grant>, SubmitError> {
    let mut first_refusal = None;
    for verdict in verdicts.by_ref().take(MOST_CASES) {
        match verdict {
            Ok(grants) => return Ok(grants),
            Err(refusal) => first_refusal = first_refusal.or(Some(refusal)),
        }
    }
    match first_refusal {
        Some(refusal) if refusal.is_malformed() || verdicts.next().is_none() => {
            Err(SubmitError::refused(refusal))
        }
        _ => Err(SubmitError::unchecked("too many rules may apply; name its queue and account")),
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
fn own_groups(site: &SitePolicy, job: &Submission) -> Result<Vec<String>, SubmitError> {
    let named = Vec::from_iter(site.names(&[Kind::Group]).into_iter().cloned());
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
