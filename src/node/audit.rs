//! What a run leaves behind: a line in syslog, entries in the history, the story, and a tally of trouble.

use std::cell::LazyCell;
use std::sync::atomic::Ordering;

use nix::unistd::getuid;

use super::context::RunContext;
use super::health::{self, Examination, SignalName, Story, StoryError, Turn};
use super::history::{self, Action, Entry, Invocation};
use super::report::Report;
use super::spool::Tally;
use crate::job::Outcome;
use crate::os::syslog::Severity;
use crate::os::{accounts, clock, output, text};

/// A failure to log never fails the run. `details` are more words for the log line.
pub fn log(
    context: &RunContext,
    run: &Invocation,
    details: &str,
    report: &Report,
    entries: Vec<Entry>,
) {
    let (severity, line) = report.log_line(&describe_run(run, details));
    context.syslog.write(severity, &line);
    let _ = match report.outcome() {
        Outcome::Refused => context.spool.count(Tally::Refusals),
        Outcome::Fault => context.spool.count(Tally::Faults),
        Outcome::Done | Outcome::Shortage => Ok(()),
    };
    add_to_history(context, entries);
}

/// Logs an entry that is not about a job, to both syslog and the history.
pub fn log_entry(context: &RunContext, severity: Severity, entry: Entry) {
    let message = entry.message.as_deref().unwrap_or_default();
    context
        .syslog
        .write(severity, &format!("{} outcome={} | {message}", entry.action, entry.outcome));
    add_to_history(context, vec![entry]);
}

/// Has the story take in what a run has seen, and gives the history each finding that this raises or
/// clears. `change` is made to the story too. Returns why the story will not outlast a reboot, if so.
pub fn remember<'e>(
    context: &RunContext,
    examinations: impl Iterator<Item = &'e Examination>,
    change: impl Fn(&mut Story),
) -> Option<StoryError> {
    let (examinations, now) = (Vec::from_iter(examinations), clock::unix_seconds());
    if examinations.is_empty() || context.spool.is_another_users() {
        return None;
    }
    let level_of_repeats =
        context.config.table::<health::Settings>().level_named(SignalName::Repeats);
    let stored = context.story_file().update(|story| {
        change(story);
        Vec::from_iter(
            examinations.iter().flat_map(|look| story.take_in(look, now, level_of_repeats)),
        )
    });
    // Without root there may be nowhere to write, and the next run of root's sees the same.
    let stored = stored.inspect_err(|error| log::debug!("nothing was stored: {error}")).ok()?;
    let entry = |turn: &Turn| match turn {
        Turn::Raised(it) => Entry::of_node(Action::Finding, Outcome::Done, &it.with_names(), &[it]),
        Turn::Cleared(it) => Entry::of_node(
            Action::Cleared,
            Outcome::Done,
            &format!("this has ended: {}", it.text),
            &[it],
        ),
    };
    add_to_history(context, stored.result.iter().map(entry).collect());
    stored.not_lasting
}

pub fn add_to_history(context: &RunContext, mut entries: Vec<Entry>) {
    let story = LazyCell::new(|| context.story_file().read());
    let node_name = LazyCell::new(|| context.spool.node_name());
    for entry in &mut entries {
        // A job brings the scheduler's name for the node, and the node's other entries must have the same.
        if entry.job.is_none() && node_name.is_some() {
            entry.node.clone_from(&node_name);
        }
        if let Some(card) = entry.gpu.as_ref().and_then(|gpu| story.card(gpu)) {
            (entry.serial, entry.minor) = (card.serial.clone(), entry.minor.or(card.minor));
        }
    }
    context.has_news.fetch_or(!entries.is_empty(), Ordering::Relaxed);
    let path = &context.config.history_file;
    if let Err(error) = history::append(path, &entries) {
        let problem = format!("cannot write the history {}: {error}", path.display());
        context.syslog.write(Severity::Warning, &problem);
    }
}

/// Returns the name of the person at the keyboard. The name is only logged, and decides nothing.
pub fn operator() -> Option<String> {
    let through_sudo = std::env::var("SUDO_USER").ok().filter(|_| getuid().is_root());
    through_sudo.or_else(accounts::caller)
}

fn describe_run(run: &Invocation, details: &str) -> String {
    let mut words = vec![run.action.to_string()];
    if let Some(job) = run.job {
        words.push(format!("scheduler={} job={}", job.scheduler, job.id));
        words.extend(run.step.map(|step| format!("step={step}")));
        words.push(format!("user={}", output::or_dash(job.user.as_deref().map(word))));
    }
    words.extend((!details.is_empty()).then(|| details.to_owned()));

    words.join(" ")
}

fn word(name: &str) -> String {
    let is_plain = name.is_empty() || text::is_word(name, "._-@");
    if is_plain { text::escaped(name) } else { text::quoted(name) }
}
