//! A PBS node, and the shipped hooks run with a double of the `pbs` module.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::node::*;

/// A node whose pbs.conf names its own folder as `PBS_HOME`.
pub fn pbs_node() -> Node {
    let node = Node::with_minors(&[2, 3, 0, 1]);
    make_folder(&node.path("aux"));
    let conf =
        format!("PBS_HOME=/nowhere\r\nPBS_HOME={}\r\nPBS_MOM_HOME=\r\n", node.folder.display());
    write(&node.path("pbs.conf"), conf);
    node
}

/// A mom whose GPUs have the captures' UUIDs, which end in their minor numbers.
pub fn mom(name: &str) -> Node {
    let node = pbs_node();
    for (index, minor) in [2, 3, 0, 1].into_iter().enumerate() {
        node.set(
            index,
            "uuid",
            format!("GPU-0000000{}-aaaa-bbbb-cccc-00000000000{minor}", &name[4..]),
        );
    }
    write(
        &node.path("hook.json"),
        json!({"command": [BINARY, "--config", node.path("site.toml")]}).to_string(),
    );
    node
}

pub fn run_hook(node: &Node, hook: &str, event: &Value) -> Value {
    let script = if hook == "gpumode_submit" { hook } else { "gpumode_hook" };
    let mut event = event.clone();
    (event["hook"], event["home"], event["config"]) =
        (json!(hook), json!(node.folder), json!(node.path("hook.json")));
    write(&node.path("event.json"), event.to_string());
    let mut python = Command::new(std::env::var("PYTHON").unwrap_or("python3".into()));
    // Without a locale, as under a mom.
    python.env("LC_ALL", "C").env("PYTHONUTF8", "0");
    python
        .arg(repository("tests/pbs_double/pbs.py"))
        .arg(repository(&format!("hooks/pbs/{script}.py")));
    python.arg(node.path("event.json")).env("PBS_CONF_FILE", node.path("pbs.conf"));
    let ran = run(&mut python).exits(0);
    let mut result = ran.json();
    result["stderr"] = json!(ran.stderr);
    result
}

/// A begin event as the mom runs it: the early hook, the cgroups hook's file, then the late hook.
pub fn begin(node: &Node, event: &Value) -> Value {
    let early = run_hook(node, "gpumode_early", event);
    if !early["rejected"].is_null() {
        return early;
    }
    if let Some(text) = event["env_file"].as_str() {
        write(&node.path(&format!("aux/{}.env", event["job"]["id"].as_str().unwrap())), text);
    }
    run_hook(node, "gpumode", event)
}

pub fn end(node: &Node, kind: &str, begin: &Value) -> Value {
    node.files_in("aux").into_iter().for_each(|file| fs::remove_file(file).unwrap());
    let mut event = begin.clone();
    event["event"] = json!(kind);
    run_hook(node, "gpumode_early", &event)
}

/// A host's last begin event in a scenario, which is the one that saw the cgroups hook's file.
pub fn captured(scenario: &str, host: &str) -> Value {
    let events = captured_json(&format!("openpbs/{scenario}"))["events"].take();
    let is_wanted =
        |event: &&Value| event["event"] == "execjob_begin" && event["local_nodename"] == host;
    events.as_array().unwrap().iter().rfind(is_wanted).unwrap().clone()
}

pub fn assert_accepted(result: &Value) {
    assert_eq!((&result["rejected"], &result["offline"]), (&json!(null), &json!({})), "{result}");
}
