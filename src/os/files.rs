//! Reading and writing small files whole.

use std::fs::OpenOptions;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::statfs::statfs;
use nix::unistd::{AccessFlags, access, geteuid};
use tempfile::{NamedTempFile, TempPath};

/// The extension of a file that is still being written.
pub const DRAFT: &str = "draft";

/// Reads a regular file of at most `most_bytes`. A FIFO or a device is an error, not a wait.
pub fn read(path: &Path, most_bytes: u64) -> io::Result<Vec<u8>> {
    let file = OpenOptions::new().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "not a regular file"));
    }
    let mut bytes = Vec::with_capacity(metadata.len().min(most_bytes) as usize + 1);
    file.take(most_bytes + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > most_bytes {
        let problem = format!("larger than {most_bytes} bytes");
        return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
    }
    Ok(bytes)
}

/// Reads a file that a person wrote: a byte-order mark or a Latin-1 comment does no harm.
pub fn read_text(path: &Path, most_bytes: u64) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&read(path, most_bytes)?).trim_start_matches('\u{feff}').to_owned())
}

/// Writes a JSON file, as [`replace`] does.
pub fn replace_json(path: &Path, value: &impl serde::Serialize, mode: u32) -> io::Result<()> {
    let mut bytes = serde_json::to_vec(value)?;
    bytes.push(b'\n');
    replace(path, &bytes, mode)
}

/// Writes a file by rename, so that a reader never sees half of it, even after a kill. The caller
/// must be the only writer.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let draft = write_draft(path, bytes, mode)?;
    draft.as_file().sync_data()?;
    Ok(draft.persist(path).map(drop)?)
}

/// Like [`replace`], for a world-readable file that need not outlast a crash of the node.
pub fn replace_unsynced(path: &Path, bytes: &[u8]) -> io::Result<()> {
    Ok(write_draft(path, bytes, 0o644)?.persist(path).map(drop)?)
}

/// The draft's name is fixed, so the next writer reuses the draft of one that was killed.
fn write_draft(path: &Path, bytes: &[u8], mode: u32) -> io::Result<NamedTempFile> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(mode);
    let draft = path.with_extension(DRAFT);
    let mut draft =
        NamedTempFile::from_parts(options.open(&draft)?, TempPath::try_from_path(draft)?);
    draft.write_all(bytes).map(|()| draft)
}

/// Turns "no such file" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Why root could not add to this file or folder, or make it. Another user's lack of permission is no reason.
pub fn write_error(path: &Path) -> Option<Errno> {
    let nearest = path.ancestors().find(|place| place.exists())?;
    let is_full = statfs(nearest).is_ok_and(|disk| {
        (disk.blocks() > 0 && disk.blocks_free() == 0)
            || (disk.files() > 0 && disk.files_free() == 0)
    });
    let denial = access(nearest, AccessFlags::W_OK)
        .err()
        .filter(|error| *error != Errno::EACCES || geteuid().is_root());
    denial.or(is_full.then_some(Errno::ENOSPC))
}

/// Advice to add to the message of an error in writing.
pub fn remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::PermissionDenied => "; run this as root",
        io::ErrorKind::StorageFull => "; make room there, and run gpumode recover",
        _ => "",
    }
}

/// The paths in `folder` that have this extension, in order. An empty `extension` means none.
pub fn with_extension(folder: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder)?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().unwrap_or_default() == extension);
    paths.sort();
    Ok(paths)
}

/// The paths in a folder, in no order. A folder that cannot be read has none.
pub fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
