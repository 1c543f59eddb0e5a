//! The folder that `setup --dir` writes, where a site's own edits are never lost.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::{SetupError, cannot};
use crate::os::{files, trust};

/// The checksum of each file as it was written, which tells an older release's from an edited one.
const MANIFEST: &str = ".written-by-gpumode.json";
const LARGEST_FILE: u64 = 1024 * 1024;

pub enum Written {
    Anew,
    Already,
    /// The content was written as `NAME.new`, since the site has edited the file.
    Beside,
}

pub struct Folder {
    path: PathBuf,
    checksums: BTreeMap<String, u32>,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self, SetupError> {
        trust::make_folder(path, 0o755)?;
        // Without a manifest, every file that differs counts as edited.
        let manifest = files::read(&path.join(MANIFEST), LARGEST_FILE).unwrap_or_default();
        let checksums = serde_json::from_slice(&manifest).unwrap_or_default();
        Ok(Self { path: path.to_owned(), checksums })
    }

    pub fn write(&mut self, name: &str, content: &[u8], mode: u32) -> Result<Written, SetupError> {
        let path = self.path.join(name);
        trust::make_folder(path.parent().unwrap_or(&self.path), 0o755)?;
        let present = files::if_present(path.symlink_metadata()).map_err(cannot("read", &path))?;
        let is_plain_file = present.as_ref().is_some_and(fs::Metadata::is_file);
        let found = files::read(&path, LARGEST_FILE).ok().filter(|_| is_plain_file);
        let is_ours = |bytes: &Vec<u8>| self.checksums.get(name) == Some(&checksum(bytes));

        let written = if found.as_deref() == Some(content) {
            fs::set_permissions(&path, Permissions::from_mode(mode)).map(|()| Written::Already)
        } else if present.is_none() || found.as_ref().is_some_and(is_ours) {
            replace(&path, content, mode).map(|()| Written::Anew)
        } else {
            let beside = self.path.join(format!("{name}.new"));
            replace(&beside, content, mode).map_err(cannot("write", &beside))?;
            return Ok(Written::Beside);
        };
        let written = written.map_err(cannot("write", &path))?;
        self.checksums.insert(name.to_owned(), checksum(content));
        let manifest = self.path.join(MANIFEST);
        files::replace_json(&manifest, &self.checksums, 0o644)
            .map_err(cannot("write", &manifest))?;
        Ok(written)
    }
}

/// Replaces the file by a rename, since a job may be running the old file.
fn replace(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    files::replace(path, content, mode)?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}
