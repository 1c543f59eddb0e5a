//! The features, and the lines for Slurm's files.

use serde_json::json;

use super::{FACTS, MODES};
use crate::node::*;

fn printed(node: &Node, options: &str) -> String {
    node.run(&format!("features --node n1 {options}")).exits(0).stdout.trim_end().to_owned()
}

#[test]
fn features_name_the_model_the_memory_the_capability_and_the_modes_on_offer() {
    let node = Node::new();
    assert_eq!(printed(&node, ""), format!("{FACTS},{MODES}"));
    assert_eq!(node.calls(INIT), 1);
    node.configure("policy.allowed_modes = ['exclusive']");
    assert_eq!(printed(&node, ""), format!("{FACTS},gpu_exclusive"));
}

#[test]
fn a_model_is_a_part_of_the_name_that_slurmd_detects() {
    let node = Node::with_minors(&[0]);
    for (name, model) in [
        ("NVIDIA A100 80GB PCIe", "a100"),
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA H100 NVL", "h100_nvl"),
        ("NVIDIA GH200 480GB", "gh200"),
        ("NVIDIA GB200", "gb200"),
        ("Tesla V100S-PCIE-32GB", "v100s"),
        ("NVIDIA GeForce RTX 3080 Ti", "rtx_3080_ti"),
        ("NVIDIA RTX 6000 Ada Generation", "rtx_6000_ada"),
        ("Quadro RTX 6000", "quadro_rtx_6000"),
        ("NVIDIA PG506-232", "pg506-232"),
    ] {
        node.set(0, "name", name);
        let line = format!("NodeName=n1 Name=gpu Type={model} File=/dev/nvidia0");
        assert_eq!(printed(&node, "--gres-conf"), line);
        assert!(name.to_lowercase().replace(' ', "_").contains(model));
    }
}

#[test]
fn a_cards_name_cannot_add_a_feature_a_field_or_a_line() {
    let node = Node::with_minors(&[0]);
    for (name, model) in [("X,big State=DOWN\nend:é", "x_big_state_down_end"), ("", "unknown")] {
        node.set(0, "name", name);
        let features = format!("gpu_model_{model},gpu_mem_80gb,gpu_cc_9.0,{MODES}");
        let line = format!("NodeName=n1 Gres=gpu:{model}:1 Features={features}");
        assert_eq!(printed(&node, "--slurm-conf"), line);
    }
}

#[test]
fn a_mixed_node_has_a_gres_type_for_each_model_with_its_own_device_files() {
    let node = Node::with_minors(&[5, 2, 0, 1, 3]);
    node.set(1, "name", "Tesla T4");
    node.set(1, "memory_mib", 15360);
    node.set(1, "compute_capability", json!([7, 5]));
    node.configure("features.weight_mask = '1CGM'");
    assert_eq!(
        printed(&node, "--slurm-conf"),
        format!(
            "NodeName=n1 Gres=gpu:a100:4,gpu:t4:1 Features=gpu_model_a100,gpu_model_t4,\
             gpu_mem_80gb,gpu_mem_15gb,gpu_cc_9.0,gpu_cc_7.5,{MODES} Weight=1576"
        )
    );
    assert_eq!(
        printed(&node, "--gres-conf"),
        "NodeName=n1 Name=gpu Type=a100 File=/dev/nvidia[0-1,3,5]\n\
         NodeName=n1 Name=gpu Type=t4 File=/dev/nvidia2"
    );
}

#[test]
fn a_card_in_mig_mode_offers_its_profiles_and_neither_its_memory_nor_a_mode() {
    let node = Node::with_minors(&[0]);
    node.set(0, "mig", json!(["3g.20gb", "1g.5gb", "1g.5gb"]));
    assert_eq!(
        printed(&node, "--slurm-conf"),
        "NodeName=n1 Gres=gpu:nvidia_a100_3g.20gb:1,gpu:nvidia_a100_1g.5gb:2 \
         Features=gpu_model_a100,gpu_cc_9.0,gpu_mig,gpu_mig_3g.20gb,gpu_mig_1g.5gb"
    );
    assert_eq!(printed(&node, "--gres-conf"), "NodeName=n1 AutoDetect=nvml");
}

#[test]
fn what_the_driver_cannot_report_is_left_out() {
    let node = Node::new();
    node.remove_function("nvmlDeviceGetCudaComputeCapability");
    node.quirk("nvmlDeviceGetComputeMode", None, json!({"fail": "not_supported"}));
    assert_eq!(printed(&node, ""), "gpu_model_a100,gpu_mem_80gb");
}

#[test]
fn a_node_without_gpus_has_no_features() {
    let node = Node::with_minors(&[]);
    node.simulate("features").says_nothing();
    node.simulate("features --gres-conf").says_nothing();
    assert_eq!(node.simulate("features --slurm-conf --node n1").stdout, "NodeName=n1\n");
}

#[test]
fn nothing_is_printed_of_a_node_that_is_seen_only_in_part() {
    let node = Node::new();
    for (state, cause) in
        [("lost", "lost"), ("vanished", "GPU-a3b2c3d4"), ("hidden", "hidden"), ("denied", "hidden")]
    {
        node.set(3, "state", state);
        for option in ["", "--slurm-conf", "--gres-conf", "--weight"] {
            let ran = node.simulate(&format!("features {option}")).exits(1).says(cause);
            assert_eq!(ran.stdout, "");
        }
    }
}
