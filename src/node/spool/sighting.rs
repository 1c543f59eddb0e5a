//! Processes that a hook has found on a GPU, so that a later run can tell what the hook knew.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{CLOSED, Spool, SpoolError, store};
use crate::gpu::GpuUuid;
use crate::os::process::Process;

pub(super) const LEFTOVERS: &str = "leftovers";

/// One process on one GPU. Each sighting has its own file, which only the holder of the GPU's lock
/// writes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub boot_id: String,
    pub pid: u32,
    /// See [`Process::start_time`].
    pub start_time: u64,
    pub gpu: GpuUuid,
    pub minor: Option<u32>,
    /// The process was in the cgroup of a job that had ended.
    pub job_is_over: bool,
    /// A finished job has provably left the process.
    #[serde(default)]
    pub is_proven: bool,
    /// The process was spared only because a running job might own it.
    pub awaits_last_job: bool,
}

impl Sighting {
    pub fn is_of(&self, process: &Process, boot_id: &str) -> bool {
        self.boot_id == boot_id
            && self.pid == process.pid
            && Some(self.start_time) == process.start_time()
    }
}

impl Spool {
    /// Every sighting that can be read and trusted. An ordinary user can read none.
    pub fn sightings(&self) -> Vec<Sighting> {
        let folder = self.folder.join(LEFTOVERS);
        // Most nodes never have one, and this test is the cheaper way to see that.
        let paths = folder.exists().then(|| self.json_files(&folder).ok()).flatten();
        let read = |path: &PathBuf| serde_json::from_slice(&self.read_trusted(path)?).ok();
        paths.iter().flatten().filter_map(read).collect()
    }

    pub fn store_sighting(&self, sighting: &Sighting) -> Result<(), SpoolError> {
        self.subfolder(LEFTOVERS, CLOSED)?;
        store(&self.sighting_path(sighting), Some(sighting))
    }

    pub fn remove_sighting(&self, sighting: &Sighting) -> Result<(), SpoolError> {
        store(&self.sighting_path(sighting), None::<&Sighting>)
    }

    fn sighting_path(&self, Sighting { gpu, pid, start_time, .. }: &Sighting) -> PathBuf {
        self.folder.join(LEFTOVERS).join(format!("{gpu}.{pid}.{start_time}.json"))
    }
}
