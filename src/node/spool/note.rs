//! What a prolog has to tell a job's owner, kept until a hook that can reach them runs.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{CLOSED, Spool, SpoolError, store};
use crate::job::{Job, JobId, Run};

pub(super) const NOTES: &str = "notes";
const VERSION: u64 = 1;
/// What an empty note stands for.
const UNWRITTEN_REFUSAL: &str =
    "request refused; the node's spool is full, so only its system log has the reason";

#[derive(Debug, Serialize, Deserialize)]
pub struct Note {
    version: u64,
    pub scheduler: String,
    pub job: JobId,
    #[serde(default, skip_serializing_if = "Run::is_unknown")]
    pub run: Run,
    pub leader: Option<JobId>,
    pub uid: Option<u32>,
    #[serde(flatten)]
    pub messages: JobMessages,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct JobMessages {
    /// Why the job may not run.
    pub refusal: Option<String>,
    pub notices: Vec<String>,
    /// The scheduler's numbers for the GPUs that the prolog knew of, if the job may have more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prepared_gpus: Option<Vec<u32>>,
}

impl JobMessages {
    pub fn is_empty(&self) -> bool {
        self.refusal.is_none() && self.notices.is_empty() && self.prepared_gpus.is_none()
    }
}

impl Spool {
    /// Replaces whatever an earlier run of the job left.
    pub fn leave_note(&self, job: &Job, messages: JobMessages) -> Result<(), SpoolError> {
        let path = self.note_path(job.scheduler, &job.id);
        if self.has_note_of_later_run(job) {
            return Ok(());
        }
        let note = Note {
            version: VERSION,
            scheduler: job.scheduler.to_owned(),
            job: job.id.clone(),
            run: job.run,
            leader: job.leader.clone(),
            uid: job.uid,
            messages,
        };
        self.subfolder(NOTES, CLOSED)?;
        store(&path, Some(&note)).and_then(|()| self.show_note(&note)).inspect_err(|_| {
            let copy = job
                .uid
                .and_then(|uid| self.make_room_for(uid, &inner_path(job.scheduler, &job.id)).ok());
            // An empty file needs no room, and still stops the job.
            for path in [path].into_iter().chain(copy) {
                let _ = match note.messages.refusal {
                    Some(_) => File::create(path).map(drop),
                    None => std::fs::remove_file(path),
                };
            }
        })
    }

    pub(super) fn show_note(&self, note: &Note) -> Result<(), SpoolError> {
        self.show_to(note.uid, &inner_path(&note.scheduler, &note.job), Some(note))
    }

    /// Removes the note of this run of the job, or of an earlier run.
    pub fn remove_own_note(&self, job: &Job) -> Result<(), SpoolError> {
        if self.has_note_of_later_run(job) {
            return Ok(());
        }
        self.remove_note(job.scheduler, &job.id, job.uid)
    }

    pub fn remove_note(
        &self,
        scheduler: &str,
        job: &JobId,
        uid: Option<u32>,
    ) -> Result<(), SpoolError> {
        self.show_to(uid, &inner_path(scheduler, job), None::<&Note>)?;
        let path = self.note_path(scheduler, job);
        // Most jobs have no note, and the first test is the cheaper way to see that.
        if path.exists() && self.trusted.has(&path)? { store(&path, None::<&Note>) } else { Ok(()) }
    }

    /// Every note that can be read and trusted.
    pub fn notes(&self) -> Vec<Note> {
        let paths = self.json_files(&self.visible(NOTES)).unwrap_or_default();
        paths.iter().filter_map(|path| self.read_note(path)).collect()
    }

    /// Whether a job without a record has a note. Only one scheduler's prologs leave notes.
    pub fn has_notes_for_every_scheduler(&self) -> bool {
        self.count_schedulers() <= usize::from(self.folder.join(NOTES).exists())
    }

    fn has_note_of_later_run(&self, job: &Job) -> bool {
        let note = || self.read_note(&self.note_path(job.scheduler, &job.id));
        !job.run.is_unknown() && note().is_some_and(|note| job.run.is_before(&note.run))
    }

    fn read_note(&self, path: &Path) -> Option<Note> {
        let bytes = self.read_trusted(path)?;
        if bytes.is_empty() {
            let (scheduler, job) = path.file_stem()?.to_str()?.split_once('.')?;
            let refusal = Some(UNWRITTEN_REFUSAL.to_owned());
            return Some(Note {
                version: VERSION,
                scheduler: scheduler.to_owned(),
                job: job.parse().ok()?,
                run: Run::default(),
                leader: None,
                uid: None,
                messages: JobMessages { refusal, ..JobMessages::default() },
            });
        }
        let note: Note = serde_json::from_slice(&bytes).ok()?;
        path.ends_with(inner_path(&note.scheduler, &note.job)).then_some(note)
    }

    fn note_path(&self, scheduler: &str, job: &JobId) -> PathBuf {
        self.folder.join(inner_path(scheduler, job))
    }
}

fn inner_path(scheduler: &str, job: &JobId) -> PathBuf {
    format!("{NOTES}/{scheduler}.{job}.json").into()
}
