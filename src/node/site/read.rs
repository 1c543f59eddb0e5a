//! Finds the files of the site's folder that can answer a question, as far as the caller may read them.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use super::{Month, NodeFile, Site, SiteError, carried, list, name_of, owners};
use crate::node::history::{Filter, History, Skipped};
use crate::os::{files, own_folders, parallel};

const LARGEST_FILE: u64 = 64 * 1024 * 1024;

pub struct Reader<'s> {
    site: &'s Site,
}

impl Site {
    /// Root reads as the folder's account, since a file server may take root for nobody.
    pub fn read<T>(&self, work: impl FnOnce(&Reader) -> io::Result<T>) -> Result<T, SiteError> {
        self.as_account(|| work(&Reader { site: self }))
    }
}

impl Reader<'_> {
    /// Whether the caller is root, the folder's account, or in its group. Anyone else has only their own copy.
    pub fn sees_all(&self) -> bool {
        !own_folders::is_closed(&self.site.nodes())
    }

    /// Returns each node's file, by name, and the files that cannot be read.
    pub fn nodes(&self) -> io::Result<(Vec<NodeFile>, Skipped)> {
        let read = |path: &PathBuf| -> io::Result<NodeFile> {
            Ok(serde_json::from_slice(&files::read(path, LARGEST_FILE)?)?)
        };
        let (paths, mut nodes, mut skipped) =
            (list(&self.site.nodes(), "json")?, Vec::new(), Skipped::default());
        for (path, file) in paths.iter().zip(parallel::map_many(&paths, read)) {
            file.map_or_else(
                |error| skipped.files.push((path.clone(), error)),
                |it| nodes.push(it),
            );
        }
        Ok((nodes, skipped))
    }

    /// The entries that `filter` may admit. It opens no other month's files, and for a job only those of its nodes.
    pub fn history(&self, filter: &Filter) -> io::Result<History> {
        let (mut skipped, mut starts) = (Skipped::default(), Vec::new());
        let periods = match (self.sees_all(), &filter.jobs) {
            (false, _) => self.own_files(filter)?,
            (true, Some(_)) => self.files_of_jobs(filter, &mut skipped)?,
            (true, None) => {
                let months = self.months(filter)?;
                let entries = months.iter().map(|month| list(month, "jsonl"));
                let entries = entries.collect::<io::Result<Vec<_>>>()?;
                starts = carried::files_in(&months, &entries)?;
                entries
            }
        };
        Ok(History::of_periods(periods, skipped).with_carried(starts))
    }

    /// All that these nodes have delivered.
    pub fn history_of_nodes(&self, nodes: &[&str]) -> io::Result<History> {
        let of_month = |month: &PathBuf| {
            let paths = nodes.iter().map(|node| month.join(format!("{node}.jsonl")));
            paths.filter(|path| path.exists()).collect()
        };
        let periods = self.months(&Filter::default())?.iter().map(of_month).collect();
        Ok(History::of_periods(periods, Skipped::default()))
    }

    /// The oldest month that has entries, such as `2027-01`. Finding it opens no file.
    pub fn first_month(&self) -> Option<String> {
        let months = self.months(&Filter::default()).ok()?;
        Some(name_of(months.first()?).to_owned())
    }

    fn months(&self, filter: &Filter) -> io::Result<Vec<PathBuf>> {
        let mut months = list(&self.site.entries(), "")?;
        months
            .retain(|path| Month::of(name_of(path)).is_some_and(|month| filter.overlaps(month.0)));
        Ok(months)
    }

    fn files_of_jobs(
        &self,
        filter: &Filter,
        skipped: &mut Skipped,
    ) -> io::Result<Vec<Vec<PathBuf>>> {
        let months_in = |list: &PathBuf| -> io::Result<BTreeSet<String>> {
            let text = files::read_text(list, LARGEST_FILE)?;
            if !filter.may_admit_a_job_in(&text) {
                return Ok(BTreeSet::new());
            }
            let jobs = text.lines().filter_map(|line| line.split_once(' '));
            let wanted =
                jobs.filter(|(month, id)| filter.may_admit_job(id) && filter.overlaps(month));
            Ok(wanted.filter_map(|(month, _)| Some(Month::of(month)?.0.to_owned())).collect())
        };
        let mut found = BTreeSet::new();
        for year in list(&self.site.jobs(), "")?.iter().filter(|it| filter.overlaps(name_of(it))) {
            let lists = list(year, "txt")?;
            for (list, months) in lists.iter().zip(parallel::map_many(&lists, months_in)) {
                let name = Path::new(name_of(list)).with_extension("jsonl");
                match months {
                    Ok(months) => found
                        .extend(months.iter().map(|it| self.site.entries().join(it).join(&name))),
                    Err(error) => skipped.files.push((list.clone(), error)),
                }
            }
        }
        // The month may have been expired.
        let found = Vec::from_iter(found.into_iter().filter(|path| path.exists()));
        Ok(found.chunk_by(|a, b| a.parent() == b.parent()).map(<[PathBuf]>::to_vec).collect())
    }

    fn own_files(&self, filter: &Filter) -> io::Result<Vec<Vec<PathBuf>>> {
        let of_year = |year: &PathBuf| {
            let folders = owners::folders(year, geteuid().as_raw())?;
            Ok(folders.iter().map(|it| list(it, "jsonl")).collect::<io::Result<Vec<_>>>()?.concat())
        };
        let years = list(&self.site.owners(), "")?;
        years.iter().filter(|year| filter.overlaps(name_of(year))).map(of_year).collect()
    }
}
