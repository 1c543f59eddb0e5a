//! One file for each command. Each returns the process's exit status.

mod epilog;
pub mod hook;
mod prolog;
pub mod recover;
pub mod status;
pub mod sweep;
pub mod task_prolog;

use anstyle::Style;

use crate::output::{self, Table, or_dash};
use crate::report::{Outcome, Report};
use crate::site::Site;

pub const FAILURE: u8 = 1;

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
