//! The operator's commands on an AMD node.

use std::fs;

use serde_json::json;

use super::harness::*;
use crate::site::harness::{Site, settle};

#[test]
fn no_command_speaks_of_nvidia_however_sick_the_node_is() {
    let node = mi300x("expected_gpus = 4\nusage.summary = true");
    node.slurm_files("NodeName=n1 Gres=gpu:4", "AutoDetect=rsmi");
    node.begin(1, "128", "gpu_power=300").exits(0);
    let assert_none_does = || {
        let doctor =
            |name| format!("doctor --scheduler {name} --node n1 --home {}", node.folder.display());
        let fixed = [
            "status",
            "check",
            "metrics",
            "features",
            "probe",
            "usage --job 1",
            "history",
            "recover --dry-run",
            "recover --dry-run --forget 0",
            "set --gpus 9 --power 300",
            "set --gpus x --power 300",
        ];
        for words in fixed
            .map(String::from)
            .into_iter()
            .chain(["slurm", "pbs", "torque", "gridengine"].map(doctor))
        {
            let ran = node.run(&words);
            let said = (ran.stdout + &ran.stderr)
                .replace(node.folder.to_str().unwrap(), "")
                .to_lowercase();
            assert!(
                ["nvml", "nvidia", "xid"].iter().all(|word| !said.contains(word)),
                "{words}: {said}"
            );
        }
    };
    assert_none_does();
    node.tree.set_errors(0, 1, 2_000_000);
    node.tree.set_bad_pages(0, "RPF");
    node.log(2, "device lost from bus!");
    node.log(1, "Fatal error during GPU init");
    node.tree.unbind(1);
    node.epilog(1).exits(1);
    assert_none_does();
    [0, 2, 3].into_iter().for_each(|card| node.tree.unbind(card));
    fs::remove_file(node.path("kmsg")).unwrap();
    assert_none_does();
}

#[test]
fn status_features_and_metrics_describe_the_cards() {
    let node = mi300x("");
    let row = node.run("status --json").exits(0).json()["gpus"][0].take();
    let fields = ["minor", "uuid", "state", "mode", "power_watts"].map(|name| row[name].clone());
    assert_eq!(json!(fields), json!([144, node.tree.uuid(2), "idle", null, 730]));
    assert_eq!(node.run("features").exits(0).stdout, "gpu_model_mi300x,gpu_mem_192gb\n");
    let line = "NodeName=n1 Name=gpu Type=mi300x File=/dev/dri/renderD[128,136,144,152]\n";
    assert_eq!(node.run("features --gres-conf --node n1").exits(0).stdout, line);
    let sample =
        format!("gpumode_gpu_power_limit_watts{{gpu=\"0\",uuid=\"{}\"}} 730", node.tree.uuid(2));
    node.run("metrics").exits(0).says(&sample).says("gpumode_check_level 0");
    node.run("doctor --scheduler manual")
        .says("amdgpu 6.16.6 answers, and counts 4 GPUs")
        .says("Errors: 0");
}

#[test]
fn probe_shows_what_a_site_would_have_to_tell_us_and_no_whole_id() {
    let node = mi300x("");
    node.log(0, "GPU reset(1) succeeded!");
    let ran = node.run("probe --json").exits(0);
    let probe = ran.json();
    let answer = |name: &str| {
        let mut reads = probe["reads"].as_array().unwrap().iter();
        reads.find(|read| read["read"] == name).unwrap()["answer"].clone()
    };
    assert_eq!(answer("metrics_version"), "1.9");
    assert_eq!(answer("render_nodes")["by_runtime"], json!([128, 136, 144, 152]));
    assert_eq!(answer("kernel_log"), json!({"events": {"00000000:63:00.0": {"Reset": 1}}}));
    assert!(!ran.stdout.contains("00000000be") && !ran.stdout.contains("69230000"));
}

#[test]
fn a_display_chip_is_no_gpu_and_a_node_with_both_vendors_is_nvidias() {
    let node = AmdNode::new(Model::Mi300x, &[], "");
    node.tree.add_chip("0000:07:00.0", ["0x1002", "0x164e", "0x030000"]);
    node.log_at("0000:07:00.0", "GPU reset(1) failed");
    node.run("check").exits(0).says("0 GPUs");

    let node = Node::new();
    Tree::create(&node.folder, Model::Mi300x, &IN_ORDER)
        .add_chip("0000:1a:00.0", ["0x10de", "0x2330", "0x030200"]);
    node.run("status").exits(0).says("/dev/nvidia3");
}

#[test]
fn fleet_and_the_sites_history_know_an_amd_card_by_its_serial_number() {
    let site = Site::new();
    let node = mi300x(&site.settings());
    node.begin(1, "136", "gpu_power=300").says_nothing();
    node.tree.set_errors(1, 1, 0);
    node.epilog(1).exits(1);
    node.run("check --apply --scheduler torque");
    settle(&node);
    let login = site.login_node();
    login.run("fleet").exits(2).says("4 GPUs").says("uncorrected error");
    login.run("fleet --gpu 692300001").says(&node.tree.uuid(1));
    login.run("history --site --gpu /dev/dri/renderD136").exits(0).says("300W");
}
