//! The gate for jobs on MIG instances, which have no records.

use crate::node::*;

/// GPUs 1 and 2 have two instances each.
fn split(gate: &str) -> Node {
    let node = Node::new();
    [1, 2].into_iter().for_each(|index| node.set(index, "mig", ["3g.20gb"; 2].as_slice()));
    write(&node.path("kmsg"), "");
    node.configure(&format!("health.gate = '{gate}'"));
    node
}

fn instance(minor: u32) -> String {
    uuid(minor).replace("GPU-a", "MIG-1")
}

fn xid(node: &Node, index: u32, number: u32) {
    let bus = 0x1a + index;
    let record = format!("4,812,9500,-;NVRM: Xid (PCI:0000:{bus:02x}:00): {number}, pid=7\n");
    write(&node.path("kmsg"), record);
}

#[test]
fn a_healthy_parent_passes_beside_a_sick_card_and_a_lost_one() {
    let node = split("fail");
    xid(&node, 2, 79);
    node.set(2, "state", "lost");
    node.prolog(1, &instance(1), "").exits(0);
    assert_eq!(node.files_in("spool/mig").len(), 1);
    node.epilog(1).says_nothing();
    assert!(node.files_in("spool/mig").is_empty());
    node.assert_pristine();
}

#[test]
fn a_sick_parent_stops_a_job_however_its_instance_is_named() {
    let node = split("fail");
    xid(&node, 1, 79);
    for name in [instance(1), format!("MIG-{}/1/0", uuid(1)), "1".to_owned()] {
        node.prolog(1, &name, "").exits(1).says("Xid 79");
    }
    let files = "Name=gpu MultipleFiles=/dev/nvidia1,/dev/nvidia-caps/nvidia-cap[21-22]";
    node.slurm_files("", files);
    node.slurm_job(2, "0").prolog().exits(1).says("Xid 79");
    node.prolog(3, "MIG-unknown", "").exits(0);
}

#[test]
fn the_epilog_finds_a_parent_that_fell_sick_or_was_lost() {
    let node = split("fail");
    node.prolog(1, &instance(1), "").exits(0);
    node.prolog(2, &instance(2), "").exits(0);
    xid(&node, 1, 48);
    node.set(2, "state", "lost");
    node.epilog(1).exits(1).says("Xid 48");
    node.epilog(2).exits(1).says("does not answer: the GPU is lost");
}

#[test]
fn with_the_gate_off_no_signal_is_read() {
    let node = split("off");
    xid(&node, 1, 79);
    node.prolog(1, &instance(1), "").exits(0);
    node.epilog(1).says_nothing();
    assert_eq!(node.calls("nvmlDeviceGetFieldValues"), 0);
}
