//! `gpumode check`, and the NHC check that calls it.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::node::*;

#[track_caller]
fn assert_finds(spoil: impl FnOnce(&Node), status: i32, text: &str) {
    let node = Node::new();
    node.prolog(1, "0", S).exits(0);
    spoil(&node);
    let spool = || {
        node.files_in("spool").into_iter().map(|path| fs::read(path).unwrap()).collect::<Vec<_>>()
    };
    let before = (spool(), node.calls("nvmlDeviceSet"));
    let word = ["OK", "WARNING", "CRITICAL", "UNKNOWN"][status as usize];
    let ran = node.simulate("check").exits(status).says(text);
    assert!(
        ran.stdout.starts_with(&format!("GPUMODE {word}: "))
            && ran.stdout.lines().count() == 1
            && ran.stderr.is_empty(),
        "{ran:?}"
    );
    assert_eq!((spool(), node.calls("nvmlDeviceSet")), before);
}

#[test]
fn each_kind_of_trouble_has_its_level() {
    // The record is of this machine's boot, and the check is of the simulator's.
    let same_boot =
        |node: &Node| node.edit(|state| state["boot_id"] = node.record(0)["boot_id"].clone());
    let finds = |spoil: &dyn Fn(&Node), status, text| {
        assert_finds(|node| (same_boot(node), spoil(node)).1, status, text)
    };
    finds(&|_| {}, 0, "4 GPUs, 1 held");
    finds(
        &|node| node.set(0, "mode", P),
        1,
        "GPU-a0b2c3d4 is prohibited instead of shared under its job",
    );
    finds(
        &|node| node.configure("idle_mode = 'shared'"),
        1,
        "GPU-a1b2c3d4 is exclusive instead of shared, so run gpumode recover",
    );
    finds(&|node| write(&node.record_path(0), "?"), 1, "is damaged");
    finds(&|node| node.set(2, "state", "lost"), 2, "GPU 2: the GPU is lost");
    finds(&|node| node.set(2, "state", "vanished"), 2, "shows 3 of 4 GPUs");
    finds(&|node| node.configure("expected_gpus = 8"), 2, "shows 4 of 8 GPUs");
    finds(
        &|node| node.set(1, "ecc", json!({"volatile": [9, 2]})),
        2,
        "has 2 uncorrected ECC errors",
    );
    finds(
        &|node| node.set(1, "ecc", json!({"volatile": [9, 0], "aggregate": [9, 2]})),
        0,
        "4 GPUs",
    );
    finds(
        &|node| node.quirk(INIT, None, json!({"fail": "version_mismatch"})),
        2,
        "different versions",
    );
    finds(&|node| node.configure("idel_mode = 1"), 1, "unknown key");
    finds(&|node| node.configure("on_doubt = 'fail'\nidel_mode = 1"), 3, "unknown key");
    let failed_restore = |node: &Node| {
        node.quirk(SET, None, "ignore");
        node.epilog(1).exits(1);
    };
    finds(&failed_restore, 2, "was not put back after a job");
    let split = |node: &Node| {
        node.set(0, "mig", ["7g.40gb"].as_slice());
        node.epilog(1).exits(0).says("its record is kept");
    };
    finds(&split, 1, "went into MIG mode under a job");
    let job_gone = |node: &Node| {
        let mut record = node.record(0);
        record["holders"][0]["alive_while"] = json!(node.path("1.1"));
        write(&node.record_path(0), record.to_string());
    };
    finds(&job_gone, 1, "a job is gone but holds GPU-a0b2c3d4");
}

#[test]
fn a_hung_driver_is_critical_and_a_bad_option_unknown() {
    let node = Node::new();
    node.run("check --expect 5").exits(2);
    node.run("check --expect many").exits(3);
    node.configure("timeout_seconds = 2");
    node.quirk("nvmlDeviceGetComputeMode", Some(1), "hang");
    node.run("check").exits(2).says(&format!("no answer from {}", uuid(1)));
    Node::with_minors(&[]).simulate("check").exits(0).says("0 GPUs");
}

#[test]
fn a_hook_at_work_is_no_alarm() {
    let node = Node::new();
    node.prolog(1, "0", S).exits(0);
    node.configure("timeout_seconds = 120");
    node.quirk(SET, None, "hang");
    let mut epilog = node.start("epilog --job 1");
    wait_until("the restore is under way", || node.calls(SET) == 2);
    node.run("check").exits(0);
    epilog.kill().unwrap();
    finish(epilog);
    wait_until("the check sees that it was cut short", || node.run("check").status == Some(2));
}

#[test]
fn the_nhc_check_gives_die_nothing_that_it_would_evaluate() {
    let node = Node::new();
    write(&node.path("line"), "job's '$(echo ran)' `echo ran` \"$PWD\" \\ *; it's\nmore\n");
    let gpumode = node.script("gpumode", r#"cat "${0%/*}/line"; exit 2"#);
    // As NHC 1.4.3 passes the text to the helper that takes the node offline.
    let script = r#"die() { shift; eval "printf '<%s>' '$*'"; }; . "$0"; check_gpumode"#;
    let mut bash = Command::new("bash");
    bash.args(["-c", script]).arg(repository("hooks/nhc/gpumode.nhc")).env("GPUMODE", gpumode);
    let reason = r#"<check_gpumode:  jobs $(echo ran) `echo ran` "$PWD" \ *; its>"#;
    assert_eq!(run(&mut bash).exits(1).stdout, reason);
}

#[test]
fn the_nhc_check_fails_the_node_with_the_line() {
    let node = Node::new();
    let nhc = |arguments: &str| {
        let script = format!(
            r#"die() {{ echo "die $*"; }}; log() {{ echo "log $*"; }}; . "$0"; check_gpumode {arguments} --config "$1""#
        );
        let mut bash = Command::new("bash");
        run(bash
            .args(["-c", &script])
            .arg(repository("hooks/nhc/gpumode.nhc"))
            .arg(node.path("site.toml"))
            .env("GPUMODE", BINARY))
    };
    nhc("").says_nothing();
    nhc("--expect 8")
        .exits(1)
        .says("die 1 check_gpumode:  GPUMODE CRITICAL: the driver shows 4 of 8");
    node.configure("idle_mode = 'shared'");
    nhc("").exits(0).says("log check_gpumode:  GPUMODE WARNING");
    nhc("-w").exits(1).says("die 1");
}
