//! Reads the kernel's log, and keeps what it says of the GPUs on the spool.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::fcntl::OFlag;

use super::log_record;
use crate::gpu::{Backend, PciId};
use crate::node::spool::{Excerpt, Logged, Spool, SpoolError, Xids};
use crate::os::parallel::lock;
use crate::os::trust;

/// This is far more than a kernel keeps.
const MOST_BYTES: u64 = 256 * 1024 * 1024;
const LONGEST_RECORD: u64 = 8192;

/// Each use reads on from where the last one stopped, so no answer is out of date.
pub struct KernelLog<'a> {
    path: Option<PathBuf>,
    backend: &'a dyn Backend,
    spool: &'a Spool,
    dry_run: bool,
    /// The log is opened at its first use.
    reader: Mutex<Option<io::Result<Reader>>>,
    marks: Mutex<BTreeMap<PciId, usize>>,
}

impl<'a> KernelLog<'a> {
    pub fn new(
        path: Option<PathBuf>,
        backend: &'a dyn Backend,
        spool: &'a Spool,
        dry_run: bool,
    ) -> Self {
        Self { path, backend, spool, dry_run, reader: Mutex::default(), marks: Mutex::default() }
    }

    /// Returns all that the log has said in this boot. What is new is stored, since the kernel may
    /// soon overwrite it.
    pub fn xids(&self, boot_id: &str) -> Xids {
        self.update(boot_id, |_| ()).0
    }

    /// Like [`Self::xids`], but also makes `change`. A spool that takes no writes must not hide a fatal
    /// Xid, so the result is right even if it comes with an error.
    pub fn update(
        &self,
        boot_id: &str,
        change: impl Fn(&mut Xids),
    ) -> (Xids, Result<(), SpoolError>) {
        self.with_excerpt(|excerpt| {
            let with_jobs = LazyCell::new(|| self.spool.cards_with_jobs());
            let has_job = |pci| with_jobs.iter().any(|card| card.pci == Some(pci));
            let empty = Excerpt::default();
            let updated = |stored: Xids| {
                let mut xids = stored.with(excerpt.unwrap_or(&empty), has_job);
                change(&mut xids);
                xids
            };
            match (!self.dry_run).then(|| self.spool.update_xids(boot_id, updated)).transpose() {
                Ok(Some(xids)) => (xids, Ok(())),
                unstored => (updated(self.spool.xids(boot_id)), unstored.map(drop)),
            }
        })
    }

    /// Notes how much the log has said of a card that is about to be judged.
    pub fn mark(&self, pci: PciId) {
        let count = self.count_records(pci);
        lock(&self.marks).insert(pci, count);
    }

    /// Whether the card has a mark, and the log has said more of it since.
    pub fn has_news_of(&self, pci: Option<PciId>) -> bool {
        let mark = pci.and_then(|pci| Some((pci, *lock(&self.marks).get(&pci)?)));
        mark.is_some_and(|(pci, count)| self.count_records(pci) > count)
    }

    fn count_records(&self, pci: PciId) -> usize {
        self.with_excerpt(|excerpt| {
            excerpt
                .iter()
                .flat_map(|it| &it.records)
                .filter(|(_, record)| record.card() == Some(pci))
                .count()
        })
    }

    /// Says why the log cannot be read, if the site wants it read.
    pub fn problem(&self) -> Option<String> {
        self.with_excerpt(|_| ());
        let error = lock(&self.reader).as_ref()?.as_ref().err()?.to_string();
        Some(format!("{} cannot be read: {error}", self.path.as_ref()?.display()))
    }

    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// `work` gets `None` if the log cannot be read.
    fn with_excerpt<T>(&self, work: impl FnOnce(Option<&Excerpt>) -> T) -> T {
        let Some(path) = &self.path else { return work(None) };
        let mut reader = lock(&self.reader);
        let reader = reader.get_or_insert_with(|| Reader::open(path));
        if let Ok(Err(error)) = reader.as_mut().map(|reader| reader.read_on(self.backend)) {
            *reader = Err(error);
        }
        work(reader.as_ref().ok().map(|reader| &reader.excerpt))
    }
}

/// All that the log at `path` has now, without what the spool remembers.
pub fn read(path: &Path, backend: &dyn Backend) -> io::Result<Excerpt> {
    let mut reader = Reader::open(path)?;
    reader.read_on(backend).map(|()| reader.excerpt)
}

struct Reader {
    log: BufReader<io::Take<File>>,
    excerpt: Excerpt,
    is_at_start_of_line: bool,
}

impl Reader {
    /// `path` is /dev/kmsg, or a file of the same records.
    fn open(path: &Path) -> io::Result<Self> {
        trust::check_path(path).map_err(io::Error::other)?;
        let file = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
        let log = BufReader::with_capacity(64 * 1024, file.take(MOST_BYTES));
        Ok(Self { log, excerpt: Excerpt::default(), is_at_start_of_line: true })
    }

    fn read_on(&mut self, backend: &dyn Backend) -> io::Result<()> {
        let instinct_cards = LazyCell::new(|| backend.instinct_cards());
        let (mut line, excerpt) = (Vec::new(), &mut self.excerpt);
        loop {
            line.clear();
            match self.log.by_ref().take(LONGEST_RECORD).read_until(b'\n', &mut line) {
                Ok(0) => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                // The kernel has overwritten some records, and goes on with the oldest that it has.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => continue,
                read => read?,
            };
            // A piece of an overlong line is no record, and nor is a line that is still being written.
            let is_whole = line.ends_with(b"\n");
            let is_record = std::mem::replace(&mut self.is_at_start_of_line, is_whole) && is_whole;
            if let Some((sequence, record)) = is_record.then(|| log_record::parse(&line)).flatten()
            {
                if sequence > excerpt.next_sequence {
                    excerpt.whole_since = sequence;
                }
                excerpt.next_sequence = excerpt.next_sequence.max(sequence.saturating_add(1));
                match record {
                    // amdgpu names the card for all its partitions, and drives display chips too.
                    Some(Logged::OfAmdgpu(card, event)) => {
                        let gpus = instinct_cards.get(&card).into_iter().flatten();
                        excerpt
                            .records
                            .extend(gpus.map(|gpu| (sequence, Logged::OfAmdgpu(*gpu, event))));
                    }
                    record => excerpt.records.extend(record.map(|record| (sequence, record))),
                }
            }
        }
    }
}
