//! Prints the history's totals.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::io::{self, Write};

use anstyle::Style;
use serde::Serialize;

use super::Format;
use crate::gpu::GpuUuid;
use crate::node::history::{Grouping, Total};
use crate::os::csv::{self, Cell};
use crate::os::output::{Table, or_dash};
use crate::os::text;

type Column<T> = (&'static str, fn(&Total) -> T);

/// Scripts pick these columns by their places, so a new column goes at the end.
const TABLE_COLUMNS: [Column<String>; 11] = [
    ("JOBS", |total| total.jobs.to_string()),
    ("GPU HOURS", |total| to_places(total.gpu_hours, 2)),
    ("JOULES", |total| to_places(total.kwh.and(Some(total.energy_joules)), 0)),
    ("KWH", |total| to_places(total.kwh, 3)),
    ("UNMEASURED", |total| total.unmeasured.to_string()),
    ("ECC CORRECTED", |total| or_dash(total.ecc_corrected)),
    ("ECC UNCORRECTED", |total| or_dash(total.ecc_uncorrected)),
    ("BUSY H", |total| to_places(total.busy_hours, 2)),
    ("IDLE H", |total| to_places(total.idle_hours, 2)),
    ("UNKNOWN H", |total| to_places(total.unknown_hours, 2)),
    ("UNTIMED", |total| total.untimed.to_string()),
];

/// The headings and their order are a public interface.
const CSV_COLUMNS: [Column<Cell>; 11] = [
    ("jobs", |total| csv::plain(Some(total.jobs))),
    ("gpu_hours", |total| csv::plain(total.gpu_hours)),
    ("busy_hours", |total| csv::plain(total.busy_hours)),
    ("idle_hours", |total| csv::plain(total.idle_hours)),
    ("unknown_hours", |total| csv::plain(total.unknown_hours)),
    ("mig_hours", |total| csv::plain(total.mig_hours)),
    ("untimed", |total| csv::plain(Some(total.untimed))),
    ("kwh", |total| csv::plain(total.kwh)),
    ("unmeasured", |total| csv::plain(Some(total.unmeasured))),
    ("ecc_corrected", |total| csv::plain(total.ecc_corrected)),
    ("ecc_uncorrected", |total| csv::plain(total.ecc_uncorrected)),
];

#[derive(Serialize)]
struct JsonLine<'a> {
    /// One field, such as `"user": "alice"`.
    #[serde(flatten)]
    name: BTreeMap<&'static str, &'a Option<String>>,
    #[serde(flatten)]
    total: &'a Total,
}

pub fn print(
    totals: &[(Option<String>, Total)],
    grouping: Grouping,
    format: Format,
) -> io::Result<()> {
    let (mut out, field) = (io::stdout().lock(), grouping.field());
    match format {
        Format::Table => print_table(totals, &field.to_uppercase()),
        Format::Waste => print_waste(totals, grouping),
        Format::Json => {
            for (name, total) in totals {
                let line = JsonLine { name: [(field, name)].into(), total };
                writeln!(out, "{}", serde_json::to_string(&line)?)?;
            }
        }
        Format::Csv => {
            writeln!(out, "{field},{}", CSV_COLUMNS.map(|(heading, _)| heading).join(","))?;
            for (name, total) in totals {
                let sums = CSV_COLUMNS.map(|(_, cell)| cell(total));
                writeln!(out, "{}", csv::row([csv::text(name.as_ref())].into_iter().chain(sums)))?;
            }
        }
    }
    Ok(())
}

fn print_table(totals: &[(Option<String>, Total)], first_heading: &str) {
    let headings = TABLE_COLUMNS.map(|(heading, _)| heading);
    let mut table = Table::new(&[&[first_heading][..], &headings].concat());
    for (name, total) in totals {
        let mut cells = vec![or_dash(name.as_deref().map(text::escaped))];
        cells.extend(TABLE_COLUMNS.map(|(_, cell)| cell(total)));
        table.add(Style::new(), &cells);
    }
    table.print();
}

/// Shows who has left most GPU time idle, in 80 columns.
fn print_waste(totals: &[(Option<String>, Total)], grouping: Grouping) {
    const LONGEST_NAME: usize = 16;
    let mut rows = Vec::from_iter(totals);
    let hours = |total: &Total| (total.idle_hours.unwrap_or(-1.0), total.gpu_hours.unwrap_or(0.0));
    rows.sort_by(|a, b| hours(&b.1).partial_cmp(&hours(&a.1)).unwrap_or(Ordering::Equal));
    let heading = grouping.field().to_uppercase();
    let mut table =
        Table::new(&[&heading, "JOBS", "GPU H", "BUSY H", "IDLE H", "IDLE", "UNKNOWN H", "KWH"]);
    for (name, total) in rows {
        let name =
            name.as_deref().map(|name| match (grouping, GpuUuid::try_from(name.to_owned())) {
                (Grouping::Gpu, Ok(uuid)) => uuid.short().to_owned(),
                _ => shortened(&text::escaped(name), LONGEST_NAME),
            });
        let number = |it: Option<f64>| to_places(it, usize::from(it < Some(1000.0)));
        let cells = [
            or_dash(name),
            total.jobs.to_string(),
            number(total.gpu_hours),
            number(total.busy_hours),
            number(total.idle_hours),
            or_dash(total.idle_share().map(|it| format!("{:.0}%", it * 100.0))),
            number(total.unknown_hours),
            number(total.kwh),
        ];
        table.add(Style::new(), &cells);
    }
    table.print();
}

fn shortened(name: &str, most: usize) -> String {
    if name.chars().count() <= most {
        name.to_owned()
    } else {
        name.chars().take(most - 1).chain(['+']).collect()
    }
}

fn to_places(number: Option<f64>, places: usize) -> String {
    or_dash(number.map(|number| format!("{number:.places$}")))
}
