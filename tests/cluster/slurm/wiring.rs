//! What releases after 22.05 add to the ways of calling the hooks, and of asking for a mode.

use super::cgroups::{CONSTRAINED, OPENABLE, cards_given, detect_gpus};
use super::detection::lay_out_kernel_files;
use super::*;

const RECORDED: Setup = Setup { record_hooks: true, ..USUAL };
const RUN_IN_JOB: Setup =
    Setup { prolog_flags: "Contain,RunInJob", record_hooks: true, ..CONSTRAINED };

#[test]
#[ignore = "needs root and Slurm"]
fn since_23_02_extra_carries_a_request_and_wins_over_the_comment() {
    let cluster = RECORDED.start();
    let options =
        "-w n1 --gres=gpu:2 --extra='run 7; gpu_mode=shared' --comment=gpu_mode=prohibited";
    let job = cluster.start(options, "");
    assert_eq!(cluster.n1.minors_in(S), [0, 1]);
    job.finish();
    job.capture("extra");
    let refused = cluster.user("srun --gres=gpu:1 --extra=gpu_mode=sharde echo ran").exits(1);
    assert!(!refused.says("--extra: \"sharde\" is not a GPU mode").stdout.contains("ran\n"));
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn since_24_05_several_prolog_and_epilog_lines_run_in_the_order_written() {
    let prepare = |folder: &Path| {
        let here = folder.display();
        let count_shared = format!(
            "echo $SLURM_SCRIPT_CONTEXT $(/bin/grep -c '\"shared\"' {here}/n1/node.json) >>{here}/seen"
        );
        write_script(&folder.join("site.sh"), &count_shared);
        let site = format!("Prolog={here}/site.sh\nEpilog={here}/site.sh\n");
        edit_site_conf(folder, |conf| format!("Prolog={here}/site.sh\n{conf}{site}"));
    };
    let cluster = Setup { prepare, ..USUAL }.start();
    cluster.user("srun -w n1 --gres=gpu:1 --comment=gpu_mode=shared true").says_nothing();
    cluster.assert_settles();
    let seen = fs::read_to_string(cluster.path("seen")).unwrap();
    assert_eq!(seen, "prolog_slurmd 0\nprolog_slurmd 1\nepilog_slurmd 0\n");
    cluster
        .shell("n1", "gpumode doctor --node n1")
        .says("Errors: 0. Warnings: 1.")
        .says("among other scripts");
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn since_24_05_run_in_job_finds_each_card_inside_the_jobs_cgroups() {
    let cluster = Setup { gres_conf: "Name=gpu File=/dev/nvidia[3,1,0,2]", ..RUN_IN_JOB }.start();
    assert_eq!(cards_given(&cluster, 4), [3, 1, 0, 2]);
    cluster.job("2").capture("runinjob");
    let cluster = Setup { gres_conf: "AutoDetect=nvml", prepare: detect_gpus, ..RUN_IN_JOB };
    assert_eq!(cards_given(&cluster.start(), 4), MINORS);
    let cluster =
        Setup { gres_conf: "AutoDetect=nvidia", prepare: lay_out_kernel_files, ..RUN_IN_JOB };
    assert_eq!(cards_given(&cluster.start(), 4), [0, 1, 2, 3]);
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn since_24_05_run_in_job_serves_a_job_whose_cgroups_hold_two_gpu_types() {
    let prepare = |folder: &Path| {
        Gpus { folder: folder.join("n1") }.set(0, "name", "Tesla T4");
        lay_out_kernel_files(folder);
    };
    let by_file = "Name=gpu Type=a100 File=/dev/nvidia[0-1,3]\nName=gpu Type=t4 File=/dev/nvidia2";
    for (gres_conf, scenario) in [(by_file, "files"), ("AutoDetect=nvidia", "autodetect")] {
        let cluster =
            Setup { gres: "gpu:a100:3,gpu:t4:1", gres_conf, prepare, ..RUN_IN_JOB }.start();
        // This leaves one card of each type.
        let neighbour = cluster.start("-w n1 --gres=gpu:a100:2", "");
        let job =
            cluster.submit("-w n1 --no-requeue --gres=gpu:2 --comment=gpu_mode=shared", OPENABLE);
        job.await_start_or_end();
        let changed = cluster.n1.minors_in(S);
        cluster.let_finish(&job.id);
        job.await_end();
        neighbour.finish();
        job.capture(&format!("runinjob-two-types-{scenario}"));
        // Slurm names only one type to the hooks.
        assert_eq!((changed, job.output()), (vec![2, 3], "2\n3\n".to_owned()), "{scenario}");
        cluster.assert_settles();
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn since_24_11_a_job_with_a_private_dev_shm_gets_its_mode_and_its_refusal() {
    let prepare = |folder: &Path| {
        let plugin = match release() < (25, 11) {
            true => "JobContainerType=job_container/tmpfs\n",
            false => "NamespaceType=namespace/tmpfs\n",
        };
        edit_site_conf(folder, |conf| conf + plugin);
        let conf = format!("AutoBasePath=true\nBasePath={}/private-%n\n", folder.display());
        write(&folder.join("etc/job_container.conf"), conf);
    };
    let cluster = Setup { prolog_flags: "Contain", prepare, ..RECORDED }.start();
    cluster.on_n1(": >/dev/shm/of-the-node").exits(0);
    let job = cluster.start("-w n1 --gres=gpu:1 --comment=gpu_mode=shared", "ls /dev/shm");
    assert_eq!(cluster.n1.minors_in(S), [0]);
    job.finish();
    job.capture("private-shm");
    assert_eq!(job.output(), "");
    cluster.user("srun --gres=gpu:1 --comment=gpu_mode=typo true").exits(1).says("request refused");
    cluster.assert_settles();
}
