//! What binds a job's processes, and so must bind a process that a hook starts for the job.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::resource::{Resource, rlim_t};

use super::{limits, sys};

/// What a process needs besides the cgroups and limits that the scheduler gave the hook itself.
#[derive(Default)]
pub struct Confinement {
    /// The folders of the job's cgroups, one for each hierarchy.
    pub cgroups: Vec<PathBuf>,
    /// One of `cgroups`, which the scheduler has not made and will not remove.
    pub new_cgroup: Option<PathBuf>,
    /// The group by which the scheduler knows the job's processes.
    pub group: Option<u32>,
    pub limits: Vec<(Resource, rlim_t)>,
}

impl Confinement {
    /// Has the command take on the cgroups and limits, before it gives up root.
    pub fn impose_on(&self, command: &mut Command) -> io::Result<()> {
        if let Some(cgroup) = &self.new_cgroup {
            fs::create_dir_all(cgroup)?;
        }
        let open = |cgroup: &PathBuf| File::options().write(true).open(cgroup.join("cgroup.procs"));
        let cgroups = self.cgroups.iter().map(open).collect::<io::Result<_>>()?;
        let mut all = limits::as_given();
        for &(resource, most) in &self.limits {
            for (_, soft, hard) in all.iter_mut().filter(|limit| limit.0 == resource) {
                (*soft, *hard) = (most.min(*soft), most.min(*hard));
            }
        }
        sys::confine(command, cgroups, all);
        Ok(())
    }
}

/// The places where cgroup hierarchies of either version are mounted.
pub fn cgroup_mounts() -> io::Result<Vec<PathBuf>> {
    let mount = |line: &str| match Vec::from_iter(line.split(' '))[..] {
        [_, place, "cgroup" | "cgroup2" | "cpuset", ..] => Some(Path::new(place).to_owned()),
        _ => None,
    };
    Ok(String::from_utf8_lossy(&fs::read("/proc/self/mounts")?).lines().filter_map(mount).collect())
}
