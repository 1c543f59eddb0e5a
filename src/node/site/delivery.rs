//! Copies a node's new entries and its verdict to the site's folder. Nothing is lost or copied twice,
//! wherever a delivery is cut short.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Month, NodeFile, Site, SiteError, Verdict, owners, shared_file};
use crate::node::history::{self, Batch, Entry, Position};
use crate::os::identity::Identity;
use crate::os::worker::Deadline;
use crate::os::{accounts, files, host, trust};

const LARGEST_FILE: u64 = 16 * 1024 * 1024;

/// What the node knows of its last delivery. It is kept beside the history, so a diskless node loses
/// both together.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Receipt {
    host: String,
    node: String,
    delivered: Option<Position>,
    /// Nothing past `delivered` has been written to the site.
    is_whole: bool,
}

pub struct Delivery<'a> {
    pub site: &'a Site,
    pub history: &'a Path,
    /// The scheduler's name for the node, if that is known.
    pub node_name: Option<String>,
    /// The time limit for questions to the name service.
    pub deadline: Deadline,
}

type Line<'a> = (&'a [u8], Entry);

impl Delivery<'_> {
    pub fn run(&self, verdict: Option<Verdict>) -> Result<(), SiteError> {
        let (last, host) = (self.receipt(), host::short_name(&host::own_name()));
        let remembered = Some(last.node.clone()).filter(|_| last.host == host);
        let node = self
            .node_name
            .clone()
            .or(remembered.clone())
            .filter(|it| it.parse::<host::NodeName>().is_ok());
        let node = node.unwrap_or(host.clone());

        let stored = self.site.as_account(|| self.site.read_node_file(&self.node_path(&node)))?;
        let mut file = NodeFile { node: node.clone(), ..stored.clone().unwrap_or_default() };
        // The site's own count holds, since its folder may be new, or restored from a backup. But what
        // was delivered under another name must not be delivered again.
        let is_renamed = last.node != node && last.delivered.is_some();
        let start = if is_renamed { last.delivered } else { file.delivered };
        let mut receipt = Receipt { host, node, delivered: start, is_whole: false };
        let is_certain = last.is_whole && last.delivered == start;
        file.delivered = start;
        verdict.into_iter().for_each(|verdict| file.take_verdict(verdict));

        let mut stored = stored;
        let mut store = |file: &NodeFile| -> Result<(), SiteError> {
            if stored.as_ref() != Some(file) {
                self.site.as_account(|| self.store_node_file(file))?;
                stored = Some(file.clone());
            }
            Ok(())
        };
        let mut failure = None;
        let read = history::batches_after(self.history, start, |batch| {
            // Without this note, the next delivery could not know that this one was cut short.
            let is_noted = self.store_receipt(&receipt).is_ok();
            let may_repeat = !is_certain || !is_noted || batch.may_repeat;
            let sent = self.send(&batch, &mut file, may_repeat).and_then(|()| store(&file));
            receipt.delivered = if sent.is_ok() { file.delivered } else { receipt.delivered };
            sent.map_err(|error| failure = Some(error)).map_err(|()| io::ErrorKind::Other.into())
        });
        failure.map_or(Ok(()), Err)?;
        store(&file)?;
        if let Some(old) = remembered.filter(|old| *old != file.node) {
            let _ = self.site.as_account(|| std::fs::remove_file(self.node_path(&old)));
        }
        read.map_err(|source| SiteError::Io { path: self.history.to_owned(), source })?;
        if !(is_certain && last.delivered == file.delivered && !is_renamed) {
            let _ = self.store_receipt(&Receipt { is_whole: true, ..receipt });
        }
        Ok(())
    }

    fn send(&self, batch: &Batch, file: &mut NodeFile, may_repeat: bool) -> Result<(), SiteError> {
        let lines = batch.text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
        let lines: Vec<Line> = lines.filter_map(|line| Some((line, Entry::parse(line)?))).collect();
        let mut by_month: BTreeMap<Month, Vec<&Line>> = BTreeMap::new();
        for line @ (_, entry) in &lines {
            Month::of(&entry.time)
                .into_iter()
                .for_each(|it| by_month.entry(it).or_default().push(line));
            entry.gpu.iter().for_each(|gpu| file.note_card(gpu, entry.serial.as_ref()));
        }
        for (month, lines) in by_month {
            self.site.as_account(|| self.send_to_site(month, &lines, &file.node, may_repeat))?;
            self.send_to_owners(month, &lines, &file.node, may_repeat)?;
            if file.last_month.as_deref() != Some(month.0) {
                // An earlier month's file that is spoilt must not keep this month's entries back.
                self.site.as_account(|| match self.site.carry_into(month, &file.node) {
                    Err(error) if is_outage(&error) => Err(error),
                    _ => Ok(()),
                })?;
                file.last_month = Some(month.0.to_owned());
            }
        }
        file.delivered = Some(batch.end);
        Ok(())
    }

    /// The list of jobs comes first, so that every entry can be found by it.
    fn send_to_site(
        &self,
        month: Month,
        lines: &[&Line],
        node: &str,
        may_repeat: bool,
    ) -> io::Result<()> {
        let append = |folder: PathBuf, name: String, lines: &[&[u8]]| {
            self.site.make_folders(&folder)?;
            shared_file::append(&folder.join(name), 0o640, lines, may_repeat)
        };
        let ids = BTreeSet::from_iter(lines.iter().filter_map(|(_, entry)| entry.job.as_ref()));
        let jobs = Vec::from_iter(ids.into_iter().map(|id| format!("{} {id}", month.0)));
        if !jobs.is_empty() {
            let jobs = Vec::from_iter(jobs.iter().map(String::as_bytes));
            append(self.site.jobs().join(month.year()), format!("{node}.txt"), &jobs)?;
        }
        let entries = Vec::from_iter(lines.iter().map(|(line, _)| *line));
        append(self.site.entries().join(month.0), format!("{node}.jsonl"), &entries)
    }

    fn send_to_owners(
        &self,
        month: Month,
        lines: &[&Line],
        node: &str,
        may_repeat: bool,
    ) -> Result<(), SiteError> {
        let (mut uids, mut by_owner) = (HashMap::new(), BTreeMap::<u32, Vec<Vec<u8>>>::new());
        for (_, entry) in lines.iter().filter(|(_, entry)| entry.job.is_some()) {
            // An entry from release 0.1.0 has only the name.
            let by_name = || {
                let name = entry.user.as_ref()?;
                *uids.entry(name).or_insert_with(|| accounts::uid_of(name, self.deadline))
            };
            if let Some(uid) = entry.uid.or_else(by_name).filter(|uid| *uid != 0) {
                by_owner.entry(uid).or_default().extend(serde_json::to_vec(&entry.for_owner()));
            }
        }
        let year = self.site.owners().join(month.year());
        if !by_owner.is_empty() {
            self.site.as_account(|| self.site.make_folders(&year))?;
        }
        for (uid, own) in by_owner {
            let append = || {
                let path = owners::folder_for_writing(&year, uid)?.join(format!("{node}.jsonl"));
                shared_file::append(
                    &path,
                    0o600,
                    &Vec::from_iter(own.iter().map(Vec::as_slice)),
                    may_repeat,
                )
            };
            match Identity::of(uid, None, self.deadline).act(append).and_then(|done| done) {
                Err(source) if is_outage(&source) => {
                    return Err(SiteError::Io { path: year, source });
                }
                // A user can spoil their own folder at will, and that must not keep anything back.
                Err(error) => log::debug!("user {uid} gets no copy: {error}"),
                Ok(()) => {}
            }
        }
        Ok(())
    }

    fn node_path(&self, node: &str) -> PathBuf {
        self.site.nodes().join(format!("{node}.json"))
    }

    fn store_node_file(&self, file: &NodeFile) -> io::Result<()> {
        self.site.make_folders(&self.site.nodes())?;
        files::replace_json(&self.node_path(&file.node), file, 0o640)
    }

    fn receipt_path(&self) -> PathBuf {
        let name = self.history.file_name().unwrap_or_default().to_string_lossy();
        self.history.with_file_name(format!(".{name}.delivered"))
    }

    fn receipt(&self) -> Receipt {
        let path = Some(self.receipt_path()).filter(|path| trust::check_path(path).is_ok());
        let bytes = path.and_then(|path| files::read(&path, LARGEST_FILE).ok());
        bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    fn store_receipt(&self, receipt: &Receipt) -> io::Result<()> {
        trust::check_path(self.history).map_err(io::Error::other)?;
        files::replace_json(&self.receipt_path(), receipt, 0o640)
    }
}

impl Site {
    /// A damaged file counts as none. The node then compares its history with what it has delivered.
    fn read_node_file(&self, path: &Path) -> io::Result<Option<NodeFile>> {
        let bytes = files::if_present(files::read(path, LARGEST_FILE))?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }
}

/// Whether the file system itself has failed. A user's own quota gives another error.
fn is_outage(error: &io::Error) -> bool {
    use io::ErrorKind::{ReadOnlyFilesystem, StorageFull, TimedOut};
    matches!(error.kind(), StorageFull | ReadOnlyFilesystem | TimedOut)
        || error.raw_os_error() == Some(nix::libc::EIO)
}
