//! Whether Slurm gives each job on this node a /dev/shm of its own.
//!
//! Only the tmpfs plugin is recognized here. The task prolog catches any other cause.

use super::conf_file::Line;
use super::inspect::SlurmConf;
use crate::os::environment::Environment;
use crate::os::hostlist::Hostlist;

/// Why a job with a /dev/shm of its own cannot use MPS.
pub const PRIVATE_MEMORY: &str = "the job has a /dev/shm of its own on this node, and a client needs \
    the same one as its daemon; leave gpu_mps out, or start nvidia-cuda-mps-control in the job";

/// Returns `None` if Slurm's files do not tell.
pub fn has_private_shm(environment: &Environment) -> Option<bool> {
    let conf = SlurmConf::read(&environment.path("SLURM_CONF")?).ok()?;
    conf.get("NamespaceType").or(conf.get("JobContainerType"))?.strip_suffix("tmpfs")?;
    let node = environment.text("SLURMD_NODENAME")?;

    let (mut is_enabled, mut own_dirs, mut default_dirs) = (false, None, None);
    let visit = |line: &Line| {
        let nodes = line.get("NodeName").map(Hostlist::parse).transpose()?;
        if nodes.is_some_and(|nodes| !nodes.contains(&node)) {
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
