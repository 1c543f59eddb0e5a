//! Sick GPUs under the health gate, and the reasons that their nodes are drained with.

use super::*;

/// Slurm's GPU 0 is /dev/nvidia0, which is third in NVML's order.
pub const CARD: &str = "gpumode: GPU-a0b2c3d4 (0000:1c:00.0)";
pub const FATAL_XID: &str =
    "4,812,9500,-;NVRM: Xid (PCI:0000:1c:00): 79, pid=7, name=a.out, gone\n";

/// Each node's kernel log is the file `kmsg` in its folder.
pub const GATED: Setup = Setup {
    credential_seconds: 10,
    prepare: |folder| {
        let config = "health.kernel_log = '/etc/gpumode/kmsg'";
        for node in ["n1", "n2"] {
            write(&folder.join(node).join("config.toml"), config);
            write(&folder.join(node).join("kmsg"), "");
        }
    },
    ..USUAL
};

pub fn reasons(cluster: &Cluster) -> String {
    cluster.root("sinfo -hR -o '%N %E'").exits(0).stdout
}

/// Both nodes are on one host, so only the variable tells them apart.
pub fn recover_n1(cluster: &Cluster, words: &str) -> Ran {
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

/// The card at this NVML index on n1 is sick, and no health check has seen that yet.
fn with_sick_card(prolog_flags: &'static str, nodes: usize, index: usize) -> Cluster {
    let cluster = Setup { prolog_flags, nodes, ..GATED }.start();
    cluster.n1.set(index, "health", json!({"remap_failure": true}));
    cluster
}

/// Each job's name, restarts and nodes, once all the jobs have completed.
fn await_completion(cluster: &Cluster) -> Vec<String> {
    wait_until("the queue is empty", || {
        let queue = cluster.root("squeue -h -o '%i %T %r'").exits(0).stdout;
        assert!(!queue.to_lowercase().contains("held"), "{queue}");
        queue.is_empty()
    });
    let listed = cluster.root("squeue -hr -t completed -O JobArrayID,RestartCnt,NodeList | sort");
    let tidy = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    listed.exits(0).stdout.lines().map(tidy).collect()
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_that_lands_on_a_sick_card_is_requeued_and_runs_on_the_other_node() {
    for prolog_flags in ["", "Alloc"] {
        let cluster = with_sick_card(prolog_flags, 2, 2);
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
}

/// The last task has the id of the whole array, and gets Slurm's GPU 2.
#[test]
#[ignore = "needs root and Slurm"]
fn an_array_task_on_a_sick_card_runs_elsewhere_and_its_siblings_are_left_alone() {
    for prolog_flags in ["", "Alloc"] {
        let cluster = with_sick_card(prolog_flags, 2, 0);
        let siblings_wait =
            "[ $SLURM_ARRAY_TASK_ID != 3 ] || : >go; until [ -e go ]; do sleep 0.1; done";
        cluster.user(&format!("sbatch --array=1-3 --gres=gpu:1 --wrap='{siblings_wait}'")).exits(0);
        assert_eq!(await_completion(&cluster), ["1_1 0 n1", "1_2 0 n1", "1_3 1 n2"]);
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_of_two_nodes_runs_elsewhere_whichever_of_them_is_sick() {
    for (prolog_flags, sick, others) in
        [("", "n1", "n[2-3]"), ("", "n2", "n[1,3]"), ("Alloc", "n2", "n[1,3]")]
    {
        let cluster = Setup { prolog_flags, nodes: 3, ..GATED }.start();
        Gpus { folder: cluster.path(sick) }.set(2, "health", json!({"remap_failure": true}));
        cluster.user("sbatch -N2 --gres=gpu:1 --wrap='srun true'").exits(0);
        assert_eq!(await_completion(&cluster), [format!("1 1 {others}")]);
        assert!(reasons(&cluster).starts_with(&format!("{sick} {CARD} ")));
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_heterogeneous_job_runs_elsewhere_if_a_later_component_meets_a_sick_card() {
    let cluster = with_sick_card("Alloc", 3, 2);
    cluster.user("sbatch -w n3 --gres=gpu:1 : --gres=gpu:1 --wrap='srun true : true'").exits(0);
    // Only the backfill scheduler starts such a job, and it sleeps while nothing in the cluster changes.
    wait_until("the job has run", || {
        cluster.root("scontrol update PartitionName=debug State=UP && squeue -h").stdout.is_empty()
    });
    assert_eq!(await_completion(&cluster), ["1+0 1 n3", "1+1 1 n2"]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_that_cannot_be_requeued_does_not_run_on_a_sick_card() {
    let cluster = with_sick_card("Alloc", 2, 2);
    assert_ne!(cluster.user("srun -w n1 --gres=gpu:1 touch ran").status, Some(0));
    assert!(!cluster.path("home/ran").exists());
    assert!(reasons(&cluster).starts_with(&format!("n1 {CARD} ")));
}
