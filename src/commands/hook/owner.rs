//! Gets an epilog's words to the job's owner: the usage report to the job's standard output, and
//! health news to its standard error.

use std::time::Duration;

use super::courier;
use super::epilog;
use crate::job::Job;
use crate::node::context::RunContext;
use crate::node::report::{Event, Report};
use crate::node::usage;
use crate::os::syslog::Severity;
use crate::os::users_file::Groups;
use crate::os::worker::Deadline;
use crate::os::{output, text, wait};
use crate::scheduler::{Adapter, Stream};

const TIME_TO_WRITE: Duration = Duration::from_secs(5);
const LONGEST_RESERVE: Duration = Duration::from_secs(1);
/// This much is allowed even after a card that hangs has used up the run's time.
const LEAST_TIME_TO_PRINT: Duration = Duration::from_millis(100);

/// Ends an epilog's work early enough that a card that hangs leaves time to write to the job's files.
pub fn keep_time_in_reserve(context: &mut RunContext) {
    context.deadline = context.deadline.earlier_by(context.deadline.share(4, LONGEST_RESERVE));
}

/// Returns the report, if the site wants owners to have it. The report starts on a line of its own,
/// however the job's output ends.
pub fn summary(report: &Report, job: &Job, context: &RunContext) -> Option<String> {
    wants_summary(context).then(|| Some(format!("\n{}", epilog::usage_report(report, job)?)))?
}

fn wants_summary(context: &RunContext) -> bool {
    context.config.table::<usage::Settings>().summary
}

/// Returns the findings and notices, one a line.
pub fn news(report: &Report, job: &Job) -> Option<String> {
    // Several nodes of one job may write to the same file.
    let place = job.node_name.as_ref().map(|name| format!("on {name}: ")).unwrap_or_default();
    let line = |event: &Event| match event {
        Event::ForUser(text) | Event::HealthFinding { text, .. } => {
            Some(output::with_prefix(format!("{place}{text}")))
        }
        _ => None,
    };
    let silent = report.unanswered().map(|left| {
        output::with_prefix(format!(
            "{place}{} did not answer at the end of this job",
            left.card.uuid.short()
        ))
    });
    Some(text::distinct(report.events.iter().filter_map(line).chain(silent)).join("\n"))
        .filter(|lines| !lines.is_empty())
}

pub struct Owner<'a> {
    adapter: &'a dyn Adapter,
    job: &'a Job,
    context: &'a RunContext,
    deadline: Deadline,
    /// Without files, the epilog's own output is the job's, and its standard error has had the news.
    has_files: bool,
}

impl<'a> Owner<'a> {
    pub fn new(
        adapter: &'a dyn Adapter,
        job: &'a Job,
        context: &'a RunContext,
        deadline: Deadline,
        dry_run: bool,
    ) -> Self {
        let has_files = adapter.has_output_files() && !dry_run;
        Self { adapter, job, context, deadline, has_files }
    }

    /// This is an epilog's last act, so that a failure, which the user can cause at will, costs
    /// nothing else.
    pub fn tell(mut self, report: &Report) {
        self.deadline = self.deadline.shortened(1, TIME_TO_WRITE);
        let mut summary = summary(report, self.job, self.context);
        if self.has_files {
            summary.take().inspect(|text| self.send(Stream::Output, text));
            news(report, self.job).inspect(|text| self.send(Stream::Error, text));
        }
        if let Some(summary) = summary {
            // Standard output may be a full pipe, or a file on a mount that has stalled.
            let time = self.deadline.time_left().max(LEAST_TIME_TO_PRINT);
            wait::within(time, move || output::print(summary));
        }
    }

    fn send(&self, stream: Stream, text: &str) {
        if let Err(cause) = self.find_and_append(stream, text) {
            let problem = format!("cannot add to the output of job {}: {cause}", self.job.id);
            self.context.syslog.write(Severity::Notice, &problem);
            output::complain(problem);
        }
    }

    /// Most files are found with no question to the name service or the scheduler. Either may be
    /// slow, so each is asked only after a try without it.
    fn find_and_append(&self, stream: Stream, text: &str) -> Result<(), String> {
        let (job, deadline, guesses) = (self.job, self.deadline, self.adapter.output_paths(stream));
        let guess = |groups| match guesses.is_empty() {
            true => Ok(false),
            false => courier::append(text, || Ok(guesses.clone()), job, groups, deadline),
        };
        let ask = || self.adapter.ask_for_output_paths(stream, &self.context.config);
        if guess(Groups::Primary)?
            || guess(Groups::All)?
            || courier::append(text, ask, job, Groups::All, deadline)?
        {
            return Ok(());
        }
        Err(match guesses.first() {
            Some(path) => format!("there is no file {}", text::quoted(&path.to_string_lossy())),
            None => "its file was not found".to_owned(),
        })
    }
}
