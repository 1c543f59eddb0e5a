//! Appends a text to a file of a job's owner, with that owner's rights.
//!
//! The file may be on a mount that has stalled, so a worker writes to it, and never the hook itself.

use std::error::Error;

use crate::job::Job;
use crate::os::accounts;
use crate::os::users_file::{self, Groups};
use crate::os::worker::{self, Deadline, WorkerError};
use crate::scheduler::{OutputFile, SchedulerError};

/// Makes the text, given the job's name in its array if that is known.
pub type Text<'a> = &'a dyn Fn(Option<String>) -> String;

/// Appends `text` and a line break to the first of the file's paths that exists. Returns whether any does.
pub fn append(
    text: Text,
    file: impl FnOnce() -> Result<OutputFile, SchedulerError>,
    job: &Job,
    groups: Groups,
    deadline: Deadline,
) -> Result<bool, String> {
    let append = || -> Result<bool, Box<dyn Error>> {
        // This may run a program, which the user could take over if it ran under their uid.
        let OutputFile { paths, array_task } = file()?;
        if paths.is_empty() {
            return Ok(false);
        }
        let (uid, gid) = (job.uid.zip(job.gid))
            .or_else(|| accounts::ids_of(job.uid, job.user.as_deref(), deadline))
            .ok_or("the name service does not know the job's owner")?;
        let others = (groups == Groups::All).then(|| accounts::groups_of(uid, gid, deadline));
        users_file::become_user(uid, gid, &others.unwrap_or_default())?;
        Ok(users_file::append_to_first(&paths, &(text(array_task) + "\n"), groups)?)
    };
    let (mut results, finished) = worker::run(deadline, (), |(), results| {
        results.send(append().map_err(|error| error.to_string()));
    });
    results.pop().unwrap_or_else(|| match finished {
        Err(WorkerError::TimedOut { awaited, .. }) => {
            Err(format!("no answer from {}", worker::listed(&awaited)))
        }
        finished => finished.map(|()| false).map_err(|error| error.to_string()),
    })
}
