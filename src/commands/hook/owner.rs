//! Gets an epilog's words to the job's owner: the usage report to the job's standard output, and
//! health news to its standard error. Under PBS a prolog's notices need help too.

use std::time::Duration;

use super::Hook;
use super::courier::{self, Text};
use crate::config::Config;
use crate::job::Job;
use crate::node::event::{Event, Message};
use crate::node::report::Report;
use crate::node::usage::{self, GpuUsage, JobUsage};
use crate::os::syslog::Severity;
use crate::os::users_file::Groups;
use crate::os::worker::Deadline;
use crate::os::{host, output, text, wait};
use crate::scheduler::{OutputFile, Stream};

const TIME_TO_WRITE: Duration = Duration::from_secs(5);
/// This much is allowed even after a card that hangs has used up the run's time.
const LEAST_TIME_TO_PRINT: Duration = Duration::from_millis(100);
const AFTER_FAULT: &str = "this job's GPUs may not be as it expects, because the host has a fault";

/// This may leave a thread behind, so no worker can be started afterwards.
pub fn tell(hook: &Hook, job: &Job, report: &Report) {
    let is_part = job.nodes > Some(1) && hook.context.config.site_dir.is_some();
    let hint = &match is_part {
        true => format!("\n  For all the job's nodes, run: gpumode usage --job {}", job.id),
        false => String::new(),
    };
    let deadline = hook.whole_run.shortened(1, TIME_TO_WRITE);
    let summary = summary(report, job, &hook.context.config);
    if hook.adapter.has_output_files() && !hook.dry_run {
        let summary = summary.map(|usage| {
            move |array_task| format!("\n{}{hint}", JobUsage { array_task, ..usage.clone() })
        });
        let news = news(report, job, |_| true).map(|news| move |_| news.clone());
        let texts = [
            (Stream::Output, summary.as_ref().map(|text| text as Text)),
            (Stream::Error, news.as_ref().map(|text| text as Text)),
        ];
        for (stream, text) in texts {
            if let Some(Err(cause)) = text.map(|text| append(text, stream, hook, job, deadline)) {
                let problem = format!("cannot add to the output of job {}: {cause}", job.id);
                hook.context.syslog.write(Severity::Notice, &problem);
                output::complain(problem);
            }
        }
    // Without files, the epilog's own output is the job's, and its standard error has had the news.
    } else if let Some(summary) = summary {
        // Standard output may be a full pipe, or a file on a mount that has stalled.
        wait::within(deadline.time_left().max(LEAST_TIME_TO_PRINT), move || {
            output::print(format!("\n{summary}"))
        });
    }
}

/// Prints a prolog's notices apart from the administrator's messages, for a caller that passes them on.
pub fn relay_notices(hook: &Hook, report: &Report) {
    if !hook.adapter.relays_notices() || hook.dry_run {
        return;
    }
    let overruled = report.events().iter().filter(|event| matches!(event, Event::Overruled(_)));
    let told = report.notices().chain(overruled.filter_map(Event::message));
    // A job starts after a fault only under `on_fault = "continue"`. The fault's own text has remedies.
    let fault = report.fault_for_owner().map(|_| AFTER_FAULT.to_owned());
    for text in text::distinct(told.map(|notice| notice.text).chain(fault)) {
        output::print(output::with_prefix(text));
    }
}

/// Returns the usage report, if the site wants owners to have it and the job has used a GPU here. The
/// caller starts it on a line of its own, however the job's output ends.
pub fn summary(report: &Report, job: &Job, config: &Config) -> Option<JobUsage> {
    let own =
        report.departures().filter(|left| left.scheduler == job.scheduler && left.job == job.id);
    let node = Some(job.node_name.clone().unwrap_or_else(host::own_name));
    let gpus = Vec::from_iter(own.filter_map(|left| {
        let (node, card, usage) = (node.clone(), left.card.clone(), left.usage.clone()?);
        Some(GpuUsage { node, card, has_reported: true, usage })
    }));
    if gpus.is_empty() || !config.table::<usage::Settings>().summary {
        return None;
    }
    let mut usage = JobUsage::new(job.scheduler, &job.id.to_string(), gpus);
    usage.drop_earlier_runs();
    Some(usage)
}

/// Returns the notices, one a line. `is_true` can leave some out.
pub fn news(report: &Report, job: &Job, is_true: impl Fn(&Message) -> bool) -> Option<String> {
    let told = report.notices().filter(is_true).map(|notice| notice.text);
    let silent = report
        .unanswered()
        .map(|left| format!("{} did not answer at the end of this job", left.card.uuid.short()));
    // Several nodes of one job may write to the same file.
    let place = job.node_name.as_ref().map(|name| format!("on {name}: ")).unwrap_or_default();
    let lines = told.chain(silent).map(|text| output::with_prefix(format!("{place}{text}")));
    Some(text::distinct(lines).join("\n")).filter(|lines| !lines.is_empty())
}

/// Most files are found with no question to the name service or the scheduler. Either may be slow,
/// so each is asked only after a try without it.
fn append(
    text: Text,
    stream: Stream,
    hook: &Hook,
    job: &Job,
    deadline: Deadline,
) -> Result<(), String> {
    let guesses = hook.adapter.output_paths(stream);
    let guessed = || Ok(OutputFile { paths: guesses.clone(), array_task: None });
    let guess = |groups| match guesses.is_empty() {
        true => Ok(false),
        false => courier::append(text, guessed, job, groups, deadline),
    };
    let ask = || hook.adapter.ask_for_output_paths(stream, &hook.context.config);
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
