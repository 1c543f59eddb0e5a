//! How a mom of PBS or Torque confines a job. Both make the job's cgroups before they run a prolog.

use std::fs;
use std::io;
use std::path::PathBuf;

use nix::sys::resource::{Resource, rlim_t};

use crate::os::confinement::cgroup_mounts;

/// The cgroups that exist at `TOP/inner` in any hierarchy. Only root can make a cgroup at the top of one.
pub fn cgroups(is_top: fn(&str) -> bool, inner: &str) -> io::Result<Vec<PathBuf>> {
    let tops = cgroup_mounts()?.into_iter().flat_map(fs::read_dir).flatten().flatten();
    let tops = tops.filter(|top| is_top(&top.file_name().to_string_lossy()));
    Ok(tops.map(|top| top.path().join(inner)).filter(|cgroup| cgroup.is_dir()).collect())
}

/// The limit that a resource such as `file=2gb` sets on each of a job's processes.
pub fn process_limit(name: &str, value: &str) -> Option<(Resource, rlim_t)> {
    match name {
        "cput" | "pcput" => Some((Resource::RLIMIT_CPU, seconds(value)?)),
        "file" => Some((Resource::RLIMIT_FSIZE, bytes(value)?)),
        "pvmem" => Some((Resource::RLIMIT_AS, bytes(value)?)),
        _ => None,
    }
    .filter(|(_, most)| *most > 0)
}

/// Reads `[[hours:]minutes:]seconds`.
fn seconds(time: &str) -> Option<rlim_t> {
    let add = |sum: rlim_t, part: &str| sum.checked_mul(60)?.checked_add(part.parse().ok()?);
    time.split(':').try_fold(0, add)
}

/// Reads a size such as `2gb`, or `2gw` for words of 8 bytes.
fn bytes(size: &str) -> Option<rlim_t> {
    let size = size.to_ascii_lowercase();
    let number = size.trim_end_matches(char::is_alphabetic);
    let unit = &size[number.len()..];
    let power = (1..).zip("kmgtp".chars()).find(|(_, letter)| unit.starts_with(*letter));
    let shift = power.map_or(0, |(power, _)| 10 * power) + if unit.ends_with('w') { 3 } else { 0 };
    number.parse::<rlim_t>().ok()?.checked_mul(1 << shift)
}
