//! The ways to name GPUs on the command line.

use crate::node::*;

#[test]
fn a_list_may_mix_indexes_device_files_and_ranges() {
    let node = Node::with_minors(&[4, 6, 0, 3, 5, 1, 2, 7]);
    let list = "3, 0-1 /dev/nvidia[5,1-2],/dev/nvidia7";
    run(node.command("set --mode shared --gpus").arg(list)).exits(0);
    assert_eq!(node.modes(), [S, S, E, S, S, S, S, S]);
}

#[test]
fn pci_ids_compare_as_numbers() {
    let node = Node::new();
    node.set(1, "pci", "00000000:3B:00.0");
    for id in ["0000:3b:00.0", "00000000:3B:00.0", "3b:00.0", "3B:00"] {
        let ran = node.run(&format!("set --dry-run --mode shared --gpus {id}"));
        ran.exits(0).says("00000000:3B:00.0").says(&uuid(1));
    }
}

#[test]
fn what_names_no_gpu_is_a_usage_error() {
    let node = Node::new();
    let set = |list| node.run(&format!("set --mode shared --gpus={list}")).exits(2);
    for list in ["-1", "3-1", "GPU-", "GPU-../x", "/dev/nvidiactl", "x:y"] {
        set(list).says("does not name a GPU");
    }
    set("0-4000000000").says("at most 1024 GPUs");
}
