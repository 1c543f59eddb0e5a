//! `qgpumode` and `qgpureset` on their own host. Other hosts are in `remote`, and in the cluster
//! suite with a real sshd.

mod remote;

use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::node::*;

/// `words` start with the name that the binary is called by.
fn command(node: &Node, words: &str) -> Command {
    let (name, words) = words.split_once(' ').unwrap_or((words, ""));
    let mut command = node.command(words);
    command.arg0(format!("/usr/bin/{name}"));
    command
}

fn call(node: &Node, words: &str) -> Ran {
    run(&mut command(node, words))
}

#[track_caller]
fn assert_fails(ran: Ran, cause: &str) {
    assert_eq!(ran.exits(2).says(cause).stdout, "");
}

#[test]
fn torques_numbers_and_our_words_set_the_mode_silently() {
    let node = Node::new();
    for (word, mode) in [("0", S), ("2", P), ("3", E), ("prohibited", P), ("Shared", S)] {
        call(&node, &format!("qgpumode -H localhost -g 00000000:1B:00.0 -m {word}")).says_nothing();
        assert_eq!(node.modes(), [E, mode, E, E]);
    }
    let ran = call(&node, "qgpumode -Hlocalhost -g1b:00.0 -m1").exits(0);
    assert!(ran.stdout.is_empty() && ran.stderr.starts_with("qgpumode: warning"), "{ran:?}");
    assert_eq!(node.modes(), [E; 4]);
}

#[test]
fn this_hosts_own_name_needs_no_ssh() {
    let node = Node::new();
    node.configure("remote.ssh = ['/nowhere/ssh']");
    let host = nix::unistd::gethostname().unwrap().into_string().unwrap();
    call(&node, &format!("qgpumode -H {host} -g 0,/dev/nvidia2 -m 0")).says_nothing();
    assert_eq!(node.modes(), [S, E, S, E]);
}

#[test]
fn it_acts_under_a_job_and_outlasts_it() {
    let node = Node::new();
    node.prolog(1, "0", S).exits(0);
    call(&node, "qgpumode -H localhost -g 0 -m 2").says_nothing();
    assert_eq!(node.modes()[0], P);
    node.epilog(1).exits(0);
    assert_eq!(node.modes()[0], P);
}

#[test]
fn a_bad_command_line_exits_2_with_the_usage() {
    let node = Node::new();
    for (words, cause) in [
        ("qgpumode", "usage: qgpumode -H host -g gpuid -m mode\n"),
        ("qgpumode -g 0 -m 0", "missing -H"),
        ("qgpumode -H localhost -g 0 -m 4", "qgpumode: illegal -m value"),
        ("qgpumode -H localhost -g card -m 0", "illegal -g value"),
        ("qgpumode -H localhost -g , -m 0", "names no GPU"),
        ("qgpumode -H localhost -g MIG-1 -m 0", "not a whole GPU"),
        ("qgpumode -H localhost -g 0 1 -m 0", "unexpected argument"),
        ("qgpumode -H localhost -g 0 -g 1 -m 0", "repeated"),
        ("qgpureset -H localhost -g 0", "-p or -v is required"),
        ("qgpureset -H localhost -g 0 -p -v", "mutually exclusive"),
    ] {
        assert_fails(call(&node, words).says("usage: qgpu"), cause);
    }
    assert_eq!(node.calls(""), 0);
    call(&node, "qgpumode --help").exits(0).says("Examples:").says("--simulate <DIR>");
    call(&node, "qgpureset --help").exits(0).says("Examples:").says("For sudo");
}

#[test]
fn every_failure_of_the_node_exits_2() {
    let node = Node::new();
    let set = |gpu: &str| call(&node, &format!("qgpumode -H localhost -g {gpu} -m 0"));
    assert_fails(set("ff:00.0"), "no such GPU");
    node.set(1, "mig", json!(["1g.5gb"]));
    assert_fails(set("1"), "MIG");
    node.quirk(SET, Some(0), json!({"fail": "no_permission"}));
    assert_fails(set("0"), "it takes root");
    node.configure("timeout_seconds = 1");
    node.quirk(SET, Some(2), "hang");
    assert_fails(set("2"), "no answer");
    node.configure("idel_mode = 'shared'");
    assert_fails(set("3"), "line 7");
    assert_eq!(node.modes(), [E; 4]);
}

#[test]
fn qgpureset_clears_only_the_counts_that_are_named() {
    let node = Node::new();
    for (option, volatile, aggregate) in [("-v", [0, 0], [3, 4]), ("-p", [1, 2], [0, 0])] {
        node.set(1, "ecc", json!({"volatile": [1, 2], "aggregate": [3, 4]}));
        call(&node, &format!("qgpureset -H localhost -g 1b:00.0 {option}")).says_nothing();
        let state: Value =
            serde_json::from_slice(&std::fs::read(node.path("node.json")).unwrap()).unwrap();
        assert_eq!(state["gpus"][1]["ecc"], json!({"volatile": volatile, "aggregate": aggregate}));
    }
    assert_eq!(node.calls(SET), 0);
}

#[test]
fn qgpureset_waits_for_a_new_sample_before_it_says_that_errors_are_left() {
    let node = Node::new();
    node.set(1, "ecc", json!({"volatile": [0, 2]}));
    node.quirk("nvmlDeviceClearEccErrorCounts", None, "ignore");
    assert_fails(call(&node, "qgpureset -H localhost -g 1b:00.0 -v"), "no ECC errors");
    node.mend();
    node.quirk("nvmlDeviceGetTotalEccErrors", None, json!({"stale_sample": 2}));
    call(&node, "qgpureset -H localhost -g 1b:00.0 -v").says_nothing();
}

#[test]
fn nothing_after_local_chooses_a_file_or_a_host() {
    let node = Node::new();
    let planted = node.path("planted");
    let planted_text = planted.to_str().unwrap();
    for name in ["qgpumode", "qgpureset"] {
        for option in ["--simulate", "--config", "-H"] {
            let mut command = Command::new(BINARY);
            command.arg0(name).args(["--local", "-g", "0", option, planted_text]);
            let ran = run(command.arg(if name == "qgpumode" { "-m0" } else { "-v" }));
            assert_fails(ran, "usage:");
        }
    }
    assert!(!planted.exists());
    call(&node, "qgpumode --local -g 0 -m 0").says_nothing();
}
