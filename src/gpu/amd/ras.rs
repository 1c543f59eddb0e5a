//! A card's counts of errors, and its bad memory pages.

use std::path::{Path, PathBuf};

use super::sysfs;
use crate::gpu::{BadPages, DriverError};
use crate::os::files;

/// Totals over all of the card's blocks since the driver was loaded. A reset does not clear them. Deferred
/// errors are left out, since they harm nothing until their memory is used.
#[derive(Clone, Copy, Default)]
pub struct Errors {
    pub corrected: u64,
    pub uncorrected: u64,
}

/// Fails unless every block answers, since a part of the total would look like a count that has fallen.
pub fn errors(card: &Path) -> Result<Errors, DriverError> {
    let all = Vec::from_iter(files::entries(card.join("ras")));
    let named = |is_wanted: fn(&str) -> bool| -> Vec<&PathBuf> {
        let name =
            |file: &&PathBuf| file.file_name().and_then(|it| it.to_str()).is_some_and(is_wanted);
        all.iter().filter(name).collect()
    };
    // A card that has both kinds of file must not have an error counted twice.
    let kinds =
        [named(|name| name.starts_with("aca_")), named(|name| name.ends_with("_err_count"))];
    let blocks =
        kinds.into_iter().find(|kind| !kind.is_empty()).ok_or(DriverError::NotSupported)?;
    let mut total = None;
    for block in blocks {
        let text = match sysfs::text(block) {
            // The driver never answers for a block that the card does not watch.
            Err(DriverError::NotSupported) => continue,
            text => text?,
        };
        // During a reset the file has a sentence in place of its counts.
        let count =
            |key| sysfs::value(&text, key).and_then(|it| it.parse().ok()).ok_or(DriverError::Busy);
        let total: &mut Errors = total.get_or_insert_default();
        total.corrected = total.corrected.saturating_add(count("ce:")?);
        total.uncorrected = total.uncorrected.saturating_add(count("ue:")?);
    }
    total.ok_or(DriverError::NotSupported)
}

/// Reads lines such as `0x00001000 : 0x00001000 : R`.
pub fn bad_pages(card: &Path) -> Result<BadPages, DriverError> {
    let text = sysfs::text(&card.join("ras/gpu_vram_bad_pages"))?;
    let count = |flag| text.lines().filter(|line| line.ends_with(flag)).count();
    let (retired, pending, marked_as_failed) = (count(": R"), count(": P"), count(": F"));
    // Linux 6.1 looks each page up at a wrong address, and so marks every retired page as failed. Any other
    // mark shows that the driver can tell the pages apart.
    Ok(match retired + pending {
        0 => BadPages { doubtful: marked_as_failed, ..BadPages::default() },
        _ => BadPages { retired, pending, failed: marked_as_failed, doubtful: 0 },
    })
}
