//! Each user's own copy of their entries. It is written with their ids, and nothing else is made from it.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::shared_file;
use crate::os::clock;

/// Finds the user's folders for one year. A name proves nothing, since anyone could have taken it first.
pub fn folders(year: &Path, uid: u32) -> io::Result<Vec<PathBuf>> {
    let name = uid.to_string();
    let is_named = |path: &PathBuf| path.file_stem().is_some_and(|stem| *stem == *name);
    let paths = fs::read_dir(year)?.flatten().map(|entry| entry.path());
    Ok(paths.filter(is_named).filter(|path| is_private_to(uid, path)).collect())
}

/// Finds or makes the user's folder. The caller must be acting as that user.
pub fn folder_for_writing(year: &Path, uid: u32) -> io::Result<PathBuf> {
    let usual = year.join(uid.to_string());
    if is_private_to(uid, &usual) || make(&usual, uid).is_ok() {
        return Ok(usual);
    }
    match folders(year, uid)?.pop() {
        Some(other) => Ok(other),
        None => {
            let unforeseen = usual.with_extension(clock::since_1970().as_nanos().to_string());
            // A server that maps ids, or hands down an ACL, would otherwise gain a folder at each delivery.
            make(&unforeseen, uid).inspect_err(|_| drop(fs::remove_dir(&unforeseen)))?;
            Ok(unforeseen)
        }
    }
}

fn make(folder: &Path, uid: u32) -> io::Result<()> {
    shared_file::make_folder(folder, 0o700)?;
    is_private_to(uid, folder).then_some(()).ok_or(io::ErrorKind::AlreadyExists.into())
}

/// The year's folder is sticky, so only this user could replace such a folder afterwards.
fn is_private_to(uid: u32, folder: &Path) -> bool {
    fs::symlink_metadata(folder)
        .is_ok_and(|it| it.is_dir() && it.uid() == uid && it.mode() & 0o077 == 0)
}
