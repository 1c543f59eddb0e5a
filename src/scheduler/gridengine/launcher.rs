//! The program that keeps a job's variables from root's hooks. build.rs makes it from launcher.c.

use std::path::Path;

use crate::os::files;

pub const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/launcher"));

const MARK: &str = "gpumode's launcher";
/// gpumode itself carries the mark too, but is larger than this.
const LARGEST_PROGRAM: u64 = 256 * 1024;

/// Any build of the launcher counts, since an upgrade need not replace the one that `setup` wrote.
pub fn is_at(path: &Path) -> bool {
    files::read(path, LARGEST_PROGRAM)
        .is_ok_and(|it| it.starts_with(b"\x7fELF") && String::from_utf8_lossy(&it).contains(MARK))
}
