//! Tells whose job a process is, from the text of /proc/PID/cgroup.

use super::ALL;
use crate::job::JobInCgroup;
use crate::os::text;

/// Returns the scheduler's name and the job, unless two hierarchies name different jobs.
///
/// A user may give any name to a cgroup below one of their own. So a scheduler's layout counts only
/// at the root of a hierarchy, or directly in `system.slice`.
pub fn job_of(cgroups: &str) -> Option<(&'static str, JobInCgroup)> {
    let job_of_line = |line: &str| {
        let path = line.splitn(3, ':').nth(2)?;
        let path = path.strip_prefix("/system.slice/").or(path.strip_prefix('/'))?;
        let folders = Vec::from_iter(path.split('/'));
        ALL.into_iter()
            .find_map(|scheduler| Some((scheduler.name, (scheduler.job_in_cgroup)(&folders)?)))
    };
    let mut jobs = text::distinct(cgroups.lines().filter_map(job_of_line));
    jobs.pop().filter(|_| jobs.is_empty())
}

#[cfg(test)]
mod tests {
    use super::{JobInCgroup, job_of};

    #[test]
    fn each_schedulers_layout_names_the_job() {
        for (cgroups, scheduler, id) in [
            ("5:devices:/slurm/uid_1000/job_7/step_0/task_0\n1:cpu:/\n0::/", "slurm", "7"),
            ("6:freezer:/slurm_n1/uid_0/job_7\n5:cpu,cpuacct:/slurm_n1/uid_0/job_7", "slurm", "7"),
            ("0::/system.slice/slurmstepd.scope/job_7/step_batch/user/task_0", "slurm", "7"),
            ("0::/system.slice/n1_slurmstepd.scope/job_7/step_0/user/job_8", "slurm", "7"),
            ("4:memory:/pbs_jobs.service/jobid/7[2].head", "pbs", "7[2].head"),
            ("3:cpuset:/torque/7.head/slurm/uid_1/job_8", "torque", "7.head"),
        ] {
            assert_eq!(
                job_of(cgroups),
                Some((scheduler, JobInCgroup::with_id(id).unwrap())),
                "{cgroups}"
            );
        }
        let by_sluid = "0::/system.slice/slurmstepd.scope/s0000000000012/step_0/user/job_7";
        assert_eq!(job_of(by_sluid), Some(("slurm", JobInCgroup::Serial(34))));
    }

    #[test]
    fn any_other_layout_is_unknown() {
        for cgroups in [
            "",
            "0::/",
            "0::/user.slice/user-1000.slice/user@1000.service/slurmstepd.scope/job_7",
            "0::/user.slice/system.slice/slurmstepd.scope/job_7",
            "0::/user.slice/a:b:/torque/7.head",
            "0::/../slurmstepd.scope/job_7",
            "0::/system.slice/slurmstepd.scope/system",
            "5:devices:/slurm/uid_1000/job_seven",
            "5:devices:/slurm/uid_1000/job_7\n6:freezer:/slurm/uid_1000/job_8",
        ] {
            assert_eq!(job_of(cgroups), None, "{cgroups}");
        }
    }
}
