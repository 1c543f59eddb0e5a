//! `gpumode probe`

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::{Value, json};

use crate::node::*;

fn node(more: &str) -> Node {
    let node = Node::with_minors(&[1, 0]);
    node.configure(more);
    write(&node.path("kmsg"), "4,1,0,-;NVRM: Xid (PCI:0000:1a:00): 31, pid=7, name=secret\n");
    node
}

#[track_caller]
fn read(probe: &Value, gpu: impl Into<Value>, name: &str) -> Value {
    let (gpu, reads) = (gpu.into(), probe["reads"].as_array().unwrap());
    let found = reads.iter().find(|read| read["gpu"] == gpu && read["read"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {probe:#}")).clone()
}

#[test]
fn each_read_has_its_answer_or_error_and_its_time() {
    let node = node("");
    node.set(1, "processes", json!([std::process::id()]));
    node.set(1, "ecc", json!({"volatile": [5, 6]}));
    node.quirk("nvmlDeviceGetTotalEnergyConsumption", Some(1), json!({"delay_ms": 40}));
    node.quirk("nvmlDeviceGetTemperature", Some(1), json!({"fail": "no_permission"}));
    let probe = node.run("probe --json").exits(0).json();

    assert_eq!(probe["gpumode"], env!("CARGO_PKG_VERSION"));
    assert_eq!(probe["kernel"], run(Command::new("uname").arg("-r")).stdout.trim());
    assert_eq!(read(&probe, (), "version")["answer"], "580.65.06");
    let xids = json!({"xids": {"00000000:1A:00.0": {"31": 1}}});
    assert_eq!(read(&probe, (), "kernel_log")["answer"], xids);
    for (name, answer) in [
        ("uuid", json!("GPU-a0b2c3d4")),
        ("mode", json!(E)),
        ("ecc_errors(Corrected, Volatile)", json!(5)),
        ("field(UncorrectedErrors)", json!(6)),
        ("is_nvlink_active(17)", json!(true)),
        ("processes(Compute)", json!({"count": 1})),
    ] {
        assert_eq!(read(&probe, 1, name)["answer"], answer, "{name}");
    }
    for (name, error) in
        [("temperature", "no permission"), ("field(RetirementPending)", "not supported")]
    {
        assert!(read(&probe, 1, name)["error"].as_str().unwrap().starts_with(error), "{name}");
    }
    assert!(read(&probe, 1, "energy")["microseconds"].as_u64().unwrap() >= 40_000);
    node.run("probe").exits(0).says(" ms ").says("  NVIDIA A100").says("  error: no permission");
    node.simulate("probe").exits(0).says(r#""uuid":"GPU-a1b2c3d4""#);
}

/// A method that takes `&self` is a read, and a setter takes `&mut self`.
#[test]
fn no_read_of_the_driver_or_a_device_is_left_out() {
    let probe = node("").run("probe --json").exits(0).json();
    let reads = probe["reads"].as_array().unwrap().iter();
    let made = Vec::from_iter(reads.filter_map(|read| read["read"].as_str()?.split('(').next()));
    let source = fs::read_to_string(repository("src/gpu/mod.rs")).unwrap();
    let methods_of = |name| {
        let body = source.split(name).nth(1).unwrap().split("\n}").next().unwrap();
        let methods = body.split(" fn ").filter_map(|method| method.split_once('('));
        methods.filter(|(_, rest)| rest.trim_start().starts_with("&self")).map(|(name, _)| name)
    };
    let methods =
        Vec::from_iter(["pub trait Driver", "pub trait Device"].into_iter().flat_map(methods_of));
    assert!(methods.len() > 25, "{methods:?}");
    for method in methods {
        assert!(made.contains(&method), "add {method} to src/gpu/probe/");
    }
}

#[test]
fn it_calls_no_setter_and_writes_nothing() {
    let node = node("usage.accounting = true");
    let files = || {
        let mut find = Command::new("find");
        // The simulated library writes these two.
        find.arg(&node.folder).args("-mindepth 1 ! -name calls.log ! -name *.seen".split(' '));
        find.args(["-printf", "%p %s %C@\n"]);
        run(&mut find).exits(0).stdout
    };
    for has_job in [false, true] {
        if has_job {
            node.prolog(1, "0", S).exits(0);
            node.syslog.lines();
        }
        write(&node.path("calls.log"), "");
        let before = files();
        node.run("probe").exits(0);
        assert_eq!(files(), before);
        assert_eq!(node.syslog.lines(), [] as [String; 0]);
        let reads = ["nvmlInit", "nvmlShutdown", "nvmlSystemGet", "nvmlDeviceGet"];
        assert!(node.calls("") > 100);
        assert_eq!(node.calls(""), reads.map(|start| node.calls(start)).iter().sum::<usize>());
    }
}

#[test]
fn any_user_may_run_it_and_learns_whether_the_kernel_log_is_readable() {
    let node = node("");
    chmod(&node.path("kmsg"), 0);
    let probe = run(&mut node.command_as_user("probe --json")).exits(0).json();
    assert_eq!(probe["as_root"], false);
    assert_eq!(read(&probe, (), "kernel_log")["error"], "Permission denied (os error 13)");
    assert_eq!(read(&probe, 0, "mode")["answer"], E);
}

#[test]
fn nothing_private_is_printed_whatever_is_wrong() {
    let node = node("");
    node.set(1, "mig", json!(["3g.40gb"]));
    node.set(0, "name", "A100\u{1b}[2J");
    node.prolog(1, "0", S).exits(0);
    let host = nix::unistd::gethostname().unwrap().into_string().unwrap();
    let folder = node.folder.file_name().unwrap().to_str().unwrap();
    let says_only = |expected: &str| {
        for words in ["probe", "probe --json"] {
            let ran = node.run(words).says(expected);
            let said = ran.stdout + &ran.stderr;
            for private in [folder, "alice", "secret", "-0000-4000", "\u{1b}", ".rs"] {
                assert!(!said.contains(private), "{private} in {said}");
            }
            assert!(!said.split([' ', '"', '\n', '@']).any(|word| word == host), "{said}");
        }
    };
    says_only("MIG-00b2c3d4");

    let rename_library = |name: &str| {
        fs::rename(fs::canonicalize(node.path(LIBRARY)).unwrap(), node.path(name)).unwrap();
        let _ = fs::remove_file(node.path(LIBRARY));
        symlink(name, node.path(LIBRARY)).unwrap();
    };
    rename_library("libnvidia-ml.so.580.65.06");
    says_only("libnvidia-ml.so.580.65.06");
    rename_library("libnvidia-ml.so.alice");
    says_only("a file of another name");
    chmod(&node.path("kmsg"), 0o666);
    says_only("refusing the file");
    write(&node.path(LIBRARY), "no library");
    says_only("cannot load NVML");
    chmod(&node.path(LIBRARY), 0o666);
    says_only("refusing the NVML library");
    node.reconfigure("health.kernel_log", "secret = 1\nhealth.kernel_log");
    says_only("mistake");
}

#[test]
fn a_call_that_hangs_is_named_and_the_other_gpus_are_still_read() {
    let node = node("timeout_seconds = 4");
    node.quirk("nvmlDeviceGetComputeMode", Some(0), "hang");
    let ran = node.run("probe --json").exits(1).says("no answer from mode of GPU 0 within");
    let probe = ran.json();
    assert_eq!(read(&probe, 0, "minor")["answer"], 1);
    assert_eq!(read(&probe, 0, "mode")["error"], "the call did not return");
    assert_eq!(read(&probe, 1, "processes(MpsClient)")["answer"], json!({"count": 0}));

    node.quirk(INIT, None, "hang");
    node.run("probe").exits(1).says("no answer from start_driver within").says("kernel_cards");
}

#[test]
fn a_lost_gpu_is_an_answer_and_a_crash_is_named() {
    let node = node("");
    node.set(0, "state", "lost");
    let probe = node.simulate("probe --json").exits(0).json();
    for lost in [read(&probe, 0, "by_index"), read(&probe, (), "by_pci(00000000:1A:00.0)")] {
        assert!(lost["error"].as_str().unwrap().starts_with("the GPU is lost"));
    }
    node.quirk("nvmlDeviceGetComputeRunningProcesses_v3", None, "crash");
    node.run("probe")
        .exits(1)
        .says("ended by SIGABRT while waiting for processes(Compute) of GPU 1")
        .says("NVIDIA A100");
}
