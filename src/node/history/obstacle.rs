//! Whether the history can be written. Its loss never fails a job, so it shows only here.

use std::path::Path;

use crate::os::{files, trust};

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
            format!("the history {path} cannot be written: {}", files::write_error(file)?),
            "make room on its file system and let root write there, or set history_file",
        ),
    })
}
