//! What each job used, and the report on it.

mod accounting;
mod energy;
mod figures;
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

/// Makes it look as if the job had begun so long ago. Returns that time, in microseconds.
fn backdate(node: &Node, minor: u32, seconds: u64) -> u64 {
    let mut record = node.record(minor);
    let start = &mut record["holders"][0]["meter"]["unix_milliseconds"];
    let milliseconds = start.as_u64().unwrap() - seconds * 1000;
    *start = json!(milliseconds);
    write(&node.record_path(minor), record.to_string());
    milliseconds * 1000
}

/// A process that began `after` seconds after `start`. Without `seconds` it is still running.
fn process(start: u64, after: i64, seconds: Option<u64>, percent: u32, gib: u64) -> Value {
    json!({
        "start_microseconds": start.checked_add_signed(after * 1_000_000).unwrap(),
        "milliseconds": seconds.map(|seconds| seconds * 1000),
        "busy_percent": percent, "peak_mib": gib * 1024,
    })
}
