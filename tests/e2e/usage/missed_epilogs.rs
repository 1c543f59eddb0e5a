//! A run whose epilog was missed is untimed, whatever later runs have its id.

use super::*;
use crate::mig_jobs::{instance, split};

/// How often the job was untimed on a GPU, and its whole GPU hours.
fn untimed_and_hours(node: &Node) -> [u64; 2] {
    let total = node.run("history --totals --by node --json").json();
    ["untimed", "gpu_hours"].map(|field| total[field].as_f64().unwrap_or(0.0) as u64)
}

/// Job 1 on a whole card or a MIG instance. An empty `started` is as under Slurm 22.05.
fn run_on<'n>(node: &'n Node, gpu: &str, started: &str) -> SlurmJob<'n> {
    let job = node.slurm_job(1, if gpu.starts_with("MIG") { "1" } else { gpu });
    job.with("CUDA_VISIBLE_DEVICES", gpu).with("SLURM_JOB_START_TIME", started)
}

#[test]
fn a_requeued_job_is_charged_only_its_last_run() {
    let (a, b) = (&*instance(1, 0), &*instance(1, 1));
    for [first, second] in [["", ""], ["100", "200"]] {
        for [old, new] in [["0", "0"], ["0", "3"], [a, a], [a, b], [a, "0"], ["0", a]] {
            let node = split("usage.summary = true");
            run_on(&node, old, first).prolog().exits(0);
            node.pass_time(9 * HOUR);
            run_on(&node, new, second).prolog().exits(0);
            node.pass_time(HOUR);
            node.run("usage --job 1").says("so far: 1 GPU for 1 h");
            run_on(&node, new, second).epilog().exits(0).says("1 GPU for 1 h");
            node.run("usage --job 1").says("n1: 1 GPU for 1 h");
            assert_eq!(untimed_and_hours(&node), [1, 1], "{old} {new} {first}");
            node.assert_pristine();
        }
    }
}

#[test]
fn a_new_job_with_an_old_id_is_not_charged_for_the_old_job() {
    let new_jobs: [fn(SlurmJob) -> SlurmJob; 3] = [
        |job| job.with("SLURM_JOB_GPUS", ""),
        |job| job.asking("typo"),
        |job| job.with("SLURM_JOB_UID", "61001").with("SLURM_JOB_USER", "bob"),
    ];
    for gpu in ["0", &instance(1, 0)] {
        for (place, new_job) in new_jobs.into_iter().enumerate() {
            let node = split("");
            run_on(&node, gpu, "").prolog().exits(0);
            node.pass_time(960 * HOUR);
            let job = new_job(run_on(&node, gpu, ""));
            // The last job's prolog is skipped.
            (place < 2).then(|| job.prolog().exits(0));
            job.epilog().exits(0);
            assert_eq!(untimed_and_hours(&node), [1, 0], "{gpu} {place}");
        }
    }
}

#[test]
fn a_prolog_of_the_same_run_keeps_the_count_going_however_late_it_is() {
    let node = Node::new();
    for _ in 0..2 {
        run_on(&node, "0", "100").prolog().exits(0);
        node.pass_time(HOUR);
    }
    run_on(&node, "0", "100").epilog().exits(0);
    assert_eq!(untimed_and_hours(&node), [0, 2]);
}
