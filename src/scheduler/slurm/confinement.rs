//! Whether a prolog can start an MPS daemon inside a Slurm job.
//!
//! Only a job's extern step lasts as long as the job does. Slurm makes that step after the prolog,
//! unless `PrologFlags=RunInJob` has the step itself run the prolog.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::cgroup::serial_of;
use super::conf_file::Line;
use super::inspect::SlurmConf;
use crate::os::confinement::{Confinement, cgroup_mounts};
use crate::os::environment::Environment;
use crate::os::hostlist::Hostlist;
use crate::os::text;

pub const OUTSIDE_CGROUPS: &str =
    "Slurm confines jobs with cgroups, and runs the prolog outside them";
pub const RUN_IN_JOB: &str = "add RunInJob to PrologFlags in slurm.conf, which needs Slurm 24.05 \
    or later, with ProctrackType=proctrack/cgroup";

/// Why a job with a /dev/shm of its own cannot use MPS.
pub const PRIVATE_MEMORY: &str = "the job has a /dev/shm of its own on this node, and a client needs \
    the same one as its daemon; leave gpu_mps out, or start nvidia-cuda-mps-control in the job";

pub(super) fn for_daemon(environment: &Environment) -> Result<Confinement, Box<dyn Error>> {
    let conf = SlurmConf::read(&environment.path("SLURM_CONF").ok_or("SLURM_CONF is not set")?)?;
    let node = environment.text("SLURMD_NODENAME").unwrap_or_default();
    if has_private_shm(&conf, &node) == Some(true) {
        return Err(PRIVATE_MEMORY.into());
    }
    let job = format!("job_{}", environment.text("SLURM_JOB_ID").unwrap_or_default());
    let steps = extern_steps(&job)?;
    if steps.is_empty() && uses_cgroups(&conf) {
        return Err(format!("{OUTSIDE_CGROUPS}; an administrator must {RUN_IN_JOB}").into());
    }
    let cgroups = Vec::from_iter(steps.into_iter().filter_map(cgroup_for_user));
    let new_cgroup = cgroups.iter().find(|cgroup| !cgroup.exists()).cloned();
    Ok(Confinement { cgroups, new_cgroup, ..Confinement::default() })
}

pub(super) fn uses_cgroups(conf: &SlurmConf) -> bool {
    let tracker = conf.get("ProctrackType").unwrap_or("proctrack/cgroup");
    let plugins = [Some(tracker), conf.get("TaskPlugin"), conf.get("JobAcctGatherType")];
    plugins.into_iter().flatten().any(|plugin| plugin.contains("cgroup"))
}

/// The cgroups of the job's extern step, if this process is in one of the job's cgroups.
fn extern_steps(job: &str) -> io::Result<Vec<PathBuf>> {
    let is_jobs = |path: &&Path| {
        let name = path.file_name().and_then(|name| name.to_str());
        name.is_some_and(|name| name == job || serial_of(name).is_some())
    };
    let own = fs::read_to_string("/proc/self/cgroup")?;
    let paths = own.lines().filter_map(|line| line.splitn(3, ':').nth(2)?.strip_prefix('/'));
    let jobs = text::distinct(paths.filter_map(|path| Path::new(path).ancestors().find(is_jobs)));
    let mounts = cgroup_mounts()?;
    let steps = jobs.iter().flat_map(|job| mounts.iter().map(move |mount| mount.join(job)));
    Ok(steps.map(|job| job.join("step_extern")).filter(|step| step.is_dir()).collect())
}

/// Where in a step a user's process belongs, so that Slurm suspends it and ends it. The prolog is
/// beside slurmstepd instead.
fn cgroup_for_user(step: PathBuf) -> Option<PathBuf> {
    let user = step.join("user");
    // Only version 2 divides a step in this way.
    if !user.is_dir() {
        return Some(step);
    }
    // From 25.05 on, Slurm makes this cgroup only for a login, and ends all of `user` through
    // cgroup.kill. On a kernel without that file, Slurm ends only what is in cgroups that it has made.
    let special = user.join("task_special");
    (special.exists() || user.join("cgroup.kill").exists()).then_some(special)
}

/// Whether each job has a /dev/shm of its own. Returns `None` if Slurm's files do not tell.
///
/// Only the tmpfs plugin is recognized here. The task prolog catches any other cause.
pub(super) fn has_private_shm(conf: &SlurmConf, node: &str) -> Option<bool> {
    conf.get("NamespaceType").or(conf.get("JobContainerType"))?.strip_suffix("tmpfs")?;

    let (mut is_enabled, mut own_dirs, mut default_dirs) = (false, None, None);
    let visit = |line: &Line| {
        let nodes = line.get("NodeName").map(Hostlist::parse).transpose()?;
        if nodes.is_some_and(|nodes| !nodes.contains(node)) {
            return Ok(());
        }
        let has_shm = line.get("Dirs").map(|dirs| dirs.contains("/dev/shm"));
        match line.get("BasePath") {
            Some(path) => {
                is_enabled = !path.to_lowercase().starts_with("none");
                own_dirs = has_shm.or(own_dirs);
            }
            None => default_dirs = has_shm.or(default_dirs),
        }
        Ok(())
    };
    conf.reader().read(&conf.folder().join("job_container.conf"), &|_| true, visit).ok()?;
    Some(is_enabled && own_dirs.or(default_dirs).unwrap_or(true))
}
