//! Reads and writes amdgpu's files, and says what their errors mean.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::str::FromStr;

use nix::errno::Errno;

use crate::gpu::DriverError;

const PAGE: usize = 4096;
/// The longest file is the list of bad pages.
const LARGEST_FILE: usize = 4 * 1024 * 1024;

pub fn bytes(path: &Path) -> Result<Vec<u8>, DriverError> {
    let mut file = File::open(path).map_err(meaning)?;
    let (mut bytes, mut page) = (Vec::new(), [0; PAGE]);
    // The list of bad pages seems to end at any read that has no room for a whole line. The standard
    // library makes such reads.
    while bytes.len() <= LARGEST_FILE {
        match file.read(&mut page).map_err(meaning)? {
            0 => return Ok(bytes),
            length => bytes.extend(&page[..length]),
        }
    }
    Err(DriverError::NotSupported)
}

pub fn text(path: &Path) -> Result<String, DriverError> {
    Ok(String::from_utf8_lossy(&bytes(path)?).trim().to_owned())
}

/// A query of the firmware that fails gives an empty line.
pub fn number<T: FromStr>(path: &Path) -> Result<T, DriverError> {
    text(path)?.parse().map_err(|_| DriverError::NotSupported)
}

/// Reads the value from a line such as `location_id 25344`.
pub fn value<'t>(text: &'t str, key: &str) -> Option<&'t str> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '))
}

pub fn write(path: &Path, number: u64) -> Result<(), DriverError> {
    let mut file = File::options().write(true).truncate(true).open(path).map_err(meaning)?;
    // The driver takes each write for a whole number.
    file.write_all(format!("{number}\n").as_bytes()).map_err(|error| match errno(&error) {
        // The driver refuses a value with the first, and the firmware with the others.
        Errno::EINVAL | Errno::EIO | Errno::EREMOTEIO => DriverError::BadValue,
        _ => meaning(error),
    })
}

fn errno(error: &io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or_default())
}

fn meaning(error: io::Error) -> DriverError {
    match errno(&error) {
        // During a reset, older kernels answer with the second.
        Errno::EBUSY | Errno::EPERM => DriverError::Busy,
        Errno::EACCES => DriverError::NoPermission,
        // A container's sysfs is read-only, and the driver refuses a query that the card lacks.
        Errno::ENOENT | Errno::EROFS | Errno::EOPNOTSUPP | Errno::EINVAL | Errno::ENODATA => {
            DriverError::NotSupported
        }
        _ => DriverError::Other(format!("amdgpu: {error}")),
    }
}
