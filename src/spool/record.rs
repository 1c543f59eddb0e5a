//! One GPU's record, and the state that follows from it. No I/O.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::gpu::{GpuUuid, PciId};
use crate::job::{Job, JobId};
use crate::mode::Mode;

/// Raise this whenever an older gpumode would restore a new record wrongly or in part.
pub const VERSION: u64 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub version: u64,
    pub uuid: GpuUuid,
    pub pci: Option<PciId>,
    pub boot_id: String,
    /// The GPU's state before the first job took it.
    pub baseline: Baseline,
    pub holders: Vec<Holder>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Baseline {
    pub mode: Mode,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holder {
    pub scheduler: String,
    pub job: JobId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leader: Option<JobId>,
    pub owner: Option<String>,
    pub since: String,
    /// A path that exists for just as long as the job does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alive_while: Option<PathBuf>,
    pub wants: Wants,
    /// The job is over, and stays here only until the GPU has been put back.
    pub ended: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wants {
    /// `None` is the mode that the GPU has when idle.
    pub mode: Option<Mode>,
}

impl Holder {
    pub fn new(job: &Job, mode: Option<Mode>, since: String) -> Self {
        Self {
            scheduler: job.scheduler.to_owned(),
            job: job.id.clone(),
            leader: job.leader.clone(),
            owner: job.user.clone(),
            since,
            alive_while: job.alive_while.clone(),
            wants: Wants { mode },
            ended: false,
        }
    }

    pub fn is(&self, job: &Job) -> bool {
        self.scheduler == job.scheduler && self.job == job.id
    }
}

impl Record {
    pub fn new(uuid: GpuUuid, pci: Option<PciId>, boot_id: &str, mode: Mode) -> Self {
        let (boot_id, baseline) = (boot_id.to_owned(), Baseline { mode });
        Self { version: VERSION, uuid, pci, boot_id, baseline, holders: Vec::new() }
    }

    /// A reboot resets every GPU and ends every job.
    pub fn is_void(&self, boot_id: &str) -> bool {
        self.boot_id != boot_id
    }

    /// The mode the GPU should be in: the most permissive that a live holder wants.
    pub fn target(&self, idle_mode: Option<Mode>) -> Mode {
        let wishes = self.live_holders().map(|holder| self.wish(holder, idle_mode));
        wishes.max().or(idle_mode).unwrap_or(self.baseline.mode)
    }

    fn wish(&self, holder: &Holder, idle_mode: Option<Mode>) -> Mode {
        holder.wants.mode.or(idle_mode).unwrap_or(self.baseline.mode)
    }

    pub fn live_holders(&self) -> impl Iterator<Item = &Holder> {
        self.holders.iter().filter(|holder| !holder.ended)
    }

    /// Whether an earlier attempt to put the GPU back did not finish.
    pub fn awaits_restore(&self) -> bool {
        self.holders.is_empty() || self.holders.iter().any(|holder| holder.ended)
    }

    /// Adds a holder, and returns the other jobs that it took the GPU from. Unless the GPU is
    /// shared, or a job is known to be alive, its going to a newcomer proves that job over.
    pub fn admit(&mut self, newcomer: Holder, shared: bool) -> Vec<Holder> {
        self.holders
            .retain(|holder| holder.scheduler != newcomer.scheduler || holder.job != newcomer.job);
        let stays = |holder: &Holder| !holder.ended && (shared || holder.alive_while.is_some());
        let displaced = self.holders.extract_if(.., |holder| !stays(holder)).collect();
        self.holders.push(newcomer);
        displaced
    }

    /// Marks the chosen holders as over.
    pub fn end(&mut self, is_chosen: impl Fn(&Holder) -> bool) {
        for holder in &mut self.holders {
            holder.ended |= is_chosen(holder);
        }
    }

    /// What is left to record once the GPU is in its target state.
    pub fn settled(mut self) -> Option<Self> {
        self.holders.retain(|holder| !holder.ended);
        (!self.holders.is_empty()).then_some(self)
    }

    /// What to tell a holder whose wish has given way to another job's.
    pub fn overruling(&self, wanted: Option<Mode>, idle_mode: Option<Mode>) -> Option<String> {
        let target = self.target(idle_mode);
        let wanted = wanted.filter(|wanted| *wanted != target)?;
        let wants_target = |holder: &&Holder| self.wish(holder, idle_mode) == target;
        let winner = &self.live_holders().find(wants_target)?.job;
        Some(format!(
            "{} is in {target} mode, not {wanted}: job {winner} shares it, and the most \
             permissive request is in force",
            self.uuid
        ))
    }
}
