//! One job's hold on a GPU.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::Meter;
use crate::gpu::Mode;
use crate::job::{Job, JobId, JobOnNode, Run};
use crate::node::mps::Daemon;
use crate::os::{process, text};
use crate::setting::State;

/// A GPU's settings, and the MPS daemon that serves it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GpuState {
    #[serde(flatten)]
    pub settings: State,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mps: Option<Daemon>,
}

impl fmt::Display for GpuState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.settings.label(self.mps.is_some()))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Holder {
    pub scheduler: String,
    pub job: JobId,
    #[serde(default, skip_serializing_if = "Run::is_unknown")]
    pub run: Run,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leader: Option<JobId>,
    pub owner: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<u32>,
    /// The policy of steps needs the next four fields, because a step's environment is the user's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gid: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub qos: Option<String>,
    /// The scheduler's number for this GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub number: Option<u32>,
    /// The driver's index of this GPU, which is noted only for an exporter's job maps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nvml_index: Option<u32>,
    pub since: String,
    /// When the prolog began, on the clock of [`process::own_start_time`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since_ticks: Option<u64>,
    /// A path that exists for just as long as the job does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alive_while: Option<PathBuf>,
    /// Which cluster to ask whether the job is over.
    #[serde(rename = "slurm_conf", default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<PathBuf>,
    /// A label for AMD's exporter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_name: Option<String>,
    /// The scheduler's name for this node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// A record of format 3 may have this field, which nothing reads.
    #[serde(default, skip_serializing, rename = "granted")]
    pub _granted: Option<String>,
    /// The owners, by uid or name, of jobs that this job took the GPU from with no proof that they
    /// were over. Their processes are never signalled.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub displaced_owners: BTreeSet<Option<String>>,
    /// The scheduler may give the GPU to other jobs at the same time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shares: bool,
    /// A setting that the job leaves out is as on an idle GPU.
    pub wants: GpuState,
    /// The mode is only the site's default, so it becomes `shared` while another job is on the GPU.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub yields_mode: bool,
    /// The lowest `max_power` of the job's rules, on this card.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ceiling_milliwatts: Option<u32>,
    /// The operator's ceiling, as it applies to this job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned_milliwatts: Option<u32>,
    /// The lowest ceiling that an operator has set under the running job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forced_milliwatts: Option<u32>,
    /// The card's limit at the job's start, if gpumode had no say in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found_milliwatts: Option<u32>,
    /// The job started under `observe`. It wants nothing, and gives gpumode no say in any setting.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub observes: bool,
    /// The steps that are running on this GPU, each with its own mode or else the job's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub steps: BTreeMap<u32, Option<Mode>>,
    /// A step could not be undone, so the next step must look at the GPU for itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unsettled: bool,
    /// What an operator has set under the job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forced_mode: Option<Mode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meter: Option<Meter>,
    /// The job is over, and stays here only until the GPU has been put back.
    pub ended: bool,
    /// The job counts as ended only because `alive_while` is gone: no epilog has tried yet.
    #[serde(skip)]
    pub has_vanished: bool,
}

impl Holder {
    pub fn new(job: &Job, wants: GpuState) -> Self {
        let since = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        Self { since, since_ticks: process::own_start_time(), ..Self::undated(job, wants) }
    }

    /// The hold as another user may see it. It has only what decides the GPU's state.
    pub(super) fn nameless(&self) -> Self {
        let wants = GpuState { settings: self.wants.settings.clone(), mps: None };
        Self {
            shares: self.shares,
            yields_mode: self.yields_mode,
            ceiling_milliwatts: self.ceiling_milliwatts,
            pinned_milliwatts: self.pinned_milliwatts,
            observes: self.observes,
            steps: (0..).zip(self.steps.values().copied()).collect(),
            forced_mode: self.forced_mode,
            ended: self.ended,
            ..Self::undated(&Job::new("", JobId::of_another_user()), wants)
        }
    }

    pub fn is_nameless(&self) -> bool {
        self.scheduler.is_empty()
    }

    pub(super) fn for_owner(&self) -> Self {
        Self { displaced_owners: BTreeSet::new(), ..self.clone() }
    }

    fn undated(job: &Job, wants: GpuState) -> Self {
        Self {
            scheduler: job.scheduler.to_owned(),
            job: job.id.clone(),
            run: job.run,
            leader: job.leader.clone(),
            owner: job.user.clone(),
            uid: job.uid,
            gid: job.gid,
            queue: job.queue.clone(),
            account: job.account.clone(),
            qos: job.qos.clone(),
            number: None,
            nvml_index: None,
            since: String::new(),
            since_ticks: None,
            alive_while: job.alive_while.clone(),
            cluster: job.cluster.clone(),
            cluster_name: job.cluster_name.clone(),
            node_name: job.node_name.clone(),
            _granted: None,
            displaced_owners: BTreeSet::new(),
            wants,
            yields_mode: false,
            ceiling_milliwatts: None,
            pinned_milliwatts: None,
            forced_milliwatts: None,
            found_milliwatts: None,
            observes: false,
            steps: BTreeMap::new(),
            shares: false,
            is_unsettled: false,
            forced_mode: None,
            meter: None,
            ended: false,
            has_vanished: false,
        }
    }

    pub fn is(&self, job: &Job) -> bool {
        self.scheduler == job.scheduler && self.job == job.id
    }

    pub fn is_same_job(&self, other: &Self) -> bool {
        self.scheduler == other.scheduler && self.job == other.job
    }

    /// `None` if the job's scheduler cannot be asked about it.
    pub fn on_node(&self) -> Option<JobOnNode> {
        let (id, node_name) = (self.job.clone(), self.node_name.clone());
        Some(JobOnNode { id, cluster: self.cluster.clone()?, node_name })
    }

    /// The jobs of these holders, each once.
    pub fn jobs_of(holders: &[Self]) -> Vec<JobOnNode> {
        text::distinct(holders.iter().filter_map(Self::on_node))
    }

    pub fn is_among(&self, jobs: &[JobOnNode]) -> bool {
        self.on_node().is_some_and(|job| jobs.contains(&job))
    }

    /// Whether this is the same hold as `other`. A job that was requeued since has another.
    pub fn is_same_hold(&self, other: &Self) -> bool {
        self.is_same_job(other) && self.since == other.since && self.run == other.run
    }

    /// Whether `newcomer` is this job again, from a repeated or a late prolog. A requeued job's next
    /// run is not.
    pub fn is_repeated_by(&self, newcomer: &Self) -> bool {
        self.is_same_job(newcomer) && !self.run.is_before(&newcomer.run)
    }

    /// The same test as [`Self::is_repeated_by`], for a prolog that has made no holder yet.
    pub fn is_repeated_by_job(&self, job: &Job) -> bool {
        self.is(job) && !self.run.is_before(&job.run)
    }

    /// Whether this hold is certainly of an earlier run of `job`, or of an earlier job with its id.
    pub fn is_before(&self, job: &Job) -> bool {
        let is_of_another = match self.uid.zip(job.uid) {
            Some((own, other)) => own != other,
            None => self.owner.is_some() && job.user.is_some() && self.owner != job.user,
        };
        self.is(job) && (is_of_another || self.run.is_before(&job.run))
    }

    /// In microseconds. A hold from release 0.1.0 has none.
    pub fn uptime_at_start(&self) -> Option<u64> {
        self.meter.as_ref()?.uptime_microseconds
    }

    /// See [`Meter::is_abandoned`].
    pub fn is_abandoned(&self) -> bool {
        self.meter.as_ref().is_some_and(|meter| meter.is_abandoned)
    }

    /// A scheduler gives a GPU that is not shared to one job at a time, so a new job takes it over.
    /// A job whose `alive_while` still exists is known to be running, and stays.
    pub fn displaces(&self, other: &Self) -> bool {
        !self.shares && other.alive_while.is_none()
    }

    /// The power ceilings that apply to the job, in milliwatts.
    pub(super) fn ceilings(&self) -> impl Iterator<Item = u32> {
        self.ceiling_milliwatts.into_iter().chain(self.pinned_milliwatts)
    }

    /// The owner's uid if it is known, and else the owner's name.
    pub fn owner_key(&self) -> Option<String> {
        self.uid.map(|uid| uid.to_string()).or_else(|| self.owner.clone())
    }

    /// Marks the holder as ended if its scheduler has removed `alive_while`.
    pub(super) fn end_if_vanished(&mut self) {
        // If the scheduler's whole spool is out of reach, that says nothing of the job.
        let is_gone = |path: &PathBuf| {
            path.parent().is_some_and(Path::exists) && matches!(path.try_exists(), Ok(false))
        };
        if !self.ended {
            self.has_vanished = self.alive_while.as_ref().is_some_and(is_gone);
            self.ended = self.has_vanished;
        }
    }

    /// An earlier run has marked the job as over, and has reported that.
    pub fn was_reported(&self) -> bool {
        self.ended && !self.has_vanished
    }
}
