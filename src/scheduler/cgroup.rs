//! Tells whose job a process is, from the text of /proc/PID/cgroup and the names of its ancestors.

use super::ALL;
use crate::job::{Cgroup, JobInCgroup, ProcessLookup};
use crate::os::text;

pub const LOOKUP: ProcessLookup = ProcessLookup {
    cgroup_of,
    starts_tasks: |command| ALL.into_iter().any(|it| it.task_starter == Some(command)),
};

const USER_SLICE: &str = "user.slice";

/// A user may give any name to a cgroup below one of their own. So a scheduler's layout names a job
/// only at the root of a hierarchy, or directly in systemd's slices, which only root can make.
fn cgroup_of(cgroups: &str) -> Cgroup {
    let path_of = |line| Some(Vec::from_iter(str::splitn(line, 3, ':').nth(2)?.split('/').skip(1)));
    let paths: Vec<Vec<&str>> = cgroups.lines().filter_map(path_of).collect();
    let is_slice = |folder: &&&str| folder.ends_with(".slice") && **folder != USER_SLICE;
    let job_of_path = |path: &Vec<&str>| job_at(&path[path.iter().take_while(is_slice).count()..]);
    // A path with `..` leads out of the reader's cgroup namespace, to where anything may be.
    let may_be_claimed = |path: &Vec<&str>| {
        path.iter().any(|folder| [USER_SLICE, ".."].contains(folder))
            || (0..path.len()).any(|depth| job_at(&path[depth..]).is_some())
    };
    match &text::distinct(paths.iter().filter_map(job_of_path))[..] {
        [(scheduler, job)] => Cgroup::OfJob(scheduler, job.clone()),
        _ if paths.is_empty() || paths.iter().any(may_be_claimed) => Cgroup::Other,
        _ => Cgroup::Unclaimed,
    }
}

fn job_at(folders: &[&str]) -> Option<(&'static str, JobInCgroup)> {
    ALL.into_iter()
        .find_map(|scheduler| Some((scheduler.name, (scheduler.job_in_cgroup)(folders)?)))
}

#[cfg(test)]
mod tests {
    use super::{Cgroup, JobInCgroup, cgroup_of};

    #[test]
    fn each_schedulers_layout_names_the_job() {
        for (cgroups, scheduler, id) in [
            ("5:devices:/slurm/uid_1000/job_7/step_0/task_0\n1:cpu:/\n0::/", "slurm", "7"),
            ("6:freezer:/slurm_n1/uid_0/job_7\n5:cpu,cpuacct:/slurm_n1/uid_0/job_7", "slurm", "7"),
            ("0::/system.slice/slurmstepd.scope/job_7/step_batch/user/task_0", "slurm", "7"),
            ("0::/system.slice/n1_slurmstepd.scope/job_7/step_0/user/job_8", "slurm", "7"),
            ("0::/hpc.slice/hpc-jobs.slice/slurmstepd.scope/job_7/step_0", "slurm", "7"),
            ("6:freezer:/slurm/uid_0/job_7\n1:name=systemd:/user.slice/user-0.slice", "slurm", "7"),
            ("4:memory:/pbs_jobs.service/jobid/7[2].head", "pbs", "7[2].head"),
            ("3:cpuset:/torque/7.head/slurm/uid_1/job_8", "torque", "7.head"),
        ] {
            assert_eq!(
                cgroup_of(cgroups),
                Cgroup::OfJob(scheduler, JobInCgroup::with_id(id).unwrap()),
                "{cgroups}"
            );
        }
        let by_sluid = "0::/system.slice/slurmstepd.scope/s0000000000012/step_0/user/job_7";
        assert_eq!(cgroup_of(by_sluid), Cgroup::OfJob("slurm", JobInCgroup::Serial(34)));
    }

    #[test]
    fn a_session_and_what_only_looks_like_a_job_name_no_job() {
        for cgroups in [
            "",
            "0::/user.slice/user-1000.slice/session-4.scope",
            "5:devices:/\n1:name=systemd:/user.slice/user-1000.slice/session-4.scope",
            "0::/system.slice/docker-1f.scope/system.slice/slurmstepd.scope/job_7",
            "0::/user.slice/user-1000.slice/user@1000.service/slurmstepd.scope/job_7",
            "0::/user.slice/system.slice/slurmstepd.scope/job_7",
            "0::/user.slice/a:b:/torque/7.head",
            "0::/../slurmstepd.scope/job_7",
            "0::/../../session-4.scope",
            "5:devices:/slurm/uid_1000/job_7\n6:freezer:/slurm/uid_1000/job_8",
        ] {
            assert_eq!(cgroup_of(cgroups), Cgroup::Other, "{cgroups}");
        }
    }

    #[test]
    fn any_other_cgroup_is_unclaimed() {
        for cgroups in [
            "0::/",
            "1:cpu:/\n0::/system.slice/slurmd.service",
            "0::/system.slice/slurmstepd.scope/system",
            "5:devices:/slurm/uid_1000/job_seven",
        ] {
            assert_eq!(cgroup_of(cgroups), Cgroup::Unclaimed, "{cgroups}");
        }
    }
}
