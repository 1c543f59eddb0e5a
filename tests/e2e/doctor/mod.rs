//! `doctor`. The cluster suites try it on real schedulers.

mod verify_node;

use std::fs;
use std::process::Stdio;

use serde_json::json;

use crate::node::*;

const NODE_ONLY: &str = "doctor --scheduler manual";

#[test]
fn a_sound_node_has_no_findings_and_is_not_changed() {
    let node = Node::new();
    node.run(NODE_ONLY).exits(0).says("persistence mode is on").says("Errors: 0. Warnings: 0.");
    assert_eq!((node.calls(SET), node.syslog.lines()), (0, vec![]));
    assert!(!node.path("spool").exists() && !node.path("history.jsonl").exists());
}

#[test]
fn each_fault_of_the_driver_has_its_own_remedy() {
    let node = Node::new();
    node.set(1, "persistence", false);
    node.set(3, "mig", json!(["1g.5gb"]));
    node.run(NODE_ONLY).exits(0).says("off on GPU 1:").says("nvidia-persistenced").says("MIG mode");
    node.set(2, "state", "lost");
    node.run(NODE_ONLY).exits(1).says("cannot open GPU 2").says("drain the node and reboot it");
    node.quirk(INIT, None, json!({"fail": "version_mismatch"}));
    node.run(NODE_ONLY).exits(1).says("finish the driver's upgrade");
}

#[test]
fn a_driver_that_hangs_hides_no_other_finding() {
    let node = Node::new();
    node.configure("timeout_seconds = 2");
    node.quirk(INIT, None, "hang");
    node.run(&format!("doctor --scheduler slurm --home {}", node.folder.display()))
        .exits(1)
        .says("no answer from the NVIDIA driver")
        .says("TaskProlog is not set");
}

#[test]
fn files_that_are_too_open_or_too_closed_are_named() {
    let node = Node::new();
    make_folder(&node.path("spool"));
    for (file, mode, remedy) in [
        ("spool", 0o777, "chmod go-w"),
        ("spool", 0o750, "chmod a+rX"),
        ("site.toml", 0o666, "chmod go-w"),
        ("site.toml", 0o600, "chmod a+rX"),
    ] {
        chmod(&node.path(file), mode);
        node.simulate(NODE_ONLY).exits(1).says(&format!("{remedy} {}", node.path(file).display()));
        chmod(&node.path(file), 0o755);
    }
    make_folder(&node.path("history.jsonl"));
    fs::remove_file(node.path("syslog.socket")).unwrap();
    node.run(NODE_ONLY).exits(0).says("no history is kept").says("is not a socket");
}

#[test]
fn the_configuration_is_judged_and_the_rest_still_examined() {
    let node = Node::new();
    node.configure("on_fault = 'continue'\nidel_mode = 'shared'");
    node.run(NODE_ONLY).exits(1).says("line 8").says("on_fault is").says("counts 4 GPUs");
}

#[test]
fn the_numbers_and_names_of_the_other_settings_are_examined() {
    let node = Node::new();
    node.configure("expected_gpus = 8\nexempt_users = ['root', 'no-such-user']");
    node.run(NODE_ONLY)
        .exits(1)
        .says("expected_gpus is 8")
        .says("\"no-such-user\", who is not known")
        .says("Errors: 1. Warnings: 1.");
}

#[test]
fn in_json_every_problem_has_a_remedy() {
    let node = Node::new();
    node.set(0, "state", "lost");
    let diagnosis = node.simulate("doctor --json").exits(1).json();
    assert_eq!([&diagnosis["errors"], &diagnosis["warnings"]], [1, 1]);
    for part in diagnosis["parts"].as_array().unwrap() {
        for finding in part["findings"].as_array().unwrap() {
            let is_problem = finding["level"] == "error" || finding["level"] == "warning";
            assert_eq!(finding["remedy"].is_string(), is_problem, "{finding}");
        }
    }
}

#[test]
fn a_closed_pipe_is_not_a_panic() {
    let node = Node::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    run(node.command(NODE_ONLY).stdout(Stdio::from(writer))).says_nothing();
}

#[test]
#[ignore = "needs root, to mount"]
fn a_history_that_cannot_be_written_is_a_warning() {
    let node = Node::new();
    make_folder(&node.path("log"));
    node.reconfigure("history.jsonl", "log/history.jsonl");
    node.run(NODE_ONLY).says("the history goes to").says("Warnings: 0.");
    for (options, then, cause) in
        [("ro", "true", "Read-only"), ("size=4k", "echo >log/filler", "No space")]
    {
        let script = format!(
            "mount -t tmpfs -o mode=755,{options} none log && {then} && {} {NODE_ONLY}",
            crate::harness::doctor::gpumode(&node)
        );
        let mut private = std::process::Command::new("unshare");
        run(private.args(["--mount", "sh", "-c", &script]).current_dir(&node.folder))
            .exits(0)
            .says("history.jsonl cannot be written")
            .says(cause);
    }
}
