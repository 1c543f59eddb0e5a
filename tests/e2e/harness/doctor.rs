//! Reading what `doctor --json` prints.

use serde_json::Value;

use crate::node::*;

/// Each of the scheduler's numbers, with its card's minor number.
pub fn numbers(diagnosis: &Value) -> Vec<(String, Option<u64>)> {
    let rows = diagnosis["parts"][2]["gpus"].as_array().unwrap().iter();
    rows.map(|row| (row["number"].as_str().unwrap().into(), row["minor"].as_u64())).collect()
}

pub fn minors(diagnosis: &Value) -> Vec<u64> {
    numbers(diagnosis).into_iter().map(|(_, minor)| minor.unwrap()).collect()
}

/// The binary with the node's configuration, as shell text.
pub fn gpumode(node: &Node) -> String {
    format!("{BINARY} --config {}", node.path("site.toml").display())
}
