//! One file for each command. Each returns the process's exit status.

mod check;
pub mod cli;
mod close_files;
pub mod dispatch;
mod doctor;
mod features;
mod fleet;
mod history;
pub mod hook;
mod job_env;
mod job_filter;
mod jsv;
mod load_sensor;
mod metrics;
mod probe;
pub mod qgpu;
mod recover;
pub mod service;
mod set;
mod setup;
mod status;
mod step;
mod submit_filter;
mod sweep;
mod task_prolog;
mod usage;
mod validate;
pub mod verdict;

use std::io;

use anstyle::Style;

use crate::config::{Config, TableParser};
use crate::gpu::SimulatorError;
use crate::gpu::device_file;
use crate::job::Outcome;
use crate::job::submission::{self, SubmitError};
use crate::node::context::{ContextArgs, RunContext};
use crate::node::history::Invocation;
use crate::node::report::Report;
use crate::node::site::{Reader, Site};
use crate::node::spool::Holder;
use crate::node::{EndedJobs, NodeError, WorkerContext, audit, health, site};
use crate::os::output::{self, Table, or_dash};
use crate::os::syslog::Severity;
use crate::os::watchdog;
use crate::os::worker::{self, Deadline, WorkerError};
use crate::scheduler;
use crate::scheduler::Scheduler;

pub const FAILURE: u8 = 1;
pub const USAGE: u8 = 2;

fn open_context(args: &ContextArgs) -> Result<RunContext, SimulatorError> {
    RunContext::open(args, &table_parsers(), scheduler::cgroup::LOOKUP)
}

/// Lists the parsers of the configuration's tables that the `config` module does not know.
pub fn table_parsers() -> Vec<TableParser> {
    [scheduler::table_parsers(), vec![health::TABLE, crate::node::usage::TABLE]].concat()
}

/// Asks each holder's scheduler, and returns the holders whose jobs have left this node.
fn ended_holders(holders: Vec<Holder>, config: &Config, deadline: Deadline) -> Vec<Holder> {
    let of_scheduler = |scheduler: &Scheduler| {
        let own: Vec<Holder> =
            holders.iter().filter(|holder| holder.scheduler == scheduler.name).cloned().collect();
        let ended = (scheduler.ended_jobs)(Holder::jobs_of(&own), config, deadline);
        own.into_iter().filter(move |holder| holder.is_among(&ended))
    };
    scheduler::ALL.into_iter().flat_map(of_scheduler).collect()
}

/// Opens the context and runs `command` in it, or prints why it cannot be opened.
pub fn with_context(context_args: &ContextArgs, command: impl FnOnce(&mut RunContext) -> u8) -> u8 {
    match open_context(context_args) {
        Ok(mut context) => {
            let status = command(&mut context);
            site::send_news(&context);
            status
        }
        Err(error) => {
            output::complain(error);
            FAILURE
        }
    }
}

/// Runs `work` on the site's folder. `fail` prints a sentence, and returns the exit status for it.
fn read_site<T>(
    context: &RunContext,
    fail: impl Fn(String) -> u8 + Sync,
    work: impl FnOnce(&Reader) -> io::Result<T>,
) -> Result<T, u8> {
    let Some(folder) = &context.config.site_dir else {
        return Err(fail("site_dir is not set in the configuration".to_owned()));
    };
    let site = || Site::at(folder, context.is_simulated(), context.deadline);
    let awaited = format!("site_dir {}", folder.display());
    // A worker first finds out whether the file server answers, since this process can go on without it.
    let first_look = worker::ask(context.deadline, || {
        let _waiting = worker::waiting_for(&awaited);
        site()?.read(|reader| Ok(reader.first_month()))
    });
    first_look.map_err(&fail)?;
    let limit = context.config.timeout;
    let give_up =
        || fail(WorkerError::TimedOut { awaited: vec![awaited.clone()], limit }.to_string());
    watchdog::watch(limit, give_up, || site()?.read(work)).map_err(|error| fail(error.to_string()))
}

fn fail(cause: String) -> u8 {
    output::complain(cause);
    FAILURE
}

/// Takes jobs off their GPUs, and removes the notes that those jobs have not read.
fn release(
    context: &RunContext,
    node: &WorkerContext,
    ended_jobs: &EndedJobs,
) -> Result<(), NodeError> {
    node.release_mig_jobs(ended_jobs)?;
    node.release(ended_jobs)?;
    for note in context.spool.notes().iter().filter(|_| !node.dry_run) {
        if ended_jobs.include(&note.scheduler, &note.job) {
            context.spool.remove_note(&note.scheduler, &note.job, note.uid)?;
        }
    }
    Ok(())
}

/// Prints a run's messages. A run that is not a dry run also goes to syslog and the history.
fn announce(context: &RunContext, run: &Invocation, details: &str, report: &Report, dry_run: bool) {
    if !dry_run {
        audit::log(context, run, details, report, run.entries(report));
    }
    report.all_messages().into_iter().for_each(output::complain);
}

/// Under `observe`, a check at submission only tells of a refusal, and logs it.
fn unless_observing(
    verdict: Result<(), SubmitError>,
    context: &RunContext,
) -> Result<(), SubmitError> {
    match verdict {
        Err(SubmitError::Refused(why)) if context.config.observe => {
            let words = submission::observed_refusal(&why);
            context.syslog.write(Severity::Notice, &format!("submission observe=true | {words}"));
            output::complain(words);
            Ok(())
        }
        verdict => verdict,
    }
}

fn exit_status(report: &Report) -> u8 {
    if report.outcome() == Outcome::Done { 0 } else { FAILURE }
}

fn print_changes(report: &Report, dry_run: bool) {
    let changes = report.changes();
    if changes.is_empty() {
        if report.outcome() == Outcome::Done && report.all_messages().is_empty() {
            output::print("Nothing to do.");
        }
        return;
    }
    let [before, after] = if dry_run { ["NOW", "WOULD BE"] } else { ["WAS", "NOW"] };
    let mut table = Table::new(&["DEVICE", "PCI", "UUID", before, after]);
    for change in changes {
        let unchanged = if change.after == change.before { " (no change)" } else { "" };
        let cells = [
            or_dash(change.card.minor.map(device_file)),
            or_dash(change.card.pci),
            change.card.uuid.to_string(),
            change.before.to_string(),
            format!("{}{unchanged}", change.after),
        ];
        table.add(Style::new(), &cells);
    }
    table.print();
}
