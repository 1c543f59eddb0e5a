//! Appends what an epilog has found to the job's output, where the scheduler would drop it.

use std::error::Error;
use std::time::Duration;

use crate::job::Job;
use crate::node::report::{Event, Report};
use crate::node::site::Site;
use crate::os::worker::{self, Deadline};
use crate::os::{accounts, output, text, users_file};
use crate::scheduler::Adapter;

const TIME_TO_WRITE: Duration = Duration::from_secs(3);

/// A failure is only a remark, because the user can cause one at will.
pub fn tell(report: &mut Report, adapter: &dyn Adapter, job: &Job, site: &Site) {
    // Several nodes of one job may write to the same file.
    let place = job.node_name.as_ref().map(|name| format!("on {name}: ")).unwrap_or_default();
    let line = |event: &Event| match event {
        Event::Notice(text) | Event::Unwell { text, .. } => {
            Some(output::signed(format!("{place}{text}")) + "\n")
        }
        _ => None,
    };
    let lines = text::distinct(report.events.iter().filter_map(line)).concat();
    if lines.is_empty() || !adapter.may_have_output_file() {
        return;
    }
    // The file may be on a mount that has stalled, so a worker of its own writes to it.
    let deadline = site.deadline.shortened(3, TIME_TO_WRITE);
    let (failures, finished) = worker::run(deadline, (), |(), failures| {
        append(&lines, adapter, job, site, deadline)
            .unwrap_or_else(|error| failures.send(error.to_string()));
    });
    let unfinished = finished.err().map(|error| match error {
        worker::WorkerError::TimedOut { awaited, .. } => format!("no answer from {awaited}"),
        error => error.to_string(),
    });
    let remark = |cause| Event::Remark(format!("nothing was added to the job's output: {cause}"));
    report.events.extend(failures.into_iter().chain(unfinished).map(remark));
}

fn append(
    lines: &str,
    adapter: &dyn Adapter,
    job: &Job,
    site: &Site,
    deadline: Deadline,
) -> Result<(), Box<dyn Error>> {
    let paths = adapter.output_paths(&site.config)?;
    let Some(likeliest) = paths.first() else { return Ok(()) };
    let (uid, gid) = (job.uid.zip(job.gid))
        .or_else(|| accounts::ids_of(job.uid, job.user.as_deref(), site.deadline))
        .ok_or("the name service does not know the job's owner")?;
    users_file::become_user(uid, gid, &accounts::groups_of(uid, gid, deadline))?;
    let _waiting = worker::waiting_for("the file system");
    let path = paths.iter().find(|path| path.exists()).unwrap_or(likeliest);
    let name = text::quoted(&path.to_string_lossy());
    Ok(users_file::append(path, lines)
        .map_err(|error| format!("cannot append to {name}: {error}"))?)
}
