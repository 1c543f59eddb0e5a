//! examples/verify-node.sh, with stand-ins for nvidia-smi and CUDA.

use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::node::*;

/// It reads and writes the simulated node's file itself.
const NVIDIA_SMI: &str = r#"cd "$NODE"
[ "$2" = 0 ] || [ "$2" = "$UUID" ] || { echo No devices were found; exit 6; }
case $3 in
--query-gpu=uuid) echo "$UUID" ;;
--query-compute-apps=pid) cat busy 2>/dev/null || true ;;
--query-gpu=compute_mode) grep -Eo 'shared|exclusive|prohibited' node.json |
    sed 's/shared/Default/; s/exclusive/Exclusive_Process/; s/prohibited/Prohibited/' ;;
-c) [ "$4" = EXCLUSIVE_PROCESS ] && sed -Ei 's/shared|prohibited/exclusive/' node.json ;;
esac"#;

fn node() -> Node {
    let node = Node::with_minors(&[0]);
    node.script("nvidia-smi", NVIDIA_SMI);
    node
}

fn verify(node: &Node, gpu: &str) -> Command {
    // A shell cannot trap a signal that it inherits as ignored, as SIGHUP is under nohup.
    let mut command = Command::new("/usr/bin/env");
    command.arg("--default-signal").arg(repository("examples/verify-node.sh"));
    command.args([gpu, "--config"]).arg(node.path("site.toml")).stdout(Stdio::piped());
    command.env("PATH", format!("{}:/usr/bin:/bin", node.folder.display()));
    command.env("GPUMODE", BINARY).env("NODE", &node.folder).env("UUID", uuid(0));
    command.env("PYTHON", "/nowhere/python3");
    command
}

#[test]
fn without_cuda_the_modes_are_checked_and_the_rest_is_skipped() {
    let node = node();
    let ran = run(&mut verify(&node, "0")).exits(3).says("NOT PROVEN");
    let count = |word| ran.stdout.lines().filter(|line| line.starts_with(word)).count();
    assert_eq!(["PASS", "SKIPPED", "FAIL"].map(count), [6, 3, 0], "{ran:#?}");
    node.assert_pristine();
}

#[test]
fn a_gpu_that_is_busy_held_or_unknown_is_left_alone() {
    let node = node();
    run(&mut verify(&node, "7")).exits(2).says("No devices were found");
    write(&node.path("busy"), "4242\n");
    run(&mut verify(&node, "0")).exits(2).says("busy with process 4242");
    write(&node.path("busy"), "");
    node.prolog(1, "0", "").exits(0);
    run(&mut verify(&node, "0")).exits(2).says("shows it as held");
    assert_eq!(node.calls(SET), 0);
}

#[test]
fn a_mode_that_does_not_take_fails_and_one_that_is_not_allowed_is_skipped() {
    let node = node();
    node.configure("policy.allowed_modes = ['shared', 'exclusive']");
    node.quirk(SET, None, "ignore");
    run(&mut verify(&node, "0"))
        .exits(1)
        .says("FAIL     shared: the prolog failed")
        .says("SKIPPED  prohibited: this site's policy");
}

#[test]
fn nvidia_smi_restores_what_gpumode_cannot() {
    let node = node();
    let quirk = json!([{"call": SET, "effect": {"fail": "unknown"}}]);
    let edit = format!(r#"sed -i 's/"quirks": \[\]/"quirks": {quirk}/' "$NODE/node.json""#);
    run(verify(&node, "0").env("PYTHON", node.script("python", &edit)))
        .exits(1)
        .says("after shared: nvidia-smi shows Default, not Exclusive_Process");
    assert_eq!(node.modes(), [E]);
}

#[test]
fn a_signal_puts_the_gpu_back() {
    for signal in [Signal::SIGTERM, Signal::SIGHUP] {
        let node = node();
        // Only the first probe waits, so that a missed signal fails the test and does not hang it.
        let waits = r#"cd "$NODE"; mkdir probed || exit
            : >probing; while [ -e probing ]; do sleep 0.05; done"#;
        let child = verify(&node, "0").env("PYTHON", node.script("python", waits)).spawn().unwrap();
        wait_until("the first mode is tried", || node.path("probing").exists());
        assert_eq!(node.modes(), [S]);
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        std::fs::remove_file(node.path("probing")).unwrap();
        finish(child).exits(1);
        node.assert_pristine();
    }
}

#[test]
#[ignore = "needs Python and a C compiler"]
fn contexts_are_really_opened_and_only_a_refusal_counts_as_no() {
    let node = node();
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
        .says("ed: 0 of 2");
    run(with_cuda().env("CONTEXT_RESULT", "0")).exits(1).says("FAIL     exclusive: 2 of 2");
    run(with_cuda().env("CONTEXT_RESULT", "2"))
        .exits(3)
        .says("SKIPPED  prohibited")
        .says("error 2");
    node.assert_pristine();
}
