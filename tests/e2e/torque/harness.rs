//! Replays what Torque gave its prologue and epilogue.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::node::*;

/// Runs the script of one captured event, with the GPU file or qstat that it had.
pub fn replay(node: &Node, event: &Value, config: &str) -> Ran {
    let version = event["version"].as_str().unwrap_or("echo Version: 6.1.3");
    let listing = node.path("listing").display().to_string();
    let answer = format!("case $1 in --version) {version} ;; *) cat '{listing}' ;; esac");
    let qstat = node.script("qstat", &answer);
    node.configure(&format!(
        "{config}\ntorque.host = {}\ntorque.qstat = '{}'",
        event["host"],
        qstat.display()
    ));
    let _ = fs::remove_file(node.path("jobgpu"));
    if let Some(lines) = event["gpu_file"].as_str() {
        write(&node.path("jobgpu"), lines);
    }
    let script = fs::read_to_string(repository(&format!(
        "hooks/torque/{}",
        event["script"].as_str().unwrap()
    )))
    .unwrap();
    let script = script.replace(
        "/usr/bin/gpumode",
        &format!("'{BINARY}' --config '{}'", node.path("site.toml").display()),
    );
    let mut shell = Command::new("/bin/sh");
    shell
        .env_clear()
        .args(["-c", &script])
        .args(event["argv"].as_array().unwrap().iter().flat_map(Value::as_str));
    for (name, value) in event["environ"].as_object().unwrap() {
        let own_path = (name == "PBS_NODEFILE").then(|| node.path("job"));
        shell.env(name, own_path.unwrap_or_else(|| value.as_str().unwrap().into()));
    }
    run(&mut shell)
}

pub fn events(scenario: &str) -> Vec<Value> {
    captured_json(&format!("torque/{scenario}"))["events"].as_array().unwrap().clone()
}

/// The first host's prologue and epilogue, for a job with this request and GPU file.
pub fn job(nodes: &str, other: &str, gpu_file: Option<&str>) -> [Value; 2] {
    [0, 1].map(|place| {
        let mut event = events("shared").remove(place);
        event["argv"][5 + place] = json!(format!("nodes={nodes}{other},neednodes={nodes}"));
        event["environ"]["PBS_RESOURCE_NODES"] = json!(nodes);
        event["gpu_file"] = json!(gpu_file);
        event
    })
}

/// A node whose two numberings differ, and whose node check has seen its cards idle.
pub fn shuffled() -> Node {
    shuffled_in(E)
}

pub fn shuffled_in(mode: &str) -> Node {
    let node = Node::with_minors(&[2, 3, 0, 1]);
    (0..4).for_each(|index| node.set(index, "mode", mode));
    node.run("check --apply --scheduler torque").exits(0);
    node
}

/// Runs the prologue and the epilogue in the node's `mom_priv`, for a job with one GPU.
pub fn run_job_through_mom_priv(node: &Node) {
    write(&node.path("jobgpu"), "node1-gpu0\n");
    for script in ["mom_priv/prologue", "mom_priv/epilogue"] {
        let mut hook = Command::new(node.path(script));
        hook.env_clear().env("PBS_MSHOST", "node1").env("PBS_NODEFILE", node.path("job"));
        run(hook.args(["5.head", "alice", "alice", "name", "nodes=1:gpus=1", "batch"])).exits(0);
    }
}

/// Installs the shipped node check, and returns the lines for the mom's configuration.
pub fn install_node_check(node: &Node) -> String {
    let hooks = node.path("hooks");
    let steps = node.run(&format!("setup torque --dir {}", hooks.display())).exits(0).stdout;
    let lines = steps.lines().filter_map(|line| line.strip_prefix("    $"));
    lines.map(|line| format!("${line}\n")).collect()
}

/// What the mom reads from the node check.
pub fn node_check(node: &Node) -> String {
    let ran = run(Command::new(node.path("hooks/torque/node-check")).env_clear()).exits(0);
    assert_eq!(ran.stderr, "");
    ran.stdout
}
