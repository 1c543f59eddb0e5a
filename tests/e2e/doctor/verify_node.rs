//! examples/verify-node.sh, with stand-ins for nvidia-smi, CUDA and MPS.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::json;

use crate::node::*;

/// The site has capped its GPU, so that the limit to go back to is not the card's default.
const SITE_WATTS: u64 = 500;
const SET_POWER: &str = "nvmlDeviceSetPowerManagementLimit";
const SET_ACCOUNTING: &str = "nvmlDeviceSetAccountingMode";

fn node(more: &str) -> Node {
    let node = Node::with_minors(&[0]);
    node.configure(&format!("{more}\n{}", node.mps_table()));
    node.set(0, "power", json!({"limit": SITE_WATTS}));
    node.set(0, "persistence", true);
    symlink(repository("tests/e2e/doctor/nvidia-smi.sh"), node.path("nvidia-smi")).unwrap();
    // The real ones would wait for the driver, and search this machine's processes.
    node.script("sleep", "[ $1 = 3 ] || exec /bin/sleep $1");
    node.script("find", r#"[ ! -e "$NODE/is-open" ] || echo /proc/77/fd/3"#);
    make_folder(&node.path("tmp"));
    node
}

fn verify(node: &Node, gpu: &str) -> Command {
    // A shell cannot trap a signal that it inherits as ignored, as SIGHUP is under nohup.
    let mut command = Command::new("/usr/bin/env");
    command.arg("--default-signal").arg(repository("examples/verify-node.sh"));
    command.args([gpu, "--config"]).arg(node.path("site.toml")).stdout(Stdio::piped());
    command.env("PATH", format!("{}:/usr/bin:/bin", node.folder.display()));
    command.env("GPUMODE", BINARY).env("NODE", &node.folder).env("UUID", uuid(0));
    command.env("PYTHON", "/nowhere/python3").env("TMPDIR", node.path("tmp"));
    command
}

#[track_caller]
fn assert_as_before(node: &Node, is_accounting: bool) {
    let settings = (node.modes(), node.watts(), node.accounting());
    assert_eq!(settings, (vec![E.to_owned()], vec![SITE_WATTS], vec![is_accounting]));
    let state = fs::read_to_string(node.path("node.json")).unwrap().replace(' ', "");
    assert!(state.contains(r#""persistence":true"#));
    for folder in ["tmp", "mps"] {
        assert_eq!(fs::read_dir(node.path(folder)).into_iter().flatten().count(), 0, "{folder}");
    }
}

fn count(ran: &Ran) -> [usize; 3] {
    let count = |word| ran.stdout.lines().filter(|line| line.starts_with(word)).count();
    ["PASS ", "SKIPPED ", "FAIL "].map(count)
}

#[test]
fn without_cuda_the_settings_are_checked_even_where_hooks_only_observe() {
    let node = node("observe = true");
    let ran = run(&mut verify(&node, "0")).exits(3).says("NOT PROVEN");
    assert_eq!(count(&ran), [16, 5, 0], "{ran:#?}");
    assert_as_before(&node, false);
    assert!(node.files_in("spool").is_empty());
}

#[test]
fn a_gpu_that_is_busy_held_or_unknown_is_left_alone() {
    let node = node("");
    run(&mut verify(&node, "7")).exits(2).says("No devices were found");
    write(&node.path("busy"), "4242\n");
    run(&mut verify(&node, "0")).exits(2).says("busy with process 4242");
    write(&node.path("busy"), "");
    node.prolog(1, "0", "").exits(0);
    run(&mut verify(&node, "0")).exits(2).says("shows it as held");
    chmod(&node.path("site.toml"), 0o666);
    run(&mut verify(&node, "0")).exits(2).says("the configuration cannot be used");
    assert_eq!(node.calls("nvmlDeviceSet"), 0);
    assert_as_before(&node, false);
}

#[test]
fn a_setting_that_does_not_take_fails_and_one_that_is_not_allowed_is_skipped() {
    let node = node("policy.allowed_modes = ['shared', 'exclusive']");
    node.quirk(SET, None, "ignore");
    node.quirk(SET_POWER, None, "ignore");
    node.quirk(SET_ACCOUNTING, None, json!({"fail": "not_supported"}));
    write(&node.path("mps-fails"), "");
    run(&mut verify(&node, "0"))
        .exits(1)
        .says("FAIL     shared: the prolog failed")
        .says("SKIPPED  prohibited: this site's policy")
        .says("FAIL     cap: the prolog failed")
        .says("FAIL     accounting: nvidia-smi shows accounting.mode Disabled")
        .says("FAIL     mps: the prolog failed");
    assert_as_before(&node, false);
}

#[test]
fn without_persistence_a_mode_must_outlast_the_last_client_and_all_is_put_back() {
    for (sign, status, line) in [
        ("none", 3, "PASS     last client, persistence mode Disabled"),
        ("forgets", 1, "FAIL     last client, persistence mode Disabled"),
        ("is-open", 3, "SKIPPED  last client: process 77 keeps the GPU open"),
    ] {
        let node = node("policy.allowed_modes = ['exclusive']\npolicy.allow_mps = false");
        node.set(0, "accounting", json!({"on": true}));
        write(&node.path(sign), "");
        run(verify(&node, "0").arg("--without-persistence")).exits(status).says(line);
        assert_as_before(&node, true);
    }
}

#[test]
fn nvidia_smi_restores_what_gpumode_cannot() {
    let node = node("policy.default_power = 300");
    let failing = |call| json!({"call": call, "effect": {"fail": "unknown"}});
    let quirks = json!([SET, SET_POWER, SET_ACCOUNTING].map(failing));
    let edit = format!(r#"sed -i 's/"quirks": \[\]/"quirks": {quirks}/' "$NODE/node.json""#);
    run(verify(&node, "0").env("PYTHON", node.script("python", &edit)))
        .exits(1)
        .says("after shared: nvidia-smi shows compute_mode Default, not Exclusive_Process")
        .says("after shared: nvidia-smi shows power.limit 300.00, not 500.00");
    assert_as_before(&node, false);
}

#[test]
fn a_signal_in_any_proof_puts_everything_back() {
    // The script is stopped when nvidia-smi is first asked this, while the condition holds.
    for (signal, question, condition) in [
        (Signal::SIGTERM, "compute_mode", "grep -q shared node.json"),
        (Signal::SIGHUP, "enforced.power.limit", "true"),
        (Signal::SIGINT, "compute_mode", "[ -p mps/*/*/pipe/control ]"),
        (Signal::SIGINT, "persistence_mode", "grep -q 'persistence.: false' node.json"),
    ] {
        let node = node("policy.allowed_modes = ['shared', 'exclusive']");
        fs::rename(node.path("nvidia-smi"), node.path("plain-smi")).unwrap();
        let waits = format!(
            r#"#!/bin/bash
            cd "$NODE"
            if [ $3 = --query-gpu={question} ] && {condition} && mkdir waited 2>/dev/null; then
                : >waiting; while [ -e waiting ]; do sleep 0.05; done
            fi
            exec ./plain-smi "$@""#
        );
        write(&node.path("nvidia-smi"), waits);
        chmod(&node.path("nvidia-smi"), 0o755);
        let mut command = verify(&node, "0");
        let child = command.arg("--without-persistence").process_group(0).spawn().unwrap();
        wait_until("the proof has changed the GPU", || node.path("waiting").exists());
        // Ctrl-C reaches the whole group.
        let send = if signal == Signal::SIGINT { killpg } else { kill };
        send(Pid::from_raw(child.id() as i32), signal).unwrap();
        fs::remove_file(node.path("waiting")).unwrap();
        let ran = finish(child).exits(1);
        assert!(!ran.stdout.contains("after last client"), "{ran:#?}");
        assert_as_before(&node, false);
        assert!(node.files_in("spool").is_empty());
    }
}

#[test]
#[ignore = "needs Python and a C compiler"]
fn contexts_are_really_opened_and_each_proof_fails_on_a_node_that_misbehaves() {
    let node = node("");
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-o"]).arg(node.path("libcuda.so.1"));
    run(compile.arg(repository("tests/e2e/doctor/libcuda.c"))).exits(0);
    let with_cuda = || {
        let mut command = verify(&node, "0");
        command.env_remove("PYTHON").env("LD_LIBRARY_PATH", &node.folder);
        command
    };
    run(&mut with_cuda())
        .exits(0)
        .says("shared: 2 of 2")
        .says("exclusive: 1 of 2")
        .says("prohibited: 0 of 2")
        .says("peak_memory_bytes 268435456")
        .says("mps: 2 of 2");
    run(with_cuda().env("CONTEXT_RESULT", "0")).exits(1).says("FAIL     exclusive: 2 of 2");
    run(with_cuda().env("CONTEXT_RESULT", "2"))
        .exits(3)
        .says("SKIPPED  prohibited")
        .says("error 2");
    write(&node.path("enforced"), "700");
    run(with_cuda().env("MPS_IS_BYPASSED", "1").env("NO_RECORD", "1"))
        .exits(1)
        .says("FAIL     cap: nvidia-smi shows enforced.power.limit 700.00, not 201")
        .says("FAIL     accounting: the report has processes 0")
        .says("FAIL     accounting: the report has busy_percent 0")
        .says("FAIL     accounting: the report has peak_memory_bytes 0")
        .says("FAIL     accounting: the report has energy_joules 0")
        .says("FAIL     mps: 1 of 2");
    assert_as_before(&node, false);
}

#[test]
fn a_process_that_the_daemon_leaves_on_the_gpu_fails() {
    let node = node("policy.allowed_modes = ['exclusive']");
    let client = r#"[ ! -e "$CUDA_MPS_PIPE_DIRECTORY" ] || echo 4242 >"$NODE/busy""#;
    run(verify(&node, "0").env("PYTHON", node.script("python", client)))
        .exits(1)
        .says("FAIL     after mps: it is busy with process 4242");
}
