//! What real jobs leave on their GPUs, under the default settings.

use super::cgroups::CONSTRAINED;
use super::*;
use crate::leftover;

/// Slurm's first GPU on n1 is this one in NVML's order.
const CARD: usize = 2;

/// Runs a job that leaves a process, which must then be ended. Two other processes of the same user
/// are on the card too: one from before the job, and one of a job without GPUs, which no hook records.
fn only_what_the_job_left_is_ended(cluster: &Cluster) {
    let earlier = leftover::plant(cluster, &cluster.n1, 0, 0);
    let job = cluster.start("-w n1 --gres=gpu:1", leftover::ESCAPE);
    let neighbour = cluster.start("-w n1", "sleep 600 <nvidia0 & echo $! >neighbour");
    let [left, running] = ["left", "neighbour"].map(|name| leftover::pid_in(cluster, name));
    let pids = [&earlier, &left, &running];
    cluster.n1.set(CARD, "processes", json!(pids.map(|pid| pid.parse::<u32>().unwrap())));
    job.finish();
    assert_eq!(pids.map(|pid| leftover::is_running(cluster, pid)), [true, false, true]);
    let output = job.output();
    let is_told = |line: &str| line.contains(&format!("process {left} ")) && line.contains("ended");
    assert!(output.lines().any(is_told), "{output}");
    neighbour.finish();

    // The next job starts beside the process that was only named.
    let next = cluster.start("-w n1 --gres=gpu:1", "");
    next.finish();
    assert!(next.output().contains("nothing proves that a finished job left it"));
    cluster.on_n1(&format!("../gpumode history --job {}", next.id)).says("not measured (leftover)");
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_process_that_escapes_slurm_is_ended_for_its_owner_and_its_start() {
    only_what_the_job_left_is_ended(&USUAL.start());
}

/// proctrack/linuxproc loses an orphan, which then stays in the cgroup that task/cgroup has made.
#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn with_cgroups_it_is_ended_even_while_its_owner_has_another_job() {
    let prepare = |folder: &Path| {
        edit_site_conf(folder, |conf| conf.replace("proctrack/cgroup", "proctrack/linuxproc"));
    };
    let cluster = Setup { prepare, ..CONSTRAINED }.start();
    let other = cluster.start("-w n1 --gres=gpu:1", "");
    let job = cluster.start("-w n1 --gres=gpu:1", &leftover::ESCAPE.replace("nvidia0", "nvidia1"));
    let left = leftover::pid_in(&cluster, "left");
    cluster.n1.set(CARD + 1, "processes", json!([left.parse::<u32>().unwrap()]));
    job.finish();
    assert!(job.output().contains("ended by gpumode"), "{:#?}", cluster.syslog.lines());
    assert!(!leftover::is_running(&cluster, &left));
    other.finish();
    cluster.assert_settles();
}
