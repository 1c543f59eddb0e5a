//! Sick GPUs under the health gate, and the reasons that their nodes are drained with.

use super::*;

/// Slurm's GPU 0 is /dev/nvidia0, which is third in NVML's order.
const CARD: &str = "gpumode: GPU-a0b2c3d4 (0000:1c:00.0)";
const FATAL_XID: &str = "4,812,9500,-;NVRM: Xid (PCI:0000:1c:00): 79, pid=7, name=a.out, gone\n";

/// Each node's kernel log is the file `kmsg` in its folder.
pub const GATED: Setup = Setup {
    credential_seconds: 10,
    more_conf: "SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1,\
                nohold_on_prolog_fail",
    prepare: |folder| {
        let config = "slurm.drain_reason = true\nhealth.gate = 'fail'\n\
                      health.kernel_log = '/etc/gpumode/kmsg'";
        for node in ["n1", "n2"] {
            write(&folder.join(node).join("config.toml"), config);
            write(&folder.join(node).join("kmsg"), "");
        }
    },
    ..USUAL
};

fn reasons(cluster: &Cluster) -> String {
    cluster.root("sinfo -hR -o '%N %E'").exits(0).stdout
}

/// Both nodes are on one host, so only the variable tells them apart.
fn recover_n1(cluster: &Cluster, words: &str) -> Ran {
    cluster.on_n1(&format!("SLURMD_NODENAME=n1 gpumode recover {words}")).exits(0)
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_fatal_xid_drains_its_node_with_the_reason_until_it_is_forgotten() {
    let cluster = GATED.start();
    let job = cluster.start("-w n1 --gres=gpu:1 --comment=gpu_mode=shared", "");
    write(&cluster.path("n1/kmsg"), FATAL_XID);
    job.finish();
    wait_until("n1 is drained", || cluster.node_states() == ["drain", "idle"]);
    let reason = format!("n1 {CARD} has had Xid 79 (it has fallen off the bus)\n");
    assert_eq!(reasons(&cluster), reason);

    recover_n1(&cluster, "").says("n1 stays drained").says("Xid 79");
    assert_eq!(reasons(&cluster), reason);
    recover_n1(&cluster, "--forget 0000:1c:00.0").says("n1 is resumed");
    cluster.start("-w n1 --gres=gpu:1", "").finish();
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn an_administrators_reason_outlasts_a_fault_and_recover() {
    let cluster = GATED.start();
    let job = cluster.start("-w n1 --gres=gpu:1", "");
    cluster.root("scontrol update NodeName=n1 State=drain Reason='new fans'").exits(0);
    write(&cluster.path("n1/kmsg"), FATAL_XID);
    job.finish();
    assert!(cluster.syslog.lines().iter().any(|line| line.contains("outcome=fault")));
    recover_n1(&cluster, "--forget 0000:1c:00.0");
    assert_eq!(reasons(&cluster), "n1 new fans\n");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_that_lands_on_a_sick_card_is_requeued_and_runs_on_the_other_node() {
    let cluster = GATED.start();
    cluster.n1.set(2, "health", json!({"remap_failure": true}));
    let job = cluster.start("--gres=gpu:1 --comment=gpu_mode=shared", "");
    assert_eq!((cluster.n1.minors_in(S), cluster.n2.minors_in(S)), (vec![], vec![0]));
    cluster.root("scontrol show job 1").says("Restarts=1");
    job.finish();
    let reasons = reasons(&cluster);
    assert!(
        reasons.starts_with(&format!("n1 {CARD} ")) && !reasons.contains("log error"),
        "{reasons}"
    );

    cluster.n1.set(2, "health", json!({}));
    recover_n1(&cluster, "").says("n1 is resumed");
    wait_until("n1 is idle", || cluster.node_states() == ["idle", "idle"]);
    cluster.assert_settles();
}
