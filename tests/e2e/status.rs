//! `gpumode status`

use std::fs::File;
use std::io::Read;

use serde_json::json;

use crate::node::*;

#[test]
fn the_table_is_aligned_and_keeps_users_text_harmless() {
    let node = Node::with_minors(&[1, 0]);
    run(node
        .command("prolog --job 12 --gpus 1 --request shared")
        .args(["--user", "e\tv\u{1b}[0me"]))
    .exits(0);
    let expected = r"
GPU  DEVICE        UUID          NAME                   MODE       BASELINE   STATE  JOBS
0    /dev/nvidia1  GPU-a1b2c3d4  NVIDIA A100-SXM4-40GB  exclusive  -          idle   -
1    /dev/nvidia0  GPU-a0b2c3d4  NVIDIA A100-SXM4-40GB  shared     exclusive  held   12 (e\tv\u{1b}[0me)
";
    assert_eq!(node.run("status").exits(0).stdout, expected.trim_start());
}

#[test]
fn colour_is_only_for_a_terminal_that_wants_it() {
    let node = Node::new();
    let on_terminal = |no_color| {
        let terminal = nix::pty::openpty(None, None).unwrap();
        run(node.command("status").env("NO_COLOR", no_color).stdout(terminal.slave)).exits(0);
        let mut shown = Vec::new();
        // A terminal ends with an error, not with an end of file.
        let _ = File::from(terminal.master).read_to_end(&mut shown);
        String::from_utf8(shown).unwrap()
    };
    assert!(on_terminal("").starts_with("\u{1b}[1mGPU  DEVICE"));
    assert_eq!(on_terminal("1").replace('\r', ""), node.run("status").stdout);
}

#[test]
fn the_json_has_these_fields() {
    let node = Node::with_minors(&[5]);
    node.prolog(12, "0", S).exits(0);
    let status = node.run("status --json").exits(0).json();
    let since = &status["gpus"][0]["holders"][0]["since"];
    assert!(humantime::parse_rfc3339(since.as_str().unwrap()).is_ok());
    let holder = json!({"scheduler": "manual", "job": "12", "owner": "alice", "since": since, "mode": S, "power_watts": null, "mps": false, "ended": false});
    let gpu = json!({
        "index": 0, "minor": 5, "uuid": uuid(5), "pci": "00000000:1A:00.0", "name": "NVIDIA A100-SXM4-40GB",
        "state": "held", "mode": S, "expected_mode": S, "baseline_mode": E, "holders": [holder], "problem": null,
        "pinned_mode": null, "power_watts": 700, "expected_power_watts": null, "pinned_power_watts": null, "ecc_uncorrected": 0,
    });
    assert_eq!(status, json!({"gpus": [gpu], "findings": [], "warnings": [], "errors": []}));
}

#[test]
fn each_kind_of_trouble_has_its_state() {
    let node = Node::with_minors(&[0, 1, 2, 3, 4, 5]);
    node.prolog(1, "0,3", S).exits(0);
    node.prolog(2, "1", S).exits(0);
    node.quirk(SET, Some(1), "ignore");
    node.epilog(2).exits(1);
    node.set(0, "mode", P);
    node.set(2, "mig", ["7g.40gb"].as_slice());
    node.set(3, "state", "lost");
    node.set(4, "mode", S);
    node.configure("idle_mode = 'exclusive'");
    let status = node.run("status --json").exits(0).json();
    let states: Vec<_> =
        status["gpus"].as_array().unwrap().iter().map(|gpu| &gpu["state"]).collect();
    assert_eq!(states, ["drifted", "unrestored", "mig", "error", "drifted", "idle"]);
    node.run("status").says("cannot open GPU 3: the GPU is lost");
    node.set(3, "state", "vanished");
    assert_eq!(node.run("status --json").json()["gpus"][5]["state"], "unseen");
}

#[test]
fn with_a_broken_driver_it_still_shows_the_spool() {
    let node = Node::new();
    node.prolog(12, "0", S).exits(0);
    node.quirk(INIT, None, json!({"fail": "version_mismatch"}));
    node.run("status").exits(1).says("12 (alice)").says("different versions");
    assert_eq!(node.run("status --json").json()["errors"].as_array().unwrap().len(), 1);
}

#[test]
fn it_changes_nothing_and_survives_a_closed_pipe() {
    let node = Node::new();
    for words in ["status", "status --json"] {
        let (_, writer) = std::io::pipe().unwrap();
        run(node.command(words).stdout(writer)).says_nothing();
    }
    assert!(!node.path("spool").exists());
}
