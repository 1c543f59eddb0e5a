//! `setup` and `doctor`, against the cluster.

use std::fs;

use super::{Cluster, Setup, USUAL, release_name};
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
    doctor(&cluster, "")
        .exits(0)
        .says(&format!("for Slurm {}", release_name()))
        .says("Errors: 0. Warnings: 0.");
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
#[ignore = "needs root, Slurm and its headers"]
fn the_plugin_builds_as_setup_says_and_doctor_agrees_with_slurm_on_its_release() {
    let cluster = USUAL.start();
    let steps = cluster.instructions("slurm");
    let step = |start| steps.iter().find(|line| line.starts_with(start)).unwrap();
    let folder = cluster.folder().display().to_string();
    let line = step("optional ").replace("/usr/local", &format!("{folder}/usr/local"));
    let make = |more: &str| cluster.root(&format!("{} DESTDIR={folder} {more}", step("make ")));
    make("").exits(0);
    write(&cluster.path("etc/plugstack.conf"), line);
    cluster.user("srun --help").says("--gpu_cmode");
    doctor(&cluster, "")
        .says(&format!("built for Slurm {}", release_name()))
        .says("Errors: 0. Warnings: 0.");

    let other_release = "#include <slurm/slurm.h>\n#include <slurm/spank.h>\n\
                         #undef SLURM_VERSION_NUMBER\n#define SLURM_VERSION_NUMBER 0x170b00\n";
    write(&cluster.path("home/other.h"), other_release);
    make(&format!("CPPFLAGS='-include {folder}/home/other.h'")).exits(0);
    assert!(!cluster.user("srun --help").stdout.contains("--gpu_cmode"));
    doctor(&cluster, "")
        .exits(1)
        .says(&format!("built for Slurm 23.11, but this is {}", release_name()));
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

#[test]
#[ignore = "needs root and Slurm"]
fn wired_as_setup_says_neither_a_lost_gpu_nor_a_sites_epilog_skips_the_other() {
    let cluster = USUAL.start();
    let steps = cluster.instructions("slurm");
    let lines =
        steps.iter().filter(|line| line.ends_with("log.sh")).map(|line| format!("{line}\n"));
    let conf = fs::read_to_string(cluster.path("etc/site.conf")).unwrap();
    let hooks = ["Prolog", "Epilog", "TaskProlog"];
    let usual = hooks.map(|key| format!("{key}={}\n", cluster.path("gpumode").display())).concat();
    let conf = conf.replace(&usual, &lines.collect::<String>());
    write(&cluster.path("etc/site.conf"), conf);
    cluster.root("scontrol reconfigure").exits(0);
    let site_task_prolog =
        "mkdir -p /etc/slurm && ln -s /usr/bin/false /etc/slurm/site-task-prolog";
    cluster.root(site_task_prolog).exits(0);
    for node in ["n1", "n2"] {
        let job = format!("srun -w {node} true");
        wait_until("slurmd has the lines", || cluster.user(&job).status == Some(1));
    }
    cluster.root("rm /etc/slurm/site-task-prolog").exits(0);
    doctor(&cluster, "").says("has not been seen to run").says("Errors: 0. Warnings: 2.");
    cluster.user("srun -Q -N2 --gres=gpu:1 --comment=gpu_mode=shared true").says_nothing();
    cluster.assert_settles();
    doctor(&cluster, "").says("epilog last ran at").says("Errors: 0. Warnings: 0.");

    let log = cluster.path("home/site.log");
    write(&cluster.path("etc/ran"), format!("#!/bin/sh\necho $SLURMD_NODENAME >>{log:?}\n"));
    write(&cluster.path("etc/fails"), "#!/bin/sh\n[ $SLURMD_NODENAME = n1 ]\n");
    cluster.root("install -D -t /etc/slurm/epilog.d ../etc/ran ../etc/fails").exits(0);
    cluster.root("ln -s epilog.d /etc/slurm/site-epilog").exits(0);
    let job = cluster.start("-N2 --gres=gpu:1 --comment=gpu_mode=shared", "srun true");
    cluster.n1.set(2, "state", "lost");
    cluster.let_finish(&job.id);
    wait_until("both nodes are drained", || cluster.node_states() == ["drain", "drain"]);
    assert_eq!(cluster.root("sort site.log").stdout, "n1\nn2\n");
    assert_eq!(cluster.n2.modes(), [E; 4]);
}
