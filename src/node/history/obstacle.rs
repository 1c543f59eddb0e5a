//! Whether the history can be written. Its loss never fails a job, so it shows only here.

use std::path::Path;

use nix::errno::Errno;
use nix::sys::statfs::statfs;
use nix::unistd::{AccessFlags, access, geteuid};

use crate::os::trust;

/// Returns what keeps hooks from adding to `file`, and the remedy.
pub fn obstacle(file: &Path) -> Option<(String, &'static str)> {
    let path = file.display();
    let nearest = file.ancestors().find(|place| place.exists()).unwrap_or(file);
    let is_fit = if nearest == file { file.is_file() } else { nearest.is_dir() };
    Some(match trust::check_path(file) {
        Err(error) => (
            format!("no history is kept in {path}: {error}"),
            "let only root change it and its folders, or set history_file",
        ),
        Ok(_) if !is_fit => (
            format!("no history is kept in {path}: {} is in the way", nearest.display()),
            "move that away, or set history_file",
        ),
        Ok(_) => (
            format!("the history {path} cannot be written: {}", write_error(nearest)?),
            "make room on its file system and let root write there, or set history_file",
        ),
    })
}

/// Why root could not add to this file or folder. Another user's lack of permission is no reason.
fn write_error(path: &Path) -> Option<Errno> {
    let is_full = statfs(path).is_ok_and(|disk| disk.blocks() > 0 && disk.blocks_free() == 0);
    let denial = access(path, AccessFlags::W_OK)
        .err()
        .filter(|error| *error != Errno::EACCES || geteuid().is_root());
    denial.or(is_full.then_some(Errno::ENOSPC))
}
