//! A job on MIG instances. The job has no record on their cards, and by the time of its epilog the
//! scheduler may no longer name them, or a card may be lost.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{CLOSED, Holder, Spool, SpoolError, cannot, store};
use crate::gpu::{CardId, InstanceIds};
use crate::job::{Job, JobId};
use crate::os::files::if_present;

pub(super) const MIG: &str = "mig";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MigJob {
    pub boot_id: String,
    pub holder: Holder,
    /// The time of the job's first prolog.
    pub began: SystemTime,
    /// The scheduler's names for the instances. A scheduler may name only the card.
    pub instances: Vec<String>,
    /// A card that the prolog could not find is left out.
    pub parents: Vec<MigParent>,
}

/// A card in MIG mode.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MigParent {
    #[serde(flatten)]
    pub card: CardId,
    /// How often the card had had each Xid when the job began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xids: Option<BTreeMap<u32, u64>>,
    /// The last two fields are noted only for the job maps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nvml_index: Option<u32>,
    /// The job's own instances on this card.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub instances: Vec<InstanceIds>,
}

impl MigJob {
    pub fn cards(&self) -> impl Iterator<Item = &CardId> {
        self.parents.iter().map(|parent| &parent.card)
    }

    /// Whether a reboot has ended the job, or its scheduler's files show that it is over.
    pub fn is_stale(&self, boot_id: &str) -> bool {
        self.boot_id != boot_id || self.holder.ended
    }

    pub fn shares_an_instance_with(&self, other: &Self) -> bool {
        let is_others =
            |name: &String| other.instances.iter().any(|other| other.eq_ignore_ascii_case(name));
        self.instances.iter().any(is_others)
    }
}

impl Spool {
    pub fn running_mig_jobs(&self, boot_id: &str) -> Vec<MigJob> {
        self.mig_jobs().into_iter().filter(|job| !job.is_stale(boot_id)).collect()
    }

    /// Every MIG job that can be read and trusted, stale ones included.
    pub fn mig_jobs(&self) -> Vec<MigJob> {
        let folder = self.visible(MIG);
        // Most nodes never have one, and `exists` is the cheapest way to see that.
        let paths = folder.exists().then(|| self.json_files(&folder).ok()).flatten();
        paths.iter().flatten().filter_map(|path| self.read_mig_job(path)).collect()
    }

    /// The result may be of another run of the job, or of an earlier boot.
    pub fn mig_job(&self, job: &Job) -> Option<MigJob> {
        let path = self.mig_job_path(job.scheduler, &job.id);
        path.exists().then(|| self.read_mig_job(&path))?
    }

    pub fn store_mig_job(&self, job: &MigJob) -> Result<(), SpoolError> {
        self.subfolder(MIG, CLOSED)?;
        store(&self.mig_job_path(&job.holder.scheduler, &job.holder.job), Some(job))?;
        self.show_mig_job(job)
    }

    pub(super) fn show_mig_job(&self, job: &MigJob) -> Result<(), SpoolError> {
        let own = MigJob { holder: job.holder.for_owner(), ..job.clone() };
        self.show_to(
            job.holder.uid,
            &inner_path(&job.holder.scheduler, &job.holder.job),
            Some(&own),
        )
    }

    /// Returns `false` if another run has removed the job first.
    pub fn remove_mig_job(&self, job: &MigJob) -> Result<bool, SpoolError> {
        let inner = inner_path(&job.holder.scheduler, &job.holder.job);
        self.show_to(job.holder.uid, &inner, None::<&MigJob>)?;
        let path = self.folder.join(inner);
        Ok(if_present(fs::remove_file(&path)).map_err(cannot("remove", &path))?.is_some())
    }

    /// Removes damaged files, and the drafts of runs that were killed. No epilog would find either.
    pub fn remove_unreadable_mig_jobs(&self, longest_run: Duration) {
        let folder = self.folder.join(MIG);
        let entries = self.trusted.has(&folder).ok().and_then(|_| fs::read_dir(&folder).ok());
        for entry in entries.into_iter().flatten().flatten() {
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            if self.read_mig_job(&entry.path()).is_none() && age() > Some(longest_run) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    fn read_mig_job(&self, path: &Path) -> Option<MigJob> {
        let mut job: MigJob = serde_json::from_slice(&self.read_trusted(path)?).ok()?;
        job.holder.end_if_vanished();
        path.ends_with(inner_path(&job.holder.scheduler, &job.holder.job)).then_some(job)
    }

    fn mig_job_path(&self, scheduler: &str, job: &JobId) -> PathBuf {
        self.folder.join(inner_path(scheduler, job))
    }
}

fn inner_path(scheduler: &str, job: &JobId) -> PathBuf {
    format!("{MIG}/{scheduler}.{job}.json").into()
}
