//! What a prolog has to tell a job's owner, kept until a hook that can reach them runs.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{LARGEST_FILE, PUBLIC, Spool, SpoolError, json_files, store};
use crate::job::{Job, JobId};
use crate::{files, trust};

const NOTES: &str = "notes";
const VERSION: u64 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Note {
    version: u64,
    pub scheduler: String,
    pub job: JobId,
    pub leader: Option<JobId>,
    pub uid: Option<u32>,
    #[serde(flatten)]
    pub tidings: Tidings,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Tidings {
    /// Why the job may not run.
    pub refusal: Option<String>,
    pub notices: Vec<String>,
    /// The scheduler's numbers for the GPUs that the prolog knew of, if the job may have more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prepared_gpus: Option<Vec<u32>>,
}

impl Tidings {
    pub fn is_empty(&self) -> bool {
        self.refusal.is_none() && self.notices.is_empty() && self.prepared_gpus.is_none()
    }
}

impl Spool {
    /// Replaces whatever an earlier run of the job left. With nothing to tell there is no note.
    pub fn leave_note(&self, job: &Job, tidings: Tidings) -> Result<(), SpoolError> {
        if tidings.is_empty() {
            return self.remove_note(job.scheduler, &job.id);
        }
        let note = Note {
            version: VERSION,
            scheduler: job.scheduler.to_owned(),
            job: job.id.clone(),
            leader: job.leader.clone(),
            uid: job.uid,
            tidings,
        };
        self.subfolder(NOTES, PUBLIC)?;
        store(&self.note_path(job.scheduler, &job.id), Some(&note))
    }

    pub fn remove_note(&self, scheduler: &str, job: &JobId) -> Result<(), SpoolError> {
        let path = self.note_path(scheduler, job);
        if trust::exists(&path)? { store(&path, None::<&Note>) } else { Ok(()) }
    }

    /// Every note that can be read and trusted.
    pub fn notes(&self) -> Vec<Note> {
        let read = |path: &PathBuf| {
            trust::exists(path).ok()?;
            let note: Note = serde_json::from_slice(&files::read(path, LARGEST_FILE).ok()?).ok()?;
            (*path == self.note_path(&note.scheduler, &note.job)).then_some(note)
        };
        json_files(&self.folder.join(NOTES)).unwrap_or_default().iter().filter_map(read).collect()
    }

    fn note_path(&self, scheduler: &str, job: &JobId) -> PathBuf {
        self.folder.join(NOTES).join(format!("{scheduler}.{job}.json"))
    }
}
