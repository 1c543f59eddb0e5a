//! The processes above this one. A shell or a site's script may stand between Grid Engine and us.

use std::fs;
use std::path::PathBuf;

use nix::unistd::getppid;

pub struct Ancestor {
    /// Its folder in /proc.
    pub process: PathBuf,
    /// As it calls itself.
    pub name: String,
    parent: String,
}

/// The nearest first.
pub fn ancestors() -> impl Iterator<Item = Ancestor> {
    std::iter::successors(read(&getppid().to_string()), |ancestor| read(&ancestor.parent))
}

fn read(pid: &str) -> Option<Ancestor> {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let status = fs::read(process.join("status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let field = |name| Some(status.lines().find_map(|line| line.strip_prefix(name))?.trim().into());
    Some(Ancestor { process, name: field("Name:")?, parent: field("PPid:")? })
}
