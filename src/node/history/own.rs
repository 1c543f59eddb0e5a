//! Each user's own copy of the entries about their jobs. The history itself is for root and its group.

use std::collections::{BTreeMap, HashMap, hash_map};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use super::{Entry, copies, read};
use crate::os::accounts;
use crate::os::own_folders::{self, OwnFolders};
use crate::os::worker::Deadline;

const NAME: &str = "history.jsonl";
/// This is read as a rotated copy, and has a name that logrotate leaves alone.
const FROM_OLD_RELEASES: &str = "history-19700101.jsonl";
/// This file shows that the entries of release 0.1.0 and earlier have been handed out.
const IS_HANDED_OUT: &str = "handed-out";

fn folders(history: &Path) -> OwnFolders {
    let stem = history.file_stem().unwrap_or_default().to_string_lossy();
    OwnFolders(history.with_file_name(format!("users-{stem}")))
}

/// The caller's own copy, if the history is closed to them.
pub fn in_place_of(history: &Path) -> Option<PathBuf> {
    let is_closed = own_folders::is_closed(history)
        || copies::beside(history).rotated.iter().any(|copy| own_folders::is_closed(copy));
    is_closed.then(|| folders(history).of_caller().join(NAME))
}

/// Returns each owner's file with the entries that it is to get.
pub(super) fn shares(history: &Path, entries: &[Entry]) -> io::Result<Vec<(PathBuf, Vec<Entry>)>> {
    let mut by_owner: BTreeMap<u32, Vec<Entry>> = BTreeMap::new();
    for entry in entries {
        if let Some(uid) = entry.uid.filter(own_folders::is_outsider) {
            by_owner.entry(uid).or_default().push(entry.for_owner());
        }
    }
    let in_file = |(uid, own)| Ok((folders(history).open_to(uid)?.join(NAME), own));
    by_owner.into_iter().map(in_file).collect()
}

pub(super) fn close_with_copies(history: &Path) -> io::Result<()> {
    let copies = copies::beside(history);
    let files = copies.rotated.iter().chain(&copies.unrecognised).map(PathBuf::as_path);
    // The history comes last, since its mode says whether this has been done.
    files.chain([history]).try_for_each(own_folders::close)
}

/// Closes a history that an earlier release has left open to all, and gives each user their entries.
/// That means reading it all, so no hook does this.
pub fn hand_out_old_entries(history: &Path, deadline: Deadline) -> io::Result<()> {
    let folders = folders(history);
    if folders.0.join(IS_HANDED_OUT).exists() || !history.exists() {
        return Ok(());
    }
    close_with_copies(history)?;
    let mut files: HashMap<String, Option<BufWriter<File>>> = HashMap::new();
    let mut hand_out = |entry: &Entry| -> io::Result<()> {
        let is_old = entry.job.is_some() && entry.uid.is_none();
        let Some(user) = entry.user.clone().filter(|_| is_old) else { return Ok(()) };
        let file = match files.entry(user) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(new) => {
                let uid = accounts::uid_of(new.key(), deadline).filter(own_folders::is_outsider);
                let create = |uid| File::create(folders.open_to(uid)?.join(FROM_OLD_RELEASES));
                new.insert(uid.map(create).transpose()?.map(BufWriter::new))
            }
        };
        let Some(file) = file else { return Ok(()) };
        // Of an old message, only a refusal is surely not about another user.
        let mut parts = entry.message.iter().flat_map(|message| message.split(" | "));
        let message = parts.find(|part| part.starts_with("request refused")).map(str::to_owned);
        serde_json::to_writer(&mut *file, &Entry { message, ..entry.clone() })?;
        file.write_all(b"\n")
    };
    let mut handed_out = Ok(());
    read::read(history, |entry, _| {
        handed_out = hand_out(entry);
        if handed_out.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    handed_out?;
    files.values_mut().flatten().try_for_each(Write::flush)?;
    folders.make().and_then(|()| std::fs::write(folders.0.join(IS_HANDED_OUT), ""))
}
