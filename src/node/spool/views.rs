//! What an ordinary user sees of the spool: their own jobs, and of others only the state that they want.
//!
//! The originals are for root and the spool's group. Each is copied here just after it is stored, and
//! nothing that changes a GPU ever reads a copy.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::mig_job::MIG;
use super::note::NOTES;
use super::sighting::LEFTOVERS;
use super::{Holder, LOCKS, PRIVATE, Record, Spool, SpoolError, cannot, open_lock};
use crate::gpu::GpuUuid;
use crate::node::mps;
use crate::os::files;
use crate::os::own_folders::{self, OwnFolders};

const USERS: &str = "users";
/// This file shows that the spool has no open file from release 0.1.0 or earlier.
const IS_CLOSED: &str = "closed";

impl Spool {
    fn own_folders(&self) -> OwnFolders {
        OwnFolders(self.folder.join(USERS))
    }

    /// Whether the caller owns the spool, or is in its group.
    pub fn shows_every_job(&self) -> bool {
        self.own_folders().0.read_dir().is_ok()
    }

    /// The folder `name`, or the caller's own copy of it.
    pub(super) fn visible(&self, name: &str) -> PathBuf {
        let whole = self.folder.join(name);
        if own_folders::is_closed(&whole) {
            self.own_folders().of_caller().join(name)
        } else {
            whole
        }
    }

    /// The record without names, for anyone to read.
    pub(super) fn public_path(&self, uuid: &GpuUuid) -> PathBuf {
        self.own_folders().0.join(format!("{uuid}.json"))
    }

    /// Puts the caller's own holders in the places of their nameless selves.
    pub(super) fn name_own_holders(&self, public: &mut Record) {
        let path = self.own_folders().of_caller().join(format!("{}.json", public.uuid));
        let own = self.read_trusted(&path).and_then(|bytes| serde_json::from_slice(&bytes).ok());
        for own in own.into_iter().flat_map(Vec::<Holder>::into_iter) {
            let nameless = own.nameless();
            // The two files are not replaced at the same moment, so they may differ.
            let alike = public.holders.iter().position(|other| *other == nameless);
            let any = || public.holders.iter().position(Holder::is_nameless).filter(|_| !own.ended);
            if let Some(place) = alike.or_else(any) {
                public.holders[place] = own;
            }
        }
    }

    /// `before` has the holders that the copies were last made from.
    pub(super) fn show_record(
        &self,
        uuid: &GpuUuid,
        record: Option<&Record>,
        before: &[Holder],
    ) -> Result<(), SpoolError> {
        let now = record.map_or(&[][..], |record| &record.holders);
        let of = |holders: &'_ [Holder], uid| {
            Vec::from_iter(holders.iter().filter(|it| it.uid == Some(uid)).map(Holder::for_owner))
        };
        // One job mostly comes or goes among many, so only the part between equal ends can differ.
        let start = before.iter().zip(now).take_while(|(old, new)| old == new).count();
        let (old, new) = (&before[start..], &now[start..]);
        let end =
            old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count();
        let changed = old[..old.len() - end].iter().chain(&new[..new.len() - end]);
        for uid in BTreeSet::from_iter(changed.filter_map(|holder| holder.uid)) {
            let own = Some(of(now, uid)).filter(|own| !own.is_empty());
            self.show_to(Some(uid), format!("{uuid}.json").as_ref(), own.as_ref())?;
        }
        let holders = now.iter().map(Holder::nameless).collect();
        let (public, path) = (record.map(|it| it.with_holders(holders)), self.public_path(uuid));
        let made = if public.is_some() { self.own_folders().make() } else { Ok(()) };
        made.and_then(|()| write(&path, public.as_ref())).map_err(cannot("write", &path))
    }

    /// Writes or removes the user's copy of the file at `inner` in the spool. Where the file system has
    /// no ACLs, the user gets none.
    pub(super) fn show_to(
        &self,
        uid: Option<u32>,
        inner: &Path,
        value: Option<&impl Serialize>,
    ) -> Result<(), SpoolError> {
        let Some(uid) = uid.filter(own_folders::is_outsider) else { return Ok(()) };
        let path = self.own_folders().of(uid).join(inner);
        let shown = match value {
            Some(_) => self.make_room_for(uid, inner).and_then(|_| write(&path, value)),
            None if path.exists() && self.trusted.has(&path)? => write(&path, value),
            None => Ok(()),
        };
        shown.or_else(|error| {
            if is_for_lack_of_acls(&error) { Ok(()) } else { Err(cannot("write", &path)(error)) }
        })
    }

    /// Makes the folders for the user's copy of `inner`, and returns the copy's path.
    pub(super) fn make_room_for(&self, uid: u32, inner: &Path) -> io::Result<PathBuf> {
        let path = self.own_folders().open_to(uid)?.join(inner);
        std::fs::create_dir_all(path.parent().unwrap_or(&path)).map(|()| path)
    }

    /// Whether the spool's file system keeps this user from seeing their own jobs.
    pub fn is_hidden_from(&self, uid: Option<u32>) -> bool {
        let opened =
            uid.filter(own_folders::is_outsider).map(|uid| self.own_folders().open_to(uid));
        opened.is_some_and(|opened| opened.is_err_and(|error| is_for_lack_of_acls(&error)))
    }

    /// Closes the files that an earlier release has left open to all, and makes their copies.
    pub fn close_old_files(&self) -> Result<(), SpoolError> {
        let marker = self.own_folders().0.join(IS_CLOSED);
        if marker.exists() || !self.folder.exists() || self.is_another_users() {
            return Ok(());
        }
        let close = |path: &Path| own_folders::close(path).map_err(cannot("close", path));
        // A GPU whose lock is stuck must not hold up the others, so it is left for a later run.
        let mut is_done = true;
        for uuid in self.list()? {
            let lock = open_lock(&self.subfolder(LOCKS, PRIVATE)?.join(uuid.as_str()))?;
            let is_shown = self.public_path(&uuid).exists();
            if !is_shown && lock.try_lock().is_err() {
                is_done = false;
                continue;
            }
            if !is_shown && let Ok(Some(record)) = self.peek(&uuid) {
                self.show_record(&uuid, Some(&record), &[])?;
                record.daemon().into_iter().for_each(|it| mps::folder::hide_if_old(&it.folder));
            }
            close(&self.record_path(&uuid))?;
        }
        if own_folders::is_open(&self.folder.join(NOTES)) {
            self.notes().iter().try_for_each(|note| self.show_note(note))?;
        }
        if own_folders::is_open(&self.folder.join(MIG)) {
            self.mig_jobs().iter().try_for_each(|job| self.show_mig_job(job))?;
        }
        self.list_damaged()?.iter().try_for_each(|path| close(path))?;
        [NOTES, MIG, LEFTOVERS].iter().try_for_each(|name| close(&self.folder.join(name)))?;
        if !is_done {
            return Ok(());
        }
        let marked = self.own_folders().make().and_then(|()| std::fs::write(&marker, ""));
        marked.map_err(cannot("write", &marker))
    }
}

fn is_for_lack_of_acls(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::Unsupported
}

fn write(path: &Path, value: Option<&impl Serialize>) -> io::Result<()> {
    match value {
        Some(value) => files::replace_unsynced(path, &serde_json::to_vec(value)?),
        None => files::if_present(std::fs::remove_file(path)).map(drop),
    }
}
