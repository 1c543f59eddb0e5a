//! Slurm's cgroups: `slurm/uid_N/job_N` in version 1, and `slurmstepd.scope/job_N` in version 2.
//! From 26.05 on, version 2 has the job's SLUID in place of `job_N`, unless `CgroupJobIdPaths` is set.

use crate::job::JobInCgroup;

/// A host with several slurmds has the node's name in the first folder's name.
pub fn job_in(folders: &[&str]) -> Option<JobInCgroup> {
    let is_version_1 = |top: &str| top == "slurm" || top.starts_with("slurm_");
    let is_version_2 = |top: &str| top == "slurmstepd.scope" || top.ends_with("_slurmstepd.scope");
    let job = match *folders {
        [top, job, ..] if is_version_2(top) => job,
        [top, user, job, ..] if is_version_1(top) && user.starts_with("uid_") => job,
        _ => return None,
    };
    match job.strip_prefix("job_") {
        Some(id) => JobInCgroup::with_id(id).filter(|_| id.parse::<u32>().is_ok()),
        None => serial_of(job).map(JobInCgroup::Serial),
    }
}

/// A SLUID is an `s` and a number in Crockford's base 32. A requeue raises the number.
pub fn serial_of(sluid: &str) -> Option<u64> {
    sluid.strip_prefix('s')?.chars().try_fold(0u64, |number, digit| {
        let digit = "0123456789ABCDEFGHJKMNPQRSTVWXYZ".find(digit)?;
        number.checked_mul(32)?.checked_add(digit as u64)
    })
}
