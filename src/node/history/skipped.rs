//! What a read of the history has had to leave out.

use std::io;
use std::path::PathBuf;

use crate::os::text;

#[derive(Default)]
pub struct Skipped {
    /// Files with lines that are torn or of a newer format, and how many.
    pub lines: Vec<(PathBuf, usize)>,
    pub files: Vec<(PathBuf, io::Error)>,
    /// Files beside the history that have its name, but no number or date.
    pub unrecognised: Vec<PathBuf>,
}

impl Skipped {
    /// A sentence for each file.
    pub fn sentences(&self) -> Vec<String> {
        let why = "its name has no number or date of a rotated copy; --file reads it";
        let unrecognised =
            self.unrecognised.iter().map(|path| format!("left out {}: {why}", path.display()));
        let lines = self.lines.iter().map(|(path, count)| {
            let (lines, path) = (text::counted(*count, "line"), path.display());
            format!("left out {lines} of {path}: torn, or of a newer format")
        });
        let files = self
            .files
            .iter()
            .map(|(path, error)| format!("cannot read {}: {error}", path.display()));
        unrecognised.chain(lines).chain(files).collect()
    }
}
