//! `setup` and `doctor`, against the cluster.

use std::fs;

use super::{Cluster, Setup, USUAL};
use crate::support::*;

fn doctor(cluster: &Cluster, words: &str) -> Ran {
    cluster.shell("n1", &format!("gpumode doctor --node n1 {words}"))
}

#[test]
#[ignore = "needs root and Slurm"]
fn doctors_table_has_the_cards_that_jobs_get() {
    // Debian's slurmd has no NVML, and so keeps this order.
    let gres_conf = "AutoDetect=nvml\nName=gpu File=/dev/nvidia[3,1,0,2]";
    let cluster = Setup { gres_conf, ..USUAL }.start();
    doctor(&cluster, "").exits(0).says("for Slurm 22.05").says("Errors: 0. Warnings: 0.");
    cluster.root("gpumode doctor").exits(0).says("this host is several nodes");

    let table = doctor(&cluster, "--json").json()["parts"][2]["gpus"].take();
    let (mut jobs, mut expected) = (Vec::new(), Vec::new());
    for _ in 0..4 {
        let options = "-w n1 --gres=gpu:1 --comment=gpu_mode=shared";
        let job = cluster.start(options, "echo $SLURM_JOB_GPUS");
        let number: usize = job.output().trim().parse().unwrap();
        expected.push(table[number]["minor"].as_u64().unwrap() as u32);
        expected.sort_unstable();
        assert_eq!(cluster.n1.minors_in(S), expected);
        jobs.push(job);
    }
    jobs.iter().for_each(|job| job.finish());
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn doctor_finds_the_missing_task_prolog_that_lets_a_refused_job_run() {
    let prepare = |folder: &std::path::Path| {
        let conf = fs::read_to_string(folder.join("etc/site.conf")).unwrap();
        write(&folder.join("etc/site.conf"), conf.replace("\nTaskProlog=", "\n#TaskProlog="));
    };
    let cluster = Setup { prepare, ..USUAL }.start();
    let refused = "srun -w n1 --gres=gpu:1 --comment=gpu_mode=typo true";
    cluster.user(refused).exits(0);
    let ran = doctor(&cluster, "").exits(1).says("TaskProlog is not set").says("Errors: 1.");

    let line = ran.stdout.split_whitespace().find(|word| word.starts_with("TaskProlog=")).unwrap();
    cluster.root(&format!("echo {line} >>../etc/site.conf && scontrol reconfigure")).exits(0);
    doctor(&cluster, "").exits(0);
    wait_until("slurmd has the line", || cluster.user(refused).status == Some(1));
    cluster.assert_settles();
}
