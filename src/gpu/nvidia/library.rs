//! Finds the NVML library.
//!
//! The loader is never given a bare name. The loader read `LD_LIBRARY_PATH` when the process
//! started, and searches there even after the environment is cleared. A library found there would
//! run before gpumode could check who may write the file.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::gpu::DriverError;
use crate::os::{files, trust};

const LOADER_CACHE: &str = "/etc/ld.so.cache";
const LARGEST_CACHE: u64 = 64 * 1024 * 1024;

/// Calls `start` on each place where the library is installed, until one loads.
pub fn load<T>(
    library: &Path,
    start: impl Fn(&Path) -> Result<T, DriverError>,
) -> Result<T, DriverError> {
    let mut first_failure = None;
    for path in candidates(library) {
        if trust::check_path(&path)
            .map_err(|error| DriverError::UntrustedLibrary(error.to_string()))?
        {
            log::debug!("NVML is at {}", path.display());
            match start(&path) {
                // This file may be the 32-bit library.
                Err(error @ DriverError::NoLibrary(_)) => drop(first_failure.get_or_insert(error)),
                started => return started,
            }
        }
    }
    Err(first_failure.unwrap_or_else(|| {
        let library = library.display();
        DriverError::NoLibrary(format!("{library} was not found; set nvml_library to its path"))
    }))
}

/// The name of the file behind the library's links. A name that a site has made up is withheld.
pub fn public_name(library: &Path) -> String {
    let file = library.canonicalize().unwrap_or_default();
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let without_version = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    if without_version == "libnvidia-ml.so" { &name } else { "a file of another name" }.to_owned()
}

fn candidates(library: &Path) -> Vec<PathBuf> {
    if library.is_absolute() {
        return vec![library.to_owned()];
    }
    let cache = files::read(Path::new(LOADER_CACHE), LARGEST_CACHE).unwrap_or_default();
    let mut paths = cached(&cache, library.as_os_str()).unwrap_or_default();
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let standard =
        ["/usr/lib64", &multiarch, "/usr/lib"].map(|folder| Path::new(folder).join(library));
    paths.extend(standard);
    paths
}

/// The cache's paths for a library, in the order in which the loader would try them.
fn cached(cache: &[u8], library: &OsStr) -> Option<Vec<PathBuf>> {
    const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
    const HEADER_BYTES: usize = 48;
    /// An entry has flags, the offsets of a name and a path, and fields that do not matter here.
    const ENTRY_BYTES: usize = 24;

    // Before glibc 2.32 a table in an older format comes first.
    let table = &cache[cache.windows(MAGIC.len()).position(|bytes| bytes == MAGIC)?..];
    let number = |at: usize| Some(u32::from_ne_bytes(*table.get(at..)?.first_chunk()?) as usize);
    let string = |at: usize| {
        let string = CStr::from_bytes_until_nul(table.get(number(at)?..)?).ok()?;
        Some(OsStr::from_bytes(string.to_bytes()))
    };
    let mut paths = Vec::new();
    for entry in (0..number(MAGIC.len())?).map(|index| HEADER_BYTES + index * ENTRY_BYTES) {
        if string(entry + 4)? == library {
            paths.push(string(entry + 8)?.into());
        }
    }
    Some(paths)
}
