//! Hooks that come late or not at all, since a job was requeued or its node was set down.

use std::time::UNIX_EPOCH;

use super::*;

/// A requeued job waits for its credential to expire.
const SOON_REQUEUED: Setup = Setup { credential_seconds: 10, record_hooks: true, ..USUAL };

fn await_pending(cluster: &Cluster) {
    wait_until("it is pending again", || cluster.root("squeue -h -o %T").stdout == "PENDING\n");
}

fn clock_second() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_requeued_job_is_restored_and_prepared_again_and_scancel_restores() {
    let cluster = SOON_REQUEUED.start();
    let job = cluster.start("-w n1 --gres=gpu:1 --comment=gpu_mode=shared", "");
    // The epilog will see this new comment, and a higher restart count.
    cluster
        .user("scontrol update job=1 comment=gpu_mode=prohibited && scontrol requeuehold 1")
        .exits(0);
    await_pending(&cluster);
    assert_eq!(cluster.n1.modes(), [E; 4]);

    cluster.root("scontrol release 1").exits(0);
    job.await_start();
    assert_eq!(cluster.n1.minors_in(P), [0]);
    assert_eq!(job.output(), "");
    cluster.user("scancel 1").exits(0);
    assert_eq!(job.await_end(), "CANCELLED");
    cluster.assert_settles();
    job.capture("requeue");
}

/// slurmd purges its list of jobs at most every two seconds. If a requeue causes a purge, a run in
/// the next second finds its job still listed, and so gets no prolog. Slurm 24.11 then does not
/// start the job, and drains the node itself. The test tries again if it misses that second.
#[test]
#[ignore = "needs root and Slurm"]
fn before_24_11_a_job_whose_prolog_a_hurried_requeue_skips_is_told() {
    let cluster = SOON_REQUEUED.start();
    wait_until("a prolog has been skipped", || {
        let job = cluster.start("-w n1 --gres=gpu:1 --comment=gpu_mode=shared", "");
        let started = clock_second();
        wait_until("slurmd may purge again", || clock_second() >= started + 2);
        cluster.root(&format!("scontrol requeue {}", job.id)).exits(0);
        await_pending(&cluster);
        cluster.root(&format!("scontrol update job={} StartTime=now+1", job.id)).exits(0);
        if !job.await_start_or_end() {
            // slurmd took the second run's credential for the first run's, which it had revoked.
            cluster.assert_settles();
            return false;
        }
        let skipped = job.environments("prolog_slurmd").len() == 1;
        assert_eq!(cluster.n1.minors_in(S).is_empty(), skipped);
        assert_eq!(job.output().contains("gpumode:"), skipped, "{}", job.output());
        cluster.let_finish(&job.id);
        cluster.assert_settles();
        skipped
    });
}

#[test]
#[ignore = "needs root and Slurm"]
fn recover_releases_a_requeued_job_that_is_pending_or_runs_elsewhere() {
    let cluster = SOON_REQUEUED.start();
    let job = cluster.start("-w n1 --gres=gpu:1 --comment=gpu_mode=shared", "");
    let record = format!("/run/gpumode/{}.json", uuid(0));
    cluster.on_n1(&format!("cp {record} /run/kept && gpumode recover")).exits(0);
    assert_eq!(cluster.n1.minors_in(S), [0]);
    // The record and the mode come back, as if the epilog had been missed.
    let recover_after_a_missed_epilog = || {
        cluster.n1.set(2, "mode", S);
        cluster.on_n1(&format!("cp /run/kept {record} && gpumode recover")).exits(0);
        assert_eq!(cluster.n1.modes(), [E; 4]);
    };
    cluster.root("scontrol requeuehold 1").exits(0);
    await_pending(&cluster);
    recover_after_a_missed_epilog();

    cluster.root("scontrol update job=1 ReqNodeList=n2 && scontrol release 1").exits(0);
    job.await_start();
    recover_after_a_missed_epilog();
    assert_eq!(cluster.n2.minors_in(S), [0]);
    job.finish();
    cluster.assert_settles();
}

/// Job 1 waits in the site's part of the prolog until the file `go` exists.
fn slow_site_prolog(folder: &Path) {
    let here = folder.display();
    let body = format!(
        "if [ $SLURM_JOB_ID = 1 ]; then
            : >{here}/waiting
            until [ -e {here}/go ]; do /bin/sleep 0.1; done
        fi
        exec {here}/gpumode"
    );
    write_script(&folder.join("slow.sh"), &body);
    edit_site_conf(folder, |conf| {
        conf.replace(&format!("\nProlog={here}/gpumode"), &format!("\nProlog={here}/slow.sh"))
    });
    write(&folder.join("n1/config.toml"), "leftovers = 'kill'");
}

#[test]
#[ignore = "needs root and Slurm"]
fn the_late_hooks_of_an_older_job_leave_the_newer_job_alone() {
    let cluster = Setup { prepare: slow_site_prolog, ..USUAL }.start();
    cluster.submit("-w n1 --no-requeue --gres=gpu:4 --comment=gpu_mode=prohibited", "");
    wait_until("job 1 is in the site's prolog", || cluster.path("waiting").exists());
    cluster.root("scontrol update NodeName=n1 State=down Reason=test").exits(0);
    // This fails if the node has already returned to service by itself.
    cluster.root("scontrol update NodeName=n1 State=resume");
    let uses_gpu = ": >nvidia0; sleep 600 <nvidia0 & echo $!";
    let newer = cluster.start("-w n1 --gres=gpu:4 --comment=gpu_mode=shared", uses_gpu);
    let pid: u32 = newer.output().trim().parse().unwrap();
    cluster.n1.set(2, "processes", json!([pid]));
    assert_eq!(cluster.n1.modes(), [S; 4]);

    write(&cluster.path("go"), "");
    let mut log = Vec::new();
    wait_until("job 1's hooks have run", || {
        log.extend(cluster.syslog.lines());
        ["prolog", "epilog"].iter().all(|hook| {
            log.iter().any(|line| line.contains(&format!("{hook} scheduler=slurm job=1 ")))
        })
    });
    assert!(crate::leftover::is_running(&cluster, &pid.to_string()), "{log:#?}");
    assert_eq!(cluster.n1.modes(), [S; 4], "{log:#?}");
    newer.finish();
    cluster.assert_settles();
}
