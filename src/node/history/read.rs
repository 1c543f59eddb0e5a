//! Reads a node's history with its rotated copies, or the files that someone has named.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Seek};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use super::entry::Entry;
use super::holds::Holds;
use super::lines::Lines;
use super::summary::{Outline, Summary, text};
use super::{Filter, Skipped, copies, merge};
use crate::os::files::if_present;
use crate::os::progress::Progress;

/// How far into a file to look for an entry that dates the file.
const MOST_LINES_TO_DATE: usize = 100;

/// Files to read, oldest first.
#[derive(Default)]
pub struct History {
    /// A file that is not open yet is opened at its turn, since there may be thousands.
    files: Vec<(PathBuf, Option<File>)>,
    /// How many of the files are in each period, if those of a period are of different nodes.
    periods: Vec<usize>,
    /// See [`Self::with_carried`].
    carried: Vec<PathBuf>,
    /// This is kept only for named files, which may overlap.
    seen: Option<Seen>,
    skipped: Skipped,
}

/// Reads a node's own history. See [`History::entries`].
pub fn read(path: &Path, visit: impl FnMut(&Entry, &[u8]) -> ControlFlow<()>) -> Skipped {
    History::of_node(path).entries(&Filter::default(), visit)
}

impl History {
    pub fn of_node(path: &Path) -> Self {
        let copies = copies::beside(path);
        let mut skipped = Skipped { unrecognised: copies.unrecognised, ..Skipped::default() };
        // All files are opened first, so that a rotation meanwhile neither hides nor repeats one.
        let mut open = |path: PathBuf| match if_present(File::open(&path)) {
            Ok(file) => Some((path, Some(file?))),
            Err(error) => {
                skipped.files.push((path, error));
                None
            }
        };
        let mut files = Vec::from_iter(copies.rotated.into_iter().filter_map(&mut open));
        let newest = open(path.to_owned());
        // A site that has changed its rotation has names that cannot be compared.
        files.sort_by_cached_key(|(_, file)| first_time(file.as_ref()?));
        files.extend(newest);
        Self { files, skipped, ..Self::default() }
    }

    /// The files of a period are of different nodes, and no entry is in two files.
    pub fn of_periods(periods: Vec<Vec<PathBuf>>, skipped: Skipped) -> Self {
        let files = periods.iter().flatten().map(|path| (path.clone(), None)).collect();
        Self { files, periods: periods.iter().map(Vec::len).collect(), skipped, ..Self::default() }
    }

    /// Adds files of [`Self::open_starts`], from before this history. Only totals read them.
    pub fn with_carried(self, carried: Vec<PathBuf>) -> Self {
        Self { carried, ..self }
    }

    /// The files of [`Self::of_node`] that could be opened.
    pub(super) fn into_files(self) -> Vec<File> {
        self.files.into_iter().filter_map(|(_, file)| file).collect()
    }

    pub fn of_files(paths: &[PathBuf]) -> Self {
        let mut files = Vec::from_iter(paths.iter().map(|path| (path.clone(), None)));
        // A pipe can be read only once.
        files.sort_by_cached_key(|(path, _)| {
            first_time(&path.is_file().then(|| File::open(path))?.ok()?)
        });
        Self { files, seen: Some(Seen::default()), ..Self::default() }
    }

    /// `visit` is given each entry that the filter admits, and its line as it stands in the file.
    pub fn entries(
        mut self,
        filter: &Filter,
        mut visit: impl FnMut(&Entry, &[u8]) -> ControlFlow<()>,
    ) -> Skipped {
        if !self.periods.is_empty() {
            return self.entries_by_file(filter, |_, entry, line| visit(entry, line));
        }
        self.each_line(None, |line, seen| {
            if filter.plainly_excludes(line) {
                return Some(ControlFlow::Continue(()));
            }
            let entry = Entry::parse(line)?;
            let is_wanted = filter.admits(&entry)
                && seen.is_none_or(|seen| seen.add(entry.node.as_deref(), line));
            Some(if is_wanted { visit(&entry, line) } else { ControlFlow::Continue(()) })
        });
        self.skipped
    }

    /// For a history made by [`Self::of_periods`]. `visit` is given each entry's file too.
    pub fn entries_by_file(
        mut self,
        filter: &Filter,
        mut visit: impl FnMut(&Path, &Entry, &[u8]) -> ControlFlow<()>,
    ) -> Skipped {
        let mut paths = self.files.iter().map(|(path, _)| path);
        let mut progress = Progress::of_files(self.files.len());
        let _ = self.periods.iter().try_for_each(|count| {
            let paths = paths.by_ref().take(*count);
            merge::by_time(paths, filter, (&mut self.skipped, &mut progress), &mut visit)
        });
        self.skipped
    }

    /// Returns the lines that start the holds which are still open at the end.
    pub fn open_starts(self) -> io::Result<Vec<u8>> {
        let mut holds = Holds::default();
        match self.usages(&Filter::default(), &mut holds, |_| {}).files.pop() {
            Some((_, error)) => Err(error),
            None => Ok(holds.open_starts()),
        }
    }

    /// `visit` is given each entry with a usage that the filter admits, and `holds` every entry.
    pub(super) fn usages(
        mut self,
        filter: &Filter,
        holds: &mut Holds,
        mut visit: impl FnMut(&Summary),
    ) -> Skipped {
        let mut carried = Self::of_periods(vec![std::mem::take(&mut self.carried)], self.skipped);
        carried.each_line(None, |line, _| {
            holds.follow(&Summary::parse(line)?.outline(), line);
            Some(ControlFlow::Continue(()))
        });
        self.skipped = carried.skipped;
        self.each_line(Some(Progress::of_files(self.files.len())), |line, seen| {
            if let Some(outline) = Outline::without_parsing(line) {
                holds.take_in(&outline, line);
                return Some(ControlFlow::Continue(()));
            }
            let summary = Summary::parse(line)?;
            holds.take_in(&summary.outline(), line);
            if summary.usage.is_some()
                && filter.admits_summary(&summary, line)
                && seen.is_none_or(|seen| seen.add(text(&summary.node), summary.identity()))
            {
                visit(&summary);
            }
            Some(ControlFlow::Continue(()))
        });
        self.skipped
    }

    /// `visit` returns `None` for a line that is no entry. It notes as seen only the entries that it
    /// wants, so that the others take no memory.
    fn each_line(
        &mut self,
        mut progress: Option<Progress>,
        mut visit: impl FnMut(&[u8], Option<&mut Seen>) -> Option<ControlFlow<()>>,
    ) {
        for (path, file) in std::mem::take(&mut self.files) {
            progress.iter_mut().for_each(Progress::count_file);
            let (mut has_entry, mut bad_lines) = (false, 0);
            self.seen.iter_mut().for_each(Seen::start_file);
            let read = || {
                let mut lines = Lines::of(file.map_or_else(|| File::open(&path), Ok)?)?;
                while let Some(line) = lines.next()? {
                    match visit(line, self.seen.as_mut()) {
                        Some(ControlFlow::Break(())) => return Ok(ControlFlow::Break(())),
                        Some(ControlFlow::Continue(())) => has_entry = true,
                        None => bad_lines += usize::from(!line.is_empty()),
                    }
                }
                Ok(ControlFlow::Continue(()))
            };
            match { read }() {
                Ok(ControlFlow::Break(())) => return,
                Ok(_) if self.seen.is_some() && bad_lines > 0 && !has_entry => {
                    let error =
                        io::Error::other("no line of it is an entry that this gpumode knows");
                    self.skipped.files.push((path, error));
                    continue;
                }
                Ok(_) => {}
                Err(error) => self.skipped.files.push((path.clone(), error)),
            }
            self.skipped.lines.extend((bad_lines > 0).then_some((path, bad_lines)));
        }
    }
}

/// Returns the time of the file's first entry, and goes back to the file's start.
fn first_time(mut file: &File) -> Option<String> {
    let time = Lines::of(file).ok().and_then(|mut lines| {
        let mut next = || Some(Summary::parse(lines.next().ok()??)?.time.into_owned());
        (0..MOST_LINES_TO_DATE).find_map(|_| next())
    });
    file.rewind().ok().and(time)
}

/// Remembers entries by their hashes. Among a million of one node, two share a hash once in 36
/// million runs.
#[derive(Default)]
struct Seen {
    /// A file is one node's, and one node's hashes fit in the processor's cache.
    by_node: HashMap<String, HashSet<u64>>,
    /// The last entry's hash, and how often it has just been repeated.
    last: Option<(u64, u64)>,
}

impl Seen {
    fn start_file(&mut self) {
        self.last = None;
    }

    /// Returns whether the entry is new. Equal entries in a row are of a hook that was repeated
    /// within a second, so each of them is new once.
    fn add(&mut self, node: Option<&str>, entry: impl Hash) -> bool {
        let mut hasher = DefaultHasher::new();
        entry.hash(&mut hasher);
        let hash = hasher.finish();
        let repeats = self.last.filter(|(last, _)| *last == hash).map_or(0, |(_, count)| count + 1);
        self.last = Some((hash, repeats));
        let node = node.unwrap_or_default();
        let hashes = match self.by_node.get_mut(node) {
            Some(hashes) => hashes,
            None => self.by_node.entry(node.to_owned()).or_default(),
        };
        hashes.insert(hash.wrapping_add(repeats))
    }
}
