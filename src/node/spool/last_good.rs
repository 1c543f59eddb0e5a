//! A copy of the last configuration that a hook found to be good.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{PUBLIC, Spool, SpoolError, cannot, unless_being_written};
use crate::os::files;

const CONFIGURATIONS: &str = "configurations";

impl Spool {
    /// The text that the file at `source` had when it was last good.
    pub fn last_good_config(&self, source: &Path) -> Option<String> {
        String::from_utf8(self.read_trusted(&self.copy_of(source))?).ok()
    }

    pub fn keep_good_config(&self, source: &Path, text: &str) -> Result<(), SpoolError> {
        if self.last_good_config(source).as_deref() == Some(text) {
            return Ok(());
        }
        self.subfolder(CONFIGURATIONS, PUBLIC)?;
        // The copy is no more public than the file.
        let mode = source.metadata().map_or(0o644, |file| file.mode() & 0o644);
        let path = self.copy_of(source);
        let write = || files::replace(&path, text.as_bytes(), mode).map_err(cannot("write", &path));
        unless_being_written(&path, write)
    }

    /// Two schedulers may share a spool and have a file each, so a copy is named after its source.
    fn copy_of(&self, source: &Path) -> PathBuf {
        let source = std::path::absolute(source).unwrap_or_else(|_| source.to_owned());
        self.folder.join(CONFIGURATIONS).join(source.to_string_lossy().replace('/', "%"))
    }
}
