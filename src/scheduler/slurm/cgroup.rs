//! Slurm's cgroups: `slurm/uid_N/job_N` in version 1, and `slurmstepd.scope/job_N` in version 2.

/// A host with several slurmds has the node's name in the first folder's name.
pub fn job_in<'a>(folders: &[&'a str]) -> Option<&'a str> {
    let is_version_1 = |top: &str| top == "slurm" || top.starts_with("slurm_");
    let is_version_2 = |top: &str| top == "slurmstepd.scope" || top.ends_with("_slurmstepd.scope");
    let job = match *folders {
        [top, job, ..] if is_version_2(top) => job,
        [top, user, job, ..] if is_version_1(top) && user.starts_with("uid_") => job,
        _ => return None,
    };
    job.strip_prefix("job_").filter(|id| id.parse::<u32>().is_ok())
}
