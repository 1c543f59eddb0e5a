//! One reader's folder. A ledger in the folder lists the files in which gpumode has named a job, and
//! gpumode clears no other file. The ledger is not on the spool, since the folder may outlast a reboot.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::reader::{MapFile, Reader, is_file_name};
use crate::gpu::GpuUuid;
use crate::os::files::{self, if_present};
use crate::os::trust::{self, TrustError};

const LARGEST_FILE: u64 = 1024 * 1024;
/// No reader opens a file of this name.
const DRAFT: &str = ".gpumode.draft";

#[derive(Debug, thiserror::Error)]
pub enum MapError {
    #[error(transparent)]
    Untrusted(#[from] TrustError),
    #[error("cannot write {}: {source}{}", .path.display(), files::remedy(.source))]
    Write { path: PathBuf, source: io::Error },
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Ledger {
    boot_id: String,
    /// The card that each file is about.
    files: BTreeMap<String, GpuUuid>,
}

pub struct Folder<'a> {
    reader: &'a Reader,
    path: &'a Path,
    exists: bool,
    ledger: Ledger,
}

impl<'a> Folder<'a> {
    /// Fails if anyone but root could put a link in the folder, or on the way to it.
    pub fn open(reader: &'a Reader, path: &'a Path) -> Result<Self, TrustError> {
        let exists = trust::check_path(path)?;
        let mut folder = Self { reader, path, exists, ledger: Ledger::default() };
        let stored = folder.read(&folder.ledger_name());
        folder.ledger = stored.and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default();
        folder.ledger.files.retain(|name, _| is_file_name(name));
        Ok(folder)
    }

    /// Whether gpumode has written the folder since the node booted.
    pub fn is_of_boot(&self, boot_id: &str) -> bool {
        self.ledger.boot_id == boot_id
    }

    /// Writes the `wanted` files, and clears gpumode's other files about the chosen cards. One file's
    /// failure does not keep the others from being tried. The caller must be the only writer.
    pub fn update(
        mut self,
        wanted: &BTreeMap<String, MapFile>,
        is_chosen: impl Fn(&GpuUuid) -> bool,
        boot_id: &str,
    ) -> Vec<MapError> {
        if wanted.is_empty() && self.ledger.files.is_empty() {
            return Vec::new();
        }
        if !self.exists
            && let Err(error) = trust::make_folder(self.path, 0o755)
        {
            return vec![error.into()];
        }
        // Clearing comes first, since it may make room on a full disk.
        let (mut errors, mut ledger) = (Vec::new(), self.ledger.clone());
        for (name, card) in &self.ledger.files {
            if is_chosen(card) && !wanted.contains_key(name) {
                match self.clear(name) {
                    Ok(()) => drop(ledger.files.remove(name)),
                    Err(error) => errors.push(error),
                }
            }
        }
        ledger.boot_id = boot_id.to_owned();
        ledger.files.extend(wanted.iter().map(|(name, file)| (name.clone(), file.card.clone())));
        // A file is in the ledger before it names a job, or nothing might ever clear it.
        errors.extend(self.store(ledger).err());
        for (name, MapFile { text, .. }) in wanted {
            if self.ledger.files.contains_key(name)
                && !self.has(name, text)
                && let Err(error) = self.replace(name, text.as_bytes())
            {
                errors.push(error);
                // No job at all is nearer the truth than the GPU's last job.
                let _ = self.clear(name);
            }
        }
        errors
    }

    /// The names of the files that are not as `wanted` says.
    pub fn outdated(&self, wanted: &BTreeMap<String, MapFile>) -> Vec<String> {
        let wrong = wanted.iter().filter(|(name, file)| !self.has(name, &file.text));
        let is_stale = |name: &&String| !wanted.contains_key(*name) && self.names_a_job(name);
        let stale = self.ledger.files.keys().filter(is_stale);
        wrong.map(|(name, _)| name).chain(stale).cloned().collect()
    }

    /// The files in which something other than gpumode has named a job.
    pub fn foreign(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path).into_iter().flatten().flatten();
        let is_read = |name: &str| {
            name.starts_with("GPU-")
                || name.starts_with("MIG-")
                || name.split('.').all(|number| number.parse::<u32>().is_ok())
        };
        let mut names = Vec::from_iter(entries.flat_map(|entry| entry.file_name().into_string()));
        names.retain(|name| {
            is_read(name) && !self.ledger.files.contains_key(name) && self.names_a_job(name)
        });
        names.sort();
        names
    }

    fn store(&mut self, ledger: Ledger) -> Result<(), MapError> {
        if ledger != self.ledger {
            self.replace(&self.ledger_name(), &serde_json::to_vec(&ledger).unwrap_or_default())?;
            self.ledger = ledger;
        }
        Ok(())
    }

    fn clear(&self, name: &str) -> Result<(), MapError> {
        if self.reader.keeps_empty_files {
            return self.replace(name, b"");
        }
        let path = self.path.join(name);
        let removed = if_present(fs::remove_file(&path));
        removed.map(drop).map_err(|source| MapError::Write { path, source })
    }

    /// Writes by rename, so a reader never sees half a file, and a link is replaced and not followed.
    /// Nothing is synced, since a crash of the node ends every job.
    fn replace(&self, name: &str, bytes: &[u8]) -> Result<(), MapError> {
        let (draft, path) = (self.path.join(DRAFT), self.path.join(name));
        let write = || {
            if_present(fs::remove_file(&draft))?;
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o644)
                .open(&draft)?
                .write_all(bytes)?;
            fs::rename(&draft, &path)
        };
        write().map_err(|source| MapError::Write { path, source })
    }

    fn has(&self, name: &str, text: &str) -> bool {
        self.read(name).is_some_and(|found| found == text.as_bytes())
    }

    fn names_a_job(&self, name: &str) -> bool {
        self.read(name).is_some_and(|found| !found.is_empty())
    }

    fn read(&self, name: &str) -> Option<Vec<u8>> {
        self.exists.then(|| files::read(&self.path.join(name), LARGEST_FILE).ok())?
    }

    fn ledger_name(&self) -> String {
        format!(".gpumode-{}.json", self.reader.name)
    }
}
