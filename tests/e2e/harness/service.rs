//! A card that goes sick and gets well, and a site's `health.test`.

use std::fs::File;

use serde_json::json;

use crate::node::*;

pub const SICKNESS: &str = "needs a reset";
/// Under each of these settings, no health check takes a node out of service.
pub const WATCHING: [&str; 3] = ["observe = true", "on_fault = 'continue'", "health.gate = 'warn'"];

/// NVML's first card fails a signal that never counts toward `repeats`.
pub fn sicken(node: &Node) {
    node.set(0, "health", json!({"recovery_action": 1}));
}

pub fn heal(node: &Node) {
    node.set(0, "health", json!({"recovery_action": 0}));
}

/// The test runs until [`end_test`], or until the node's folder is gone.
pub fn configure_test(node: &Node, more: &str) {
    let body = r#"cd "${0%/*}"; echo $PPID >runner.new; mv runner.new runner
        until [ -s result ] || [ ! -e "$0" ]; do sleep 0.05; done; exit "$(cat result)""#;
    node.configure(&format!("health.test = ['{}']\n{more}", node.script("test", body).display()));
}

/// Returns the id of the process that runs the test.
pub fn await_test(node: &Node) -> String {
    wait_until("the test has started", || node.path("runner").exists());
    std::fs::read_to_string(node.path("runner")).unwrap().trim().to_owned()
}

pub fn end_test(node: &Node, status: u8) {
    await_test(node);
    write(&node.path("result"), status.to_string());
    let lock = File::open(node.path("spool/health/service.lock")).unwrap();
    wait_until("the test's runner is done", || lock.try_lock().is_ok());
    lock.unlock().unwrap();
}
