//! What N means in `HOST-gpuN`, which depends on Torque's release.

use std::time::Instant;

use super::settings::Settings;
use crate::scheduler::numbering::Numbering;

/// The site's word, or else that of the release which `qstat --version` names.
pub fn numbering(settings: &Settings, until: Instant) -> Option<Numbering> {
    settings.gpu_numbers.or_else(|| {
        let ended = settings.qstat().start(&["--version"]).ok()?.wait(until).ok()??;
        // Before release 6, qstat prints its version on standard error.
        of_release(&String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()))
    })
}

/// Moms look a card up by its minor number since 6.0.4 and 6.1.2. The two branches that are both
/// called `master` differ in that.
fn of_release(printed: &str) -> Option<Numbering> {
    let version = printed.lines().find_map(|line| line.strip_prefix("Version: "))?;
    let mut numbers = version.split('.').map(|number| number.trim().parse::<u32>().ok());
    match (numbers.next()??, numbers.next()??, numbers.next()??) {
        (6, 0, 4..) | (6, 1, 2..) => Some(Numbering::Minor),
        (..6, _, _) | (6, 0 | 1, _) => Some(Numbering::Nvml),
        _ => None,
    }
}
