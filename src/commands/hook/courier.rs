//! A worker that takes on a job's owner's rights, and appends one text to a file of theirs.
//!
//! The file may be on a mount that has stalled, so the hook never writes to it itself.

use std::error::Error;
use std::io::{self, PipeWriter, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use crate::job::Job;
use crate::os::accounts;
use crate::os::users_file::{self, Groups};
use crate::os::worker::{Deadline, Worker, WorkerError};
use crate::scheduler::SchedulerError;

/// It can be started before the text is known, and does nothing until it has the text.
pub struct Courier {
    worker: Worker<Result<bool, String>>,
    /// Closing this pipe tells the worker that the text is whole.
    text: Option<PipeWriter>,
}

impl Courier {
    /// `deadline` limits the questions to the name service.
    pub fn start(
        job: &Job,
        groups: Groups,
        paths: &dyn Fn() -> Result<Vec<PathBuf>, SchedulerError>,
        deadline: Deadline,
    ) -> io::Result<Self> {
        let (input, text) = io::pipe()?;
        let append = || -> Result<bool, Box<dyn Error>> {
            let text = io::read_to_string(&input)?;
            // This may run a program, which the user could take over if it ran under their uid.
            let paths = paths()?;
            if paths.is_empty() || text.is_empty() {
                return Ok(false);
            }
            become_owner(job, groups, deadline)?;
            Ok(users_file::append_to_first(&paths, &text, groups)?)
        };
        let worker = Worker::start((), Some(input.as_raw_fd()), |(), results| {
            results.send(append().map_err(|error| error.to_string()));
        });
        Ok(Self { worker, text: Some(text) })
    }

    /// Has the worker append `text`, and a line break, to the first of the paths that exists.
    pub fn hand_over(&mut self, text: &str) {
        // If the worker has died, `finish` says how.
        let _ = self.text.take().map(|mut pipe| pipe.write_all(format!("{text}\n").as_bytes()));
    }

    /// Waits for the worker, and says whether it has found a file for its text.
    pub fn finish(self, deadline: Deadline) -> Result<bool, String> {
        drop(self.text);
        let (mut results, finished) = self.worker.finish(deadline);
        results.pop().unwrap_or_else(|| match finished {
            Err(WorkerError::TimedOut { awaited, .. }) => Err(format!("no answer from {awaited}")),
            finished => finished.map(|()| false).map_err(|error| error.to_string()),
        })
    }
}

fn become_owner(job: &Job, groups: Groups, deadline: Deadline) -> Result<(), Box<dyn Error>> {
    let (uid, gid) = (job.uid.zip(job.gid))
        .or_else(|| accounts::ids_of(job.uid, job.user.as_deref(), deadline))
        .ok_or("the name service does not know the job's owner")?;
    let others = (groups == Groups::All).then(|| accounts::groups_of(uid, gid, deadline));
    Ok(users_file::become_user(uid, gid, &others.unwrap_or_default())?)
}
