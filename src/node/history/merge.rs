//! Reads the files of many nodes as one history, in the order of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use super::lines::Lines;
use super::{Entry, Filter, Skipped};
use crate::os::limits;
use crate::os::progress::Progress;

struct Source<'p> {
    path: &'p PathBuf,
    lines: Lines<'static>,
    bad_lines: usize,
    next: Option<(Entry, Vec<u8>)>,
}

/// `visit` is given each entry that the filter admits, with its file and its line.
pub fn by_time<'p>(
    paths: impl Iterator<Item = &'p PathBuf>,
    filter: &Filter,
    (skipped, progress): (&mut Skipped, &mut Progress),
    visit: &mut impl FnMut(&Path, &Entry, &[u8]) -> ControlFlow<()>,
) -> ControlFlow<()> {
    // A large site has more nodes than a login shell may have open files.
    limits::allow_all_open_files();
    let (mut sources, mut queue) = (Vec::new(), BinaryHeap::new());
    for path in paths {
        match File::open(path).and_then(Lines::of) {
            Ok(lines) => {
                let mut source = Source { path, lines, bad_lines: 0, next: None };
                let time = source.advance(filter, skipped, progress);
                queue.extend(time.map(|time| Reverse((time, sources.len()))));
                // A file with nothing to give is closed at once.
                sources.push(source.next.is_some().then_some(source));
            }
            Err(error) => skipped.files.push((path.clone(), error)),
        }
    }
    let shares_terminal = io::stdout().is_terminal();
    while let Some(Reverse((_, place))) = queue.pop() {
        let Some(source) = &mut sources[place] else { continue };
        if let Some((entry, line)) = source.next.take() {
            shares_terminal.then(|| progress.clear());
            visit(source.path, &entry, &line)?;
        }
        queue.extend(source.advance(filter, skipped, progress).map(|time| Reverse((time, place))));
    }
    ControlFlow::Continue(())
}

impl Source<'_> {
    /// Finds the next entry that is admitted, and returns its time.
    fn advance(
        &mut self,
        filter: &Filter,
        skipped: &mut Skipped,
        progress: &mut Progress,
    ) -> Option<String> {
        loop {
            let line = match self.lines.next() {
                Ok(Some(line)) => line,
                end => {
                    skipped.files.extend(end.err().map(|error| (self.path.clone(), error)));
                    skipped
                        .lines
                        .extend((self.bad_lines > 0).then(|| (self.path.clone(), self.bad_lines)));
                    progress.count_file();
                    return None;
                }
            };
            if line.is_empty() || filter.plainly_excludes(line) {
                continue;
            }
            match Entry::parse(line) {
                Some(entry) if filter.admits(&entry) => {
                    return Some(self.next.insert((entry, line.to_owned())).0.time.clone());
                }
                Some(_) => {}
                None => self.bad_lines += 1,
            }
        }
    }
}
