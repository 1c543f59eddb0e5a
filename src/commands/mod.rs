//! One file for each command. Each returns the process's exit status.

pub mod check;
pub mod doctor;
mod doubt;
pub mod epilog;
pub mod features;
pub mod history;
pub mod hook;
pub mod job_env;
pub mod jsv;
pub mod load_sensor;
pub mod metrics;
mod neighbours;
mod note;
mod other_types;
pub mod prolog;
pub mod qgpu;
pub mod recover;
pub mod set;
pub mod setup;
pub mod status;
pub mod step;
pub mod submit_filter;
pub mod sweep;
pub mod task_prolog;
pub mod validate;

use anstyle::Style;

use crate::audit;
use crate::cli::SiteArgs;
use crate::history::Run;
use crate::node::{Leavers, Node, NodeError};
use crate::output::{self, Table, device_file, or_dash};
use crate::report::{Outcome, Report};
use crate::site::Site;
use crate::survey::Survey;

pub const FAILURE: u8 = 1;
pub const USAGE: u8 = 2;

/// Runs `command` on the site, or says why there is none.
pub fn on_site(site: &SiteArgs, command: impl FnOnce(&mut Site) -> u8) -> u8 {
    match Site::open(site) {
        Ok(mut site) => command(&mut site),
        Err(error) => {
            output::complain(error);
            FAILURE
        }
    }
}

/// The survey, with a warning if prologs are in doubt, and whether they are.
fn survey(site: &Site) -> (Survey, bool) {
    let mut survey = Survey::take(site);
    let doubt = survey.cards.problem.is_none().then(|| doubt::lasting(site)).flatten();
    survey
        .warnings
        .extend(doubt.iter().map(|cause| format!("jobs' GPUs are left as they are: {cause}")));
    (survey, doubt.is_some())
}

/// Takes jobs off their GPUs, and drops what was still to be told to them.
fn release(site: &Site, node: &Node, leavers: &Leavers) -> Result<(), NodeError> {
    node.release(leavers)?;
    for note in site.spool.notes().iter().filter(|_| !node.dry_run) {
        if leavers.include(&note.scheduler, &note.job) {
            site.spool.remove_note(&note.scheduler, &note.job)?;
        }
    }
    Ok(())
}

/// Says what a run has to say, and unless it was a dry run logs it.
fn announce(site: &Site, run: &Run, details: &str, report: &Report, dry_run: bool) {
    if !dry_run {
        audit::log(site, run, details, report, run.entries(report));
    }
    report.all_messages().into_iter().for_each(output::complain);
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
            device_file(change.minor),
            or_dash(change.pci),
            change.uuid.to_string(),
            change.before.to_string(),
            format!("{}{unchanged}", change.after),
        ];
        table.add(Style::new(), &cells);
    }
    table.print();
}
