//! What each job used, and the report on it.

mod accounting;
mod clocks;
mod energy;
mod figures;
mod missed_epilogs;
mod report;

use serde_json::{Value, json};

use crate::node::*;

const HOUR: u64 = 3600;
const SET_ACCOUNTING: &str = "nvmlDeviceSetAccountingMode";

fn node_with_accounting(more: &str) -> Node {
    let node = Node::new();
    write(&node.path("kmsg"), "");
    node.configure(&format!("usage.accounting = true\n{more}"));
    node
}

fn last_usage(node: &Node) -> Value {
    node.history().pop().unwrap()["usage"].take()
}

#[track_caller]
fn assert_has(found: &Value, expected: Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(found.get(field), Some(value), "{field} in {found}");
    }
}

/// A process that began `after` seconds after `start`. Without `seconds` it is still running.
fn process(start: u64, after: i64, seconds: Option<u64>, percent: u32, gib: u64) -> Value {
    json!({
        "start_microseconds": start.checked_add_signed(after * 1_000_000).unwrap(),
        "milliseconds": seconds.map(|seconds| seconds * 1000),
        "busy_percent": percent, "peak_mib": gib * 1024,
    })
}
