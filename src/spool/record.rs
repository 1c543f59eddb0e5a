//! One GPU's record, and the state that follows from it. No I/O.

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
        let idle = idle_mode.unwrap_or(self.baseline.mode);
        self.live_holders().map(|holder| holder.wants.mode.unwrap_or(idle)).max().unwrap_or(idle)
    }

    pub fn live_holders(&self) -> impl Iterator<Item = &Holder> {
        self.holders.iter().filter(|holder| !holder.ended)
    }

    /// Whether an earlier attempt to put the GPU back did not finish.
    pub fn awaits_restore(&self) -> bool {
        self.holders.is_empty() || self.holders.iter().any(|holder| holder.ended)
    }

    /// Adds a holder, and returns the jobs that it took the GPU from. Unless the GPU is shared,
    /// the scheduler's giving it to a newcomer proves that they are over.
    pub fn admit(&mut self, newcomer: Holder, shared: bool) -> Vec<Holder> {
        self.holders.retain(|holder| {
            !holder.ended && (holder.scheduler != newcomer.scheduler || holder.job != newcomer.job)
        });
        let displaced = if shared { Vec::new() } else { std::mem::take(&mut self.holders) };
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
        Some(format!(
            "{} is in {target} mode, not {wanted}: another job shares it, and the most \
             permissive request is in force",
            self.uuid
        ))
    }
}
