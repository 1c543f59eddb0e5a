//! A driver that fails, lies, hangs, crashes or is old, and nodes that have none.

use std::fs;

use serde_json::json;

use crate::node::*;

#[test]
fn a_failure_on_one_gpu_rolls_the_others_back() {
    let node = Node::new();
    node.quirk(SET, Some(2), json!({"fail": "no_permission"}));
    node.prolog(1, "all", S)
        .exits(1)
        .says(&format!("cannot set {} to shared: no permission", uuid(2)));
    node.assert_pristine();
}

#[test]
fn a_rollback_leaves_a_sharing_job_as_it_was() {
    let node = Node::new();
    node.configure("shared_gpus = true");
    node.prolog(1, "0", P).exits(0);
    let record = node.record(0);
    node.quirk(SET, Some(1), json!({"fail": "unknown"}));
    node.prolog(2, "0,1", S).exits(1);
    assert_eq!(node.modes(), [P, E, E, E]);
    assert_eq!(node.record(0), record);
}

#[test]
fn a_mode_that_does_not_read_back_faults_with_both_ways() {
    let node = Node::new();
    node.prolog(1, "0", S).exits(0);
    node.quirk(SET, None, "ignore");
    node.prolog(2, "1", S).exits(1).says("was set to shared, but reads back as exclusive");
    node.epilog(1).exits(1).says("was set to exclusive, but reads back as shared");
    assert_eq!(node.files_in("spool"), [node.record_path(0)]);
}

#[test]
fn a_lost_gpu_keeps_its_record_and_does_not_stop_the_others() {
    let node = Node::new();
    node.prolog(1, "all", S).exits(0);
    node.set(1, "state", "lost");
    node.epilog(1).exits(1).says(&format!("{}: the GPU is lost", uuid(1)));
    assert_eq!(node.modes(), [E, S, E, E]);
    node.run("recover").exits(1);
    node.set(1, "state", "ok");
    node.epilog(1).says_nothing();
    node.assert_pristine();
}

#[test]
fn a_lost_gpu_faults_with_only_for_the_job_that_has_it() {
    let node = Node::with_minors(&[3, 2, 1, 0]);
    node.set(0, "state", "lost");
    for name in ["/dev/nvidia0", &uuid(0), "3"] {
        node.prolog(1, name, S).says_nothing();
        node.epilog(1).says_nothing();
    }
    node.prolog(2, "/dev/nvidia2,/dev/nvidia3", S).exits(1).says("lost");
    node.assert_pristine();
}

#[test]
fn a_restore_goes_by_uuid_when_cards_have_moved() {
    let node = Node::new();
    node.prolog(1, "0", S).exits(0);
    node.edit(|state| {
        state["gpus"].as_array_mut().unwrap().swap(0, 1);
        state["gpus"][0]["pci"] = json!("00000000:1A:00.0");
        state["gpus"][1]["pci"] = json!("00000000:1B:00.0");
        state["gpus"][0]["mode"] = json!(P);
    });
    node.epilog(1).says_nothing();
    assert_eq!(node.modes(), [P, E, E, E]);
}

// In the tests of hangs, `run` returns only once every copy of the output pipes is closed.

#[test]
fn every_command_ends_when_the_driver_never_starts() {
    let node = Node::new();
    node.prolog(1, "0", S).exits(0);
    node.configure("timeout_seconds = 2");
    node.quirk(INIT, None, "hang");
    for words in ["prolog --job 2 --gpus 1", "epilog --job 1", "status", "recover --all"] {
        node.run(words).exits(1).says("within timeout_seconds (2)");
    }
    assert!(node.record_path(0).exists());
}

#[test]
fn a_gpu_that_hangs_in_the_prolog_has_the_others_rolled_back() {
    let node = Node::new();
    node.configure("timeout_seconds = 6");
    node.quirk(SET, Some(1), "hang");
    node.prolog(1, "all", S).exits(1).says(&format!("no answer from {}", uuid(1)));
    assert_eq!(node.modes(), [E; 4]);
    assert_eq!(node.files_in("spool"), [node.record_path(1)]);
}

#[test]
fn a_gpu_that_hangs_in_the_epilog_does_not_stop_the_others() {
    let node = Node::new();
    node.prolog(1, "all", S).exits(0);
    node.configure("timeout_seconds = 3");
    node.quirk(SET, Some(0), "hang");
    node.epilog(1).exits(1).says(&uuid(0));
    assert_eq!(node.modes(), [S, E, E, E]);
}

#[test]
fn the_process_in_the_driver_holds_none_of_the_callers_descriptors() {
    let node = Node::new();
    node.quirk(INIT, None, "hang");
    let mut shell = std::process::Command::new("/bin/sh");
    shell
        .args(["-c", r#"exec "$0" --config "$1" status 7>&1"#, BINARY])
        .arg(node.path("site.toml"));
    let mut parent = shell.stdout(std::process::Stdio::piped()).spawn().unwrap();
    wait_until("the driver hangs", || node.calls(INIT) == 1);

    let id = parent.id();
    let child =
        fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).find(|process| {
            fs::read_to_string(process.join("status"))
                .is_ok_and(|status| status.contains(&format!("\nPPid:\t{id}\n")))
        });
    let child = child.unwrap();
    let schedulers_pipe = fs::read_link(format!("/proc/{id}/fd/7")).unwrap();
    let held: Vec<_> = fs::read_dir(child.join("fd"))
        .unwrap()
        .flat_map(|fd| fs::read_link(fd.unwrap().path()))
        .collect();
    parent.kill().unwrap();
    parent.wait().unwrap();
    assert_eq!(held[..3], ["/dev/null"; 3].map(std::path::PathBuf::from));
    assert!(!held.contains(&schedulers_pipe));
    wait_until("it has died with its parent", || {
        fs::read_to_string(child.join("status")).map_or(true, |status| status.contains("zombie"))
    });
}

#[test]
fn hooks_work_with_their_standard_streams_closed() {
    let node = Node::new();
    let without_streams = |words: &str| {
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-c", r#"exec "$@" <&- >&- 2>&-"#, "sh", BINARY]);
        run(shell.args(node.command(words).get_args())).exits(0);
    };
    without_streams("prolog --job 1 --gpus 0 --request shared --verbose");
    assert_eq!(node.modes(), [S, E, E, E]);
    without_streams("epilog --job 1 --verbose");
    node.assert_pristine();
}

#[test]
fn a_slow_driver_is_waited_for() {
    let node = Node::new();
    node.quirk(INIT, None, json!({"delay_ms": 300}));
    node.quirk(SET, Some(0), json!({"delay_ms": 300}));
    node.prolog(1, "0,1", S).says_nothing();
    assert_eq!(node.modes(), [S, S, E, E]);
}

#[test]
fn a_driver_that_fails_only_to_shut_down_spoils_nothing() {
    for effect in ["hang", "crash"] {
        let node = Node::new();
        node.configure("timeout_seconds = 3");
        node.quirk("nvmlShutdown", None, effect);
        node.prolog(1, "0", S).says_nothing();
        assert_eq!(node.modes()[0], S);
    }
}

#[test]
fn a_crash_or_a_panic_is_an_ordinary_fault() {
    let node = Node::new();
    node.quirk(SET, None, "crash");
    node.prolog(1, "0", S)
        .exits(1)
        .says(&format!("ended by SIGABRT while waiting for {}", uuid(0)));
    node.mend();
    node.quirk(SET, None, "panic");
    node.simulate("prolog --job 1 --gpus 0 --request shared").exits(1).says("simulated panic");
}

#[test]
fn a_job_is_over_even_if_the_driver_crashes_as_its_epilog_starts_it() {
    let node = Node::new();
    node.prolog(1, "0,1,2,3", S).exits(0);
    node.quirk(INIT, None, "crash");
    node.epilog(1).exits(1).says("ended by SIGABRT while waiting for the NVIDIA driver");
    for minor in 0..4 {
        assert_eq!(node.record(minor)["holders"][0]["ended"], true);
    }
    let timed = node.history().into_iter().filter(|entry| entry["usage"]["seconds"].is_f64());
    assert_eq!(timed.count(), 4);
    node.mend();
    node.run("recover").exits(0);
    node.assert_pristine();
}

#[test]
fn a_mig_gpu_is_skipped_with_a_notice() {
    let node = Node::new();
    node.set(1, "mig", ["3g.20gb"].as_slice());
    node.prolog(1, "0,1", S)
        .exits(0)
        .says("cannot take a compute mode or any other setting: it is in MIG mode");
    assert_eq!(node.modes(), [S, E, E, E]);
    node.epilog(1).says_nothing();
    node.assert_pristine();
}

#[test]
fn a_function_that_an_old_driver_lacks_breaks_nothing_else() {
    for function in [
        "nvmlDeviceGetMigMode",
        "nvmlDeviceGetName",
        "nvmlDeviceGetMinorNumber",
        "nvmlDeviceGetPciInfo_v3",
        "nvmlDeviceGetHandleByPciBusId_v2",
    ] {
        let node = Node::new();
        node.remove_function(function);
        node.prolog(1, "2", S).says_nothing();
        node.run("status").exits(0).says("held");
        node.epilog(1).says_nothing();
        assert_eq!((node.calls(SET), node.calls(function)), (2, 0), "{function}");
        node.assert_pristine();
    }
}

#[test]
fn a_driver_without_compute_modes_gives_a_notice() {
    for function in [SET, "nvmlDeviceGetComputeMode"] {
        let node = Node::new();
        node.remove_function(function);
        node.prolog(1, "0", S).exits(0).says("cannot take a compute mode");
        node.epilog(1).exits(0);
        node.assert_pristine();
    }
}

#[test]
fn a_node_without_nvidia_gpus_has_nothing_to_do_even_for_a_typo() {
    let node = Node::with_minors(&[]);
    node.quirk(INIT, None, json!({"fail": "driver_not_loaded"}));
    node.simulate("prolog --job 1 --gpus 0 --request gpu_mode=typo").says_nothing();
    node.simulate("epilog --job 1").says_nothing();
    node.simulate("status").exits(0).says("no NVIDIA GPU");
}

#[test]
fn an_nvidia_node_with_a_broken_driver_has_a_fault() {
    let node = Node::new();
    node.quirk(INIT, None, json!({"fail": "driver_not_loaded"}));
    node.simulate("prolog --job 1 --gpus 0").exits(1).says("kernel module is not loaded");
    node.mend();
    node.quirk(INIT, None, json!({"fail": "version_mismatch"}));
    node.prolog(1, "0", "").exits(1).says("different versions");
}

#[test]
#[ignore = "needs root, and GPUMODE_NVIDIA, a folder that tests/support/nvidia-packages.sh has filled"]
fn nvidias_own_library_without_its_kernel_module_is_a_fault_only_where_there_is_a_card() {
    let (node, unpacked) = (Node::new(), std::env::var("GPUMODE_NVIDIA").expect("GPUMODE_NVIDIA"));
    assert!(!fs::exists("/sys/module/nvidia").unwrap(), "this test is for a host without GPUs");
    let mut found = glob::glob(&format!("{unpacked}/usr/lib/**/{LIBRARY}")).unwrap().flatten();
    fs::remove_file(node.path(LIBRARY)).unwrap();
    fs::copy(found.next().unwrap(), node.path(LIBRARY)).unwrap();
    let cause = "kernel module is not loaded";

    let reads = node.run("probe --json").exits(0).json()["reads"].take();
    let start = reads.as_array().unwrap().iter().find(|read| read["read"] == "start_driver");
    assert!(start.unwrap()["error"].as_str().unwrap().contains(cause), "{reads}");
    node.prolog(1, "0", "").says_nothing();
    node.epilog(1).says_nothing();
    node.run("check").exits(0).says("0 GPUs");

    let beside_a_card = |words: &str| {
        let (own, mut command) = (node.command(words), std::process::Command::new("unshare"));
        let script = r#"mount -t tmpfs dev /dev && mknod /dev/null c 1 3 && mknod /dev/nvidia0 c 60 0 &&
            exec "$@""#;
        run(command.args(["--mount", "sh", "-c", script, "sh", BINARY]).args(own.get_args()))
    };
    beside_a_card("prolog --job 2 --gpus 0").exits(1).says(cause);
    beside_a_card("prolog --job 3 --gpus=").says_nothing();
    beside_a_card("check").exits(2).says(cause);
}

#[test]
fn on_fault_continue_logs_the_fault_and_lets_the_job_run() {
    let node = Node::new();
    node.configure("on_fault = 'Continue'");
    node.quirk(SET, None, json!({"fail": "unknown"}));
    let job = node.slurm_job(1, "0").asking(S);
    job.prolog().exits(0);
    assert!(node.syslog.lines()[0].contains("outcome=fault"));
    job.task_prolog().exits(0).says("may not be in the mode it expects");
    node.prolog(2, "1", "typo").exits(3);
}

#[test]
fn gpus_are_woken_side_by_side() {
    const WAKE: &str = "nvmlDeviceGetHandleByIndex_v2";
    let node = Node::new();
    node.quirk(WAKE, None, "hang");
    let mut prolog = node.start("prolog --job 1 --gpus all");
    wait_until("all four are being woken", || node.calls(WAKE) == 4);
    prolog.kill().unwrap();
    finish(prolog);
}

#[test]
fn an_error_without_a_known_cause_is_named_in_nvmls_words() {
    let node = Node::new();
    node.quirk(SET, None, json!({"fail": "unknown"}));
    node.prolog(1, "0", S).exits(1).says("NVML: an internal driver error occurred");
}
