//! Who can change, and who can read, a file that gpumode or a scheduler relies on.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Findings;
use crate::os::trust::{self, TrustError};

/// Whether only root and `admins` can change what is, or will be, at the path.
pub fn is_trusted(what: &str, path: &Path, admins: &[u32], findings: &Findings) -> bool {
    trust::check_path_under(path, admins).map_err(|error| distrust(what, &error, findings)).is_ok()
}

pub fn distrust(what: &str, error: &TrustError, findings: &Findings) {
    match error {
        TrustError::Owner { path, uid } => findings.error(
            format!("{what} is not safe for root: {} belongs to uid {uid}", path.display()),
            format!("chown root {}", path.display()),
        ),
        TrustError::Writable { path, mode } => findings.error(
            format!("{what} is not safe for root: {} has mode {mode:o}", path.display()),
            format!("chmod go-w {}", path.display()),
        ),
        TrustError::Io { .. } | TrustError::Create { .. } => {
            findings.error(format!("{what}: {error}"), "mend the path, or run doctor as root");
        }
    }
}

/// Slurm's task prolog, `status` and the checks at submission run as the user.
pub fn check_open_to_users(path: &Path, needed: u32, findings: &Findings) {
    if path.metadata().is_ok_and(|metadata| metadata.mode() & needed != needed) {
        findings.error(
            format!("users cannot read {}, so they are not told of refusals", path.display()),
            format!("chmod a+rX {}", path.display()),
        );
    }
}
