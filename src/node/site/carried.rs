//! Carries the starts of a node's running jobs over into each new month.
//!
//! A job that loses its epilog counts in the month of the prolog that shows it to be over. A month's
//! totals read no other month, so they would not otherwise know of a job that began earlier.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use super::{Month, Site, list, name_of};
use crate::node::history::{History, Skipped};
use crate::os::files;

const EXTENSION: &str = "carried";

impl Site {
    /// Works out anew which of the node's jobs were running when `month` began.
    pub(super) fn carry_into(&self, month: Month, node: &str) -> io::Result<()> {
        let carried = |folder: &PathBuf| folder.join(format!("{node}.{EXTENSION}"));
        let entries = |folder: &PathBuf| folder.join(format!("{node}.jsonl"));
        let is_earlier =
            |folder: &&PathBuf| Month::of(name_of(folder)).is_some_and(|it| it < month);
        let months = list(&self.entries(), "")?;
        let Some(last) = months.iter().filter(is_earlier).rfind(|it| entries(it).exists()) else {
            return Ok(());
        };
        let starts = History::of_periods(vec![vec![entries(last)]], Skipped::default())
            .with_carried(Vec::from_iter(Some(carried(last)).filter(|path| path.exists())))
            .open_starts()?;
        let path = carried(&self.entries().join(month.0));
        match starts.is_empty() {
            true => files::if_present(std::fs::remove_file(path)).map(drop),
            false => files::replace(&path, &starts, 0o640),
        }
    }
}

/// Finds what each node has carried into its first month among `months`. `entries` are those months' files.
pub fn files_in(months: &[PathBuf], entries: &[Vec<PathBuf>]) -> io::Result<Vec<PathBuf>> {
    let (mut found, mut known_nodes) = (Vec::new(), HashSet::new());
    for (month, entries) in months.iter().zip(entries) {
        let carried = list(month, EXTENSION)?.into_iter();
        found.extend(carried.filter(|path| !known_nodes.contains(&path.file_stem())));
        known_nodes.extend(entries.iter().map(|path| path.file_stem()));
    }
    Ok(found)
}
