//! What a run leaves behind: a line in syslog, entries in the history, and a tally of trouble.

use nix::unistd::getuid;

use super::context::RunContext;
use super::history::{self, Entry, Invocation};
use super::report::Report;
use super::spool::Tally;
use crate::job::Outcome;
use crate::os::syslog::Severity;
use crate::os::{accounts, output, text};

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
