//! What Slurm's files and programs say about the policy's rules, and about the number of GPUs.

use serde_json::json;

use super::harness::*;
use crate::harness::submission::{run_with_input, site};
use crate::node::*;

fn under_slurm(node: &Node, words: &str) -> Ran {
    let mut command = node.command(words);
    run(command.env("SLURM_CONF", node.path("slurm.conf")).env("SLURMD_NODENAME", "n1"))
}

#[test]
fn check_expects_as_many_of_nvidias_gpus_as_slurm_hands_out() {
    let node = Node::new();
    let check = |gres: &str, gres_conf| {
        node.slurm_files(&format!("NodeName=n1 {gres}\nNodeName=n2 Gres=gpu:9"), gres_conf);
        under_slurm(&node, "check")
    };
    check("Gres=gpu:5", "AutoDetect=nvml").exits(2).says("shows 4 of 5 GPUs that slurm's files");
    check("Gres=gpu:6", "Name=gpu File=/dev/nvidia[0-5]").exits(2).says("4 of 6");
    under_slurm(&node, "status").says("4 of 6");
    under_slurm(&node, "check --expect 4").exits(0);
    check("Gres=gpu:4,shard:32", FILES).exits(0);
    check("", "AutoDetect=nvml").exits(0);
    check("Gres=gpu:8", "AutoDetect=rsmi").exits(0);
    check("Gres=gpu:8", "AutoDetect=nvml\nName=gpu File=/dev/dri/renderD[128-135]").exits(0);
    check("Gres=gpu:x:y:1z", "broken").exits(0);
    node.set(0, "mig", json!(["1g.5gb", "1g.5gb", "3g.20gb"]));
    assert!(!check("Gres=gpu:6", "AutoDetect=nvml").stdout.contains("slurm's files"));
    check("Gres=gpu:7", "AutoDetect=nvml").exits(2).says("6 of 7");
    node.configure("expected_gpus = 4");
    assert!(!under_slurm(&node, "check").stdout.contains("slurm's files"));
}

#[test]
fn doctor_warns_of_rules_that_apply_to_no_job_or_bar_nobody() {
    let node = installed();
    node.configure(
        "[policy]
         user = { root = {}, no-such-user = {} }
         group = { 0 = {}, no-such-group = {} }
         partition = { main = {}, mian = {} }
         account.physics = {}
         qos.high = {}",
    );
    with(&node, "PartitionName=main Nodes=ALL")
        .exits(0)
        .says("[policy.user.no-such-user] applies to no job")
        .says("[policy.group.no-such-group] applies to no job")
        .says("[policy.partition.mian] applies to no job")
        .says("an account's rule is no barrier")
        .says("Slurm 23.11 does not tell a prolog the QOS")
        .says("Warnings: 5.");
    node.script("slurmd", "echo slurm 26.05.1");
    let enforcing = |what| with(&node, &format!("AccountingStorageEnforce={what}"));
    assert!(!enforcing("limits").says("a QOS's rule is no barrier").stdout.contains("any account"));
    assert!(!enforcing("safe,qos").stdout.contains("no barrier"));
}

#[test]
fn validate_answers_for_the_default_partition_and_its_nodes() {
    let node = Node::new();
    let scontrol = node.script(
        "scontrol",
        "echo PartitionName=lab Default=NO AllocNodes=ALL Nodes=b1
         echo PartitionName=main Default=YES AllocNodes=ALL 'Nodes=a[1-2]'",
    );
    node.configure(&format!(
        "features.scontrol = '{}'
         policy.partition.main.allowed_modes = ['exclusive']
         node.'a[1-2]'.policy.allow_mps = false",
        scontrol.display()
    ));
    under_slurm(&node, "validate shared").exits(3).says("under [policy.partition.main]");
    under_slurm(&node, "validate gpu_mps=yes").exits(3).says(r#"under [node."a[1-2]".policy]"#);
    under_slurm(&node, "validate --partition lab shared").says_nothing();
    under_slurm(&node, "validate --partition lab gpu_mps=yes").says_nothing();
    let mut command = node.command("validate shared");
    run(command.env("SLURM_CONF", "/nowhere").env("SBATCH_PARTITION", "lab")).says_nothing();

    node.script("scontrol", "echo no controller >&2; exit 1");
    under_slurm(&node, "validate shared").exits(1).says("no controller").says("give --queue");
    under_slurm(&node, "validate exclusive").says_nothing();
}

#[test]
fn a_submitted_job_is_refused_only_if_all_its_partitions_nodes_would_refuse() {
    let node = site(
        "policy.allowed_modes = ['exclusive']
         node.'A[1-3]'.policy.allowed_modes = ['shared']
         node.a3.policy.allowed_modes = []
         node.new1.observe = true",
    );
    let submit = |nodes: &str| {
        let job =
            format!("comment=gpu_mode=shared\0partition=p\0nodes.p={nodes}\0nodes.q=a[1-3],new1");
        run_with_input(&node, "validate --slurm-job", job)
    };
    for nodes in ["a1", "a[2-3],b1", "ALL", "", "b1,new1"] {
        submit(nodes).says_nothing();
    }
    submit("a3").exits(3).says("under [node.a3.policy]");
    submit("b[1-9]").exits(3).says("under [policy]");
    // Slurm knows none of the sections' hosts, so it has other names for them.
    let job = "comment=gpu_mode=shared\0partition=p\0nodes.p=slurm[1-3]";
    run_with_input(&node, "validate --slurm-job", job).says_nothing();
}
