//! Cards to be sick or well, and a kernel log for their Xids.

use std::fs;

use serde_json::Value;

use crate::node::*;

/// How a finding names GPU 0.
pub const CARD: &str = "GPU-a0b2c3d4 (0000:1a:00.0)";

pub fn node_with(config: &str) -> Node {
    let node = Node::new();
    node.configure(config);
    node
}

/// Gives GPU 0 these fields of `node.json`.
pub fn set_card(node: &Node, fields: &Value) {
    for (field, value) in fields.as_object().unwrap() {
        node.set(0, field, value.clone());
    }
}

pub fn log_record(node: &Node, priority: u32, text: &str) {
    let log = fs::read_to_string(node.path("kmsg")).unwrap_or_default();
    write(&node.path("kmsg"), format!("{log}{priority},{},9,-;{text}\n", log.lines().count()));
}

pub fn xid_text(index: u32, number: u32, process: &str) -> String {
    format!("NVRM: Xid (PCI:0000:{:02x}:00): {number}, pid=7, name={process}, fault", 0x1a + index)
}

pub fn log_xid(node: &Node, index: u32, number: u32) {
    log_record(node, 4, &xid_text(index, number, "a.out"));
}

/// What `check` finds, such as `remap_pending warn`.
pub fn checked(node: &Node) -> String {
    let verdict = node.run("check --json").json();
    let describe = |finding: &Value| format!("{} {}", finding["signal"], finding["level"]);
    let findings: Vec<_> = verdict["findings"].as_array().unwrap().iter().map(describe).collect();
    findings.join(", ").replace('"', "")
}
