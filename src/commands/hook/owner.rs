//! Gets an epilog's words to the job's owner: the usage report to the job's standard output, and
//! health news to its standard error.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use super::epilog;
use crate::job::Job;
use crate::node::report::{Event, Report};
use crate::node::site::Site;
use crate::node::usage;
use crate::os::syslog::Severity;
use crate::os::users_file::{self, Groups};
use crate::os::worker::{self, Deadline, WorkerError};
use crate::os::{accounts, output, text, wait};
use crate::scheduler::{Adapter, SchedulerError, Stream};

const TIME_TO_WRITE: Duration = Duration::from_secs(5);
const LONGEST_RESERVE: Duration = Duration::from_secs(1);
/// This much is allowed even after a card that hangs has used up the run's time.
const LEAST_TIME_TO_PRINT: Duration = Duration::from_millis(100);

/// Ends an epilog's work early enough that a card that hangs leaves time to write to the job's files.
pub fn keep_time_in_reserve(site: &mut Site) {
    site.deadline = site.deadline.earlier_by(site.deadline.share(4, LONGEST_RESERVE));
}

/// Returns the report, if the site wants owners to have it. The report starts on a line of its own,
/// however the job's output ends.
pub fn summary(report: &Report, job: &Job, site: &Site) -> Option<String> {
    let is_wanted = site.config.table::<usage::Settings>().summary;
    is_wanted.then(|| Some(format!("\n{}", epilog::usage_report(report, job)?)))?
}

/// Returns the findings and notices, one a line.
pub fn news(report: &Report, job: &Job) -> Option<String> {
    // Several nodes of one job may write to the same file.
    let place = job.node_name.as_ref().map(|name| format!("on {name}: ")).unwrap_or_default();
    let line = |event: &Event| match event {
        Event::Notice(text) | Event::Unwell { text, .. } => {
            Some(output::signed(format!("{place}{text}")))
        }
        _ => None,
    };
    let silent = report.unanswered().map(|left| {
        output::signed(format!(
            "{place}{} did not answer at the end of this job",
            left.uuid.short()
        ))
    });
    Some(text::distinct(report.events.iter().filter_map(line).chain(silent)).join("\n"))
        .filter(|lines| !lines.is_empty())
}

/// This is an epilog's last act, so that a failure, which the user can cause at will, costs nothing
/// else.
pub fn tell(
    report: &Report,
    adapter: &dyn Adapter,
    job: &Job,
    site: &Site,
    deadline: Deadline,
    dry_run: bool,
) {
    let deadline = deadline.shortened(1, TIME_TO_WRITE);
    let mut summary = summary(report, job, site);
    // Otherwise the epilog's own output is the job's, and its standard error has had the news.
    if adapter.has_output_files() && !dry_run {
        let owner = Owner { adapter, job, site, deadline };
        summary.take().inspect(|text| owner.send(Stream::Output, text));
        news(report, job).inspect(|text| owner.send(Stream::Error, text));
    }
    let energy = site.config.energy_summary.then(|| epilog::energy_summary(report)).flatten();
    let texts = Vec::from_iter(energy.map(output::signed).into_iter().chain(summary));
    if !texts.is_empty() {
        // Standard output may be a full pipe, or a file on a mount that has stalled.
        let time = deadline.time_left().max(LEAST_TIME_TO_PRINT);
        wait::within(time, move || output::print(texts.join("\n")));
    }
}

struct Owner<'a> {
    adapter: &'a dyn Adapter,
    job: &'a Job,
    site: &'a Site,
    deadline: Deadline,
}

impl Owner<'_> {
    fn send(&self, stream: Stream, text: &str) {
        if let Err(cause) = self.find_and_append(stream, &format!("{text}\n")) {
            let problem = format!("cannot add to the output of job {}: {cause}", self.job.id);
            self.site.syslog.write(Severity::Notice, &problem);
            output::complain(problem);
        }
    }

    /// Most files are found with no question to the name service or the scheduler. Either may be
    /// slow, so each is asked only after a try without it.
    fn find_and_append(&self, stream: Stream, text: &str) -> Result<(), String> {
        let guesses = self.adapter.output_paths(stream);
        let guess = |groups| match guesses.is_empty() {
            true => Ok(false),
            false => self.append(text, groups, || Ok(guesses.clone())),
        };
        let ask = || self.adapter.ask_for_output_paths(stream, &self.site.config);
        if guess(Groups::Primary)? || guess(Groups::All)? || self.append(text, Groups::All, ask)? {
            return Ok(());
        }
        Err(match guesses.first() {
            Some(path) => format!("there is no file {}", text::quoted(&path.to_string_lossy())),
            None => "its file was not found".to_owned(),
        })
    }

    /// Appends to the first of `paths` that exists, and says whether any does. A file may be on a
    /// mount that has stalled, so a worker of its own writes to it.
    fn append(
        &self,
        text: &str,
        groups: Groups,
        paths: impl FnOnce() -> Result<Vec<PathBuf>, SchedulerError>,
    ) -> Result<bool, String> {
        let work = || -> Result<bool, Box<dyn Error>> {
            // This may run a program, which the user could take over if it ran under their uid.
            let paths = paths()?;
            if paths.is_empty() {
                return Ok(false);
            }
            self.become_owner(groups)?;
            Ok(users_file::append_to_first(&paths, text, groups)?)
        };
        let (mut results, finished) = worker::run(self.deadline, (), |(), results| {
            results.send(work().map_err(|error| error.to_string()));
        });
        results.pop().unwrap_or_else(|| match finished {
            Err(WorkerError::TimedOut { awaited, .. }) => Err(format!("no answer from {awaited}")),
            finished => finished.map(|()| false).map_err(|error| error.to_string()),
        })
    }

    fn become_owner(&self, groups: Groups) -> Result<(), Box<dyn Error>> {
        let (job, deadline) = (self.job, self.deadline);
        let (uid, gid) = (job.uid.zip(job.gid))
            .or_else(|| accounts::ids_of(job.uid, job.user.as_deref(), deadline))
            .ok_or("the name service does not know the job's owner")?;
        let others = (groups == Groups::All).then(|| accounts::groups_of(uid, gid, deadline));
        Ok(users_file::become_user(uid, gid, &others.unwrap_or_default())?)
    }
}
