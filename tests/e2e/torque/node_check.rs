//! The node check keeps a sick node down, and brings it back.

use std::fs;

use serde_json::json;

use super::harness::*;
use crate::harness::doctor::gpumode;
use crate::harness::service::*;
use crate::node::*;

fn installed() -> Node {
    let node = Node::new();
    install_node_check(&node);
    node
}

#[track_caller]
fn assert_down(node: &Node, cause: &str) {
    let printed = node_check(node);
    assert!(printed.starts_with("ERROR gpumode: ") && printed.contains(cause), "{printed:?}");
    assert_eq!(printed.lines().count(), 1);
}

#[test]
fn an_idle_sick_card_keeps_the_node_down_until_it_is_well() {
    let node = installed();
    assert_eq!(node_check(&node), "");
    sicken(&node);
    assert_down(&node, SICKNESS);
    assert_down(&node, SICKNESS);
    heal(&node);
    assert_eq!(node_check(&node), "");
    let actions = Vec::from_iter(node.history().into_iter().map(|entry| entry["action"].clone()));
    assert_eq!(actions, ["finding", "drain", "cleared", "resume"]);
}

#[test]
fn the_reason_is_read_without_the_driver() {
    let node = installed();
    node.run("check --reason").says_nothing();
    sicken(&node);
    node_check(&node);
    let calls = node.calls("");
    node.run("check --reason").exits(2).says(SICKNESS);
    assert_eq!(node.calls(""), calls);
    node.run("check --reason --apply").exits(3);
}

#[test]
fn a_fault_that_no_check_sees_returns_three_times_and_then_waits_for_recover() {
    let node = installed();
    node_check(&node);
    node.quirk(SET, None, json!({"fail": "unknown"}));
    let [prologue, epilogue] = job("1:gpus=1:shared", "", Some("node1-gpu0\n"));
    let bounce = || {
        replay(&node, &prologue, "").exits(2);
        replay(&node, &epilogue, "").exits(0);
    };
    for _ in 0..3 {
        bounce();
        assert_eq!(node_check(&node), "");
    }
    bounce();
    assert_down(&node, "three times in a day");
    assert_down(&node, "three times in a day");
    node.run("recover").exits(0);
    assert_eq!(node_check(&node), "");
}

#[test]
fn a_bad_request_or_a_site_that_only_watches_takes_no_node_down() {
    let node = installed();
    let [prologue, _] = job("1:gpus=1", ",other=gpu_mode=typo", Some("node1-gpu0\n"));
    replay(&node, &prologue, "").exits(1);
    node.run("check --reason").says_nothing();
    sicken(&node);
    for setting in WATCHING {
        node.configure(setting);
        assert_eq!(node_check(&node), "", "{setting}");
    }
}

#[test]
fn the_node_returns_only_once_its_jobs_have_ended_and_the_sites_test_has_passed() {
    for status in [0, 1] {
        let node = installed();
        configure_test(&node, "");
        node.prolog(1, "1", S).exits(0);
        sicken(&node);
        assert_down(&node, SICKNESS);
        heal(&node);
        node.run("check --apply --scheduler torque").says("once its jobs have ended");
        node.epilog(1).exits(0);
        // The mom waits for the end of the script's output, which the test must not hold open.
        assert_down(&node, SICKNESS);
        assert_down(&node, SICKNESS);
        end_test(&node, status);
        match status {
            0 => assert_eq!(node_check(&node), ""),
            _ => assert_down(&node, "health.test has failed"),
        }
    }
}

#[test]
fn a_check_that_dies_changes_nothing() {
    let node = installed();
    let path = node.path("hooks/torque/node-check");
    let dying = fs::read_to_string(&path).unwrap().replacen(&gpumode(&node), "false", 1);
    sicken(&node);
    node_check(&node);
    heal(&node);
    fs::remove_file(path).unwrap();
    node.script("hooks/torque/node-check", &dying);
    assert_down(&node, SICKNESS);
}

#[test]
#[ignore = "needs root, to mount"]
fn a_spool_that_cannot_be_written_keeps_the_node_out_under_every_scheduler_that_asks() {
    for (spoil, mend) in [
        ("! cat /dev/zero >spool/filler", "rm spool/filler"),
        ("mount -o remount,ro spool", "mount -o remount,rw spool"),
    ] {
        let node = installed();
        let script = format!(
            r#"mkdir -p spool state; mount -t tmpfs -o size=64k,mode=755 spool spool
            mount -t tmpfs -o ro,mode=755 state state
            gpumode() {{ "$0" --config "$PWD/site.toml" "$@" || :; }}
            {spoil}; hooks/torque/node-check
            echo | gpumode load-sensor; gpumode check --apply --scheduler pbs --json
            {mend}; echo "mended: <$(hooks/torque/node-check)>""#
        );
        let mut shell = std::process::Command::new("unshare");
        run(shell.args(["--mount", "sh", "-ec", &script, BINARY]).current_dir(&node.folder))
            .says("ERROR gpumode: the spool")
            .says("gpu_drained:1")
            .says(r#""reason": "the spool"#)
            .says("mended: <>");
    }
}
