//! What an operator's commands make of real jobs, and of a disk that is really full.

use super::*;

#[test]
#[ignore = "needs root and Slurm"]
fn check_and_recover_find_a_job_that_is_gone_and_spare_one_that_runs() {
    let cluster = USUAL.start();
    let [gone, running] = [P, S]
        .map(|mode| cluster.start(&format!("-w n1 --gres=gpu:1 --comment=gpu_mode={mode}"), ""));
    cluster.on_n1("gpumode check").exits(0).says("4 GPUs, 2 held");
    // Its epilog finds no record, and the record then comes back, as if the epilog had been missed.
    let record = format!("/run/gpumode/{}.json", uuid(0));
    cluster.on_n1(&format!("mv {record} /run/kept")).exits(0);
    gone.finish();
    // The controller remembers the first of these, and has never heard of the second.
    for id in ["1", "999"] {
        cluster.n1.set(2, "mode", P);
        cluster.on_n1(&format!(r#"sed 's/"job":"1"/"job":"{id}"/' /run/kept >{record}"#)).exits(0);
        cluster.shell("n1", "gpumode check").exits(0);
        cluster.on_n1("gpumode check").exits(1).says("a job is gone");
        cluster.on_n1("gpumode status").says(&format!("(job {id})"));
        cluster.on_n1("gpumode recover").exits(0);
        assert_eq!((cluster.n1.minors_in(P), cluster.n1.minors_in(S)), (vec![], vec![1]));
    }
    running.finish();
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_controller_that_does_not_answer_proves_nothing() {
    let cluster = USUAL.start();
    cluster.start("-w n1 --gres=gpu:1 --comment=gpu_mode=shared", "");
    cluster.root("kill -STOP $(cat ../run/slurmctld.pid)").exits(0);
    cluster.on_n1("gpumode check && gpumode recover").exits(0);
    assert_eq!(cluster.n1.minors_in(S), [0]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_full_log_disk_fails_no_job() {
    let cluster = USUAL.start();
    cluster.on_n1("mount -o remount,size=8k /var/log && ! cat /dev/zero >/var/log/filler").exits(0);
    cluster
        .user("srun -w n1 --gres=gpu:1 --comment=gpu_mode=shared gpumode status")
        .exits(0)
        .says("shared");
    cluster.assert_settles();
    assert!(
        cluster.syslog.lines()[1]
            .contains("cannot write the history /var/log/gpumode/history.jsonl: No space")
    );
}
