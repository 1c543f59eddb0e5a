//! `gpumode metrics`

use std::fs::File;
use std::process::Command;

use serde_json::json;

use crate::node::*;

fn busy_node() -> Node {
    let node = Node::new();
    run(node.command("prolog --job 7 --gpus 0 --request shared").args(["--user", "a\"\\\nb"]))
        .exits(0);
    node.set(0, "mode", P);
    (0..2).for_each(|_| drop(node.prolog(8, "1", "typo").exits(3)));
    node.prolog(9, "2", S).exits(0);
    node.set(2, "state", "lost");
    node.epilog(9).exits(1);
    node
}

#[test]
fn it_gives_mode_holder_drift_refusals_and_faults() {
    let printed = busy_node().run("metrics").exits(0).stdout;
    let [first, second] = [0, 1].map(|index| format!("gpu=\"{index}\",uuid=\"{}\"", uuid(index)));
    for line in [
        "gpumode_up 1".to_owned(),
        format!("gpumode_gpu_mode{{{first},mode=\"prohibited\"}} 1"),
        format!("gpumode_gpu_mode{{{first},mode=\"shared\"}} 0"),
        format!(r#"gpumode_gpu_holder{{{first},scheduler="manual",job_id="7",user="a\"\\\nb"}} 1"#),
        format!("gpumode_gpu_drift{{{first}}} 1"),
        format!("gpumode_gpu_drift{{{second}}} 0"),
        format!("gpumode_gpu_unrestored{{gpu=\"2\",uuid=\"{}\"}} 1", uuid(2)),
        format!("gpumode_gpu_error{{gpu=\"2\",uuid=\"{}\"}} 1", uuid(2)),
        "gpumode_refusals_total 2".to_owned(),
        "gpumode_faults_total 1".to_owned(),
    ] {
        assert!(printed.lines().any(|other| other == line), "no {line} in {printed}");
    }
}

#[test]
fn a_broken_driver_is_a_metric_too() {
    let node = Node::new();
    node.quirk(INIT, None, json!({"fail": "version_mismatch"}));
    node.run("metrics").exits(0).says("gpumode_up 0\n").says("different versions");
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_it() {
    for node in [busy_node(), Node::with_minors(&[])] {
        write(&node.path("gpumode.prom"), node.run("metrics").exits(0).stdout);
        let input = File::open(node.path("gpumode.prom")).unwrap();
        run(Command::new("promtool").args(["check", "metrics"]).stdin(input)).says_nothing();
    }
}
