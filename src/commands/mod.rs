//! One file for each command. Each returns the process's exit status.

pub mod doctor;
mod epilog;
pub mod features;
pub mod hook;
pub mod jsv;
pub mod load_sensor;
mod prolog;
pub mod qgpu;
pub mod recover;
pub mod setup;
pub mod status;
pub mod submit_filter;
pub mod sweep;
pub mod task_prolog;
pub mod validate;

use anstyle::Style;

use crate::cli::SiteArgs;
use crate::output::{self, Table, or_dash};
use crate::report::{Outcome, Report};
use crate::site::Site;

pub const FAILURE: u8 = 1;

/// Runs `command` on the site, or says why there is none.
pub fn on_site(site: &SiteArgs, command: impl FnOnce(&Site) -> u8) -> u8 {
    match Site::open(site) {
        Ok(site) => command(&site),
        Err(error) => {
            output::complain(error);
            FAILURE
        }
    }
}

/// Says what a run has to say, and unless it was a dry run logs it.
fn announce(site: &Site, subject: &str, report: &Report, dry_run: bool) {
    if !dry_run {
        let (severity, line) = report.log_line(subject);
        site.syslog.write(severity, &line);
    }
    report.all_messages().into_iter().for_each(output::complain);
}

fn print_changes(report: &Report, dry_run: bool) {
    let changes = report.changes();
    if changes.is_empty() {
        if report.outcome() == Outcome::Done {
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

fn device_file(minor: Option<u32>) -> String {
    or_dash(minor.map(|minor| format!("/dev/nvidia{minor}")))
}
