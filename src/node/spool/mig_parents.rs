//! The cards in MIG mode that a job runs on. The job has no record on them, and by the time of its
//! epilog the scheduler may no longer name them, or the card may be lost.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{PUBLIC, Spool, SpoolError, store};
use crate::gpu::{GpuUuid, PciId};
use crate::job::{Job, Run};

const MIG: &str = "mig";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MigParent {
    pub uuid: GpuUuid,
    pub pci: Option<PciId>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    run: Run,
    parents: Vec<MigParent>,
}

impl Spool {
    pub fn store_mig_parents(&self, job: &Job, parents: Vec<MigParent>) -> Result<(), SpoolError> {
        self.subfolder(MIG, PUBLIC)?;
        store(&self.mig_parents_path(job), Some(&Stored { run: job.run, parents }))
    }

    /// Returns the cards of this run of the job, or of an earlier run.
    pub fn mig_parents(&self, job: &Job) -> Vec<MigParent> {
        // Most jobs have no such file, and `exists` is the cheapest way to see that.
        let path = Some(self.mig_parents_path(job)).filter(|path| path.exists());
        path.and_then(|path| serde_json::from_slice::<Stored>(&self.read_trusted(&path)?).ok())
            .filter(|stored| !job.run.is_before(&stored.run))
            .map_or_else(Vec::new, |stored| stored.parents)
    }

    pub fn remove_mig_parents(&self, job: &Job) -> Result<(), SpoolError> {
        store(&self.mig_parents_path(job), None::<&Stored>)
    }

    fn mig_parents_path(&self, job: &Job) -> PathBuf {
        self.folder.join(MIG).join(format!("{}.{}.json", job.scheduler, job.id))
    }
}
