//! Finds the NVML library.
//!
//! The loader is never given a bare name. It read `LD_LIBRARY_PATH` when the process started, so
//! clearing the environment does not stop it from searching there, and it would run the library's
//! code before anyone could check who may write the file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::DriverError;
use crate::{files, trust};

const LOADER_CACHE: &str = "/etc/ld.so.cache";
const LARGEST_CACHE: u64 = 64 * 1024 * 1024;

/// Calls `start` on each place where the library is installed, until one loads.
pub fn load<T>(
    library: &Path,
    start: impl Fn(&Path) -> Result<T, DriverError>,
) -> Result<T, DriverError> {
    let mut first_failure = None;
    for path in candidates(library) {
        if trust::exists(&path).map_err(|error| DriverError::UntrustedLibrary(error.to_string()))? {
            log::debug!("loading {}", path.display());
            match start(&path) {
                // Perhaps the 32-bit one.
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

fn candidates(library: &Path) -> Vec<PathBuf> {
    if library.is_absolute() {
        return vec![library.to_owned()];
    }
    // The cache holds each library's whole path as a C string, whatever its format version.
    let cache = files::read(Path::new(LOADER_CACHE), LARGEST_CACHE).unwrap_or_default();
    let cached = cache
        .split(|byte| *byte == 0)
        .filter(|string| string.ends_with(library.as_os_str().as_bytes()))
        .map(|string| PathBuf::from(OsStr::from_bytes(string)))
        .filter(|path| path.is_absolute() && path.ends_with(library));
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let standard =
        ["/usr/lib64", &multiarch, "/usr/lib"].map(|folder| Path::new(folder).join(library));
    cached.chain(standard).collect()
}
