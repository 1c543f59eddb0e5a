//! Each figure, and why it may be unknown.

use std::os::unix::fs::MetadataExt;

use super::*;

const FROM_ACCOUNTING: [&str; 2] = ["busy_percent", "peak_memory_bytes"];

/// Runs a job of 100 hours, long enough that the test's own time changes no figure.
fn usage_of(node: &Node, during_job: impl FnOnce(u64)) -> Value {
    node.prolog(1, "0", "").exits(0);
    during_job(node.pass_time(100 * HOUR));
    node.epilog(1).exits(0);
    last_usage(node)
}

#[track_caller]
fn assert_unknown(usage: &Value, fields: &[&str], reason: &str) {
    for field in fields {
        assert_eq!(
            (usage.get(field), &usage["unknown"][field]),
            (Some(&Value::Null), &json!(reason))
        );
    }
}

#[test]
fn busy_times_add_up_and_the_peak_lies_between_two_bounds() {
    let node = node_with_accounting("");
    let hours = |count: u64| Some(count * HOUR);
    let usage = usage_of(&node, |start| {
        let at =
            |hour: i64, seconds, percent, gib| process(start, hour * 3600, seconds, percent, gib);
        node.set_accounts(
            0,
            [at(0, hours(50), 40, 10), at(40, hours(20), 50, 6), at(80, None, 25, 12)],
        );
    });
    let expected = json!({
        "busy_percent": 35.0, "busy_at_most_percent": 35.9,
        "processes": 3, "lower_bounds": false, "unknown": {},
        "peak_memory_bytes": 12_u64 << 30, "peak_memory_at_most_bytes": 16_u64 << 30,
        "memory_bytes": 81_559_u64 << 20,
    });
    assert_has(&usage, expected);
}

#[test]
fn a_full_buffer_gives_lower_bounds_unless_it_reaches_back_before_the_job() {
    for (own, is_cut) in [(127, false), (128, true), (300, true)] {
        let node = node_with_accounting("");
        let usage = usage_of(&node, |start| {
            let short = |place: i64| process(start, place * 1000, Some(900), 100, 1);
            node.set_accounts(0, (-5..own).map(short));
        });
        assert_has(&usage, json!({"lower_bounds": is_cut, "processes": own.min(128)}));
        assert_eq!(usage["peak_memory_at_most_bytes"].is_null(), is_cut);
        let report = node.run("usage --job 1").exits(0).stdout;
        assert_eq!(report.contains("at least 32% busy  at least 1.0 of"), is_cut, "{report}");
        assert_eq!(report.contains("are lower bounds"), is_cut);
    }
}

#[test]
fn a_gpu_is_unused_only_if_the_driver_shows_finished_processes() {
    let node = node_with_accounting("");
    let usage = usage_of(&node, drop);
    match std::fs::metadata("/proc/self/ns/pid").unwrap().ino() {
        0xefff_fffc => assert_has(&usage, json!({"busy_percent": 0.0, "processes": 0})),
        _ => assert_unknown(&usage, &FROM_ACCOUNTING, "pid namespace"),
    }
    for in_container in [false, true] {
        node.edit(|state| state["in_container"] = in_container.into());
        node.simulate("prolog --job 2 --gpus 0").exits(0);
        node.simulate("epilog --job 2").exits(0);
        let report = node.run("usage --job 2").exits(0).stdout;
        assert_eq!(report.contains("unused"), !in_container, "{report}");
        assert_eq!(report.contains("inside a container"), in_container);
    }
}

#[test]
#[ignore = "needs root"]
fn an_epilog_in_another_pid_namespace_calls_no_gpu_unused() {
    let node = node_with_accounting("");
    node.prolog(1, "0", "").exits(0);
    let mut unshare = std::process::Command::new("unshare");
    unshare.args(["--pid", "--fork", "--mount-proc", BINARY]);
    run(unshare.args(node.command("epilog --job 1").get_args())).exits(0);
    assert_unknown(&last_usage(&node), &FROM_ACCOUNTING, "pid namespace");
}

#[test]
fn what_cannot_be_known_is_null_with_its_reason() {
    let node = node_with_accounting("shared_gpus = true");
    let usage = usage_of(&node, |start| {
        node.set_accounts(0, [process(start, 1, Some(HOUR), 90, 9)]);
        node.prolog(2, "0", "").exits(0);
        node.epilog(2).exits(0);
    });
    assert_unknown(
        &usage,
        &["busy_percent", "peak_memory_bytes", "energy_joules", "xids"],
        "shared",
    );

    let usage = usage_of(&node, |start| {
        node.set_accounts(0, [json!({"start_microseconds": start, "milliseconds": 5})]);
    });
    assert_unknown(&usage, &FROM_ACCOUNTING, "unsupported");

    node.set(0, "energy_millijoules", 9000);
    let usage = usage_of(&node, |_| node.set(0, "energy_millijoules", 1));
    assert_unknown(&usage, &FROM_ACCOUNTING, "restarted");

    let sets = node.calls(SET_ACCOUNTING);
    node.set(0, "persistence", false);
    std::fs::remove_file(node.path("kmsg")).unwrap();
    let usage = usage_of(&node, drop);
    assert_unknown(
        &usage,
        &["busy_percent", "peak_memory_bytes", "slowed_seconds"],
        "not persistent",
    );
    assert_unknown(&usage, &["xids"], "no kernel log");
    assert_eq!(node.calls(SET_ACCOUNTING), sets);
}

#[test]
fn the_time_slowed_is_that_of_the_job_under_either_numbering_of_the_fields() {
    for driver in ["580.65.06", "590.44.01"] {
        let node = node_with_accounting("");
        node.edit(|state| state["driver"] = driver.into());
        node.set(0, "health", json!({"throttled_seconds": [1000, 50], "slowed_seconds": [7, 7]}));
        let later = json!({"throttled_seconds": [1600, 80], "slowed_seconds": [17, 907]});
        let usage = usage_of(&node, |_| node.set(0, "health", later));
        let expected =
            json!({"slowed_seconds": 1530.0, "capped_seconds": 600.0, "braked_seconds": 900.0});
        assert_has(&usage, expected);
    }
}

#[test]
fn the_power_brake_is_not_taken_for_heat() {
    let node = node_with_accounting("");
    usage_of(&node, |_| node.set(0, "health", json!({"slowed_seconds": [0, 50 * HOUR]})));
    let report = node.run("usage --job 1").says("slowed for 50 h").says("under the power brake");
    assert!(!report.stdout.contains("ran hot"), "{report:?}");
}

#[test]
fn before_driver_575_only_the_time_at_the_cap_is_known() {
    for driver in ["535.183.01", "570.86.10"] {
        let node = node_with_accounting("");
        node.edit(|state| state["driver"] = driver.into());
        let usage =
            usage_of(&node, |_| node.set(0, "health", json!({"throttled_seconds": [600, 9]})));
        assert_unknown(&usage, &["slowed_seconds"], "unsupported");
        assert_has(&usage, json!({"capped_seconds": 600.0, "braked_seconds": null}));
        node.run("usage --job 1").says("slowed for at least 10 min");

        node.set(0, "health", json!({"clock_reasons": 0x80}));
        for check in [node.run("check"), node.simulate("check")] {
            assert!(!check.says("power brake").stdout.contains("in all since"));
        }
    }
}

#[test]
fn many_processes_at_once_give_a_range_and_no_advice_that_it_does_not_support() {
    for (count, percent, shown, idle_and_unknown_hours) in [
        (48, 1, "48 to 96% busy", [4.0, 48.0]),
        (48, 0, "under 48% busy", [52.0, 48.0]),
        (4, 1, "4 to 8% busy", [92.0, 4.0]),
    ] {
        let node = node_with_accounting("");
        usage_of(&node, |start| {
            node.set_accounts(0, vec![process(start, 0, Some(100 * HOUR), percent, 1); count]);
        });
        let report = node.run("usage --job 1").says(shown).stdout;
        assert_eq!(report.contains("mostly idle"), count == 4, "{report}");
        let total = node.run("history --totals --json").json();
        let hours = ["idle_hours", "unknown_hours"].map(|it| total[it].as_f64().unwrap().round());
        assert_eq!(hours, idle_and_unknown_hours);
    }
}

#[test]
fn a_gpu_with_an_older_mps_server_is_never_called_unused_or_idle() {
    // A server that began before accounting was turned on has no record.
    for (has_record, clients) in [(false, 0), (true, 0), (false, 2), (true, 2)] {
        let node = node_with_accounting("leftovers = 'ignore'");
        node.set(0, "stale_processes", json!(Vec::from_iter((!has_record).then_some(4711))));
        let usage = usage_of(&node, |start| {
            let server = has_record.then(|| process(start, -3600, None, 97, 60));
            let clients = vec![process(start, 1, Some(HOUR), 0, 1); clients];
            node.set_accounts(0, clients.into_iter().chain(server));
            node.set(0, "stale_processes", json!([]));
        });
        if clients == 0 {
            assert_unknown(&usage, &FROM_ACCOUNTING, "older process");
        } else {
            assert_unknown(&usage, &["busy_at_most_percent"], "older process");
            assert_has(&usage, json!({"lower_bounds": true, "processes": 2}));
        }
        let report = node.run("usage --job 1").says("such as an MPS server").stdout;
        assert!(!report.contains("unused") && !report.contains("idle"), "{report}");
    }
}

#[test]
fn a_counter_that_started_again_is_unknown_even_if_it_has_passed_its_old_value() {
    type Restart = fn(&Node);
    let restarts: [(Restart, &str); 3] = [
        (|node| node.edit(|state| state["driver_reloads"] = 1.into()), "restarted"),
        (|node| node.set(0, "health", json!({"throttled_seconds": [0, 0]})), "restarted"),
        (|node| node.set(0, "persistence", true), "not persistent"),
    ];
    for (restart, reason) in restarts {
        let node = node_with_accounting("");
        node.set(0, "energy_millijoules", 1000);
        node.set(0, "health", json!({"throttled_seconds": [5, 0]}));
        node.set(0, "persistence", reason != "not persistent");
        node.simulate("prolog --job 1 --gpus 0").exits(0);
        restart(&node);
        node.set(0, "energy_millijoules", 9000);
        node.simulate("epilog --job 1").exits(0);
        let figures = ["energy_joules", "slowed_seconds", "busy_percent"];
        assert_unknown(&last_usage(&node), &figures, reason);
    }
}

#[test]
#[ignore = "needs root"]
fn a_new_folder_of_the_kernel_module_shows_a_reload() {
    let node = Node::new();
    let script = node.script(
        "reload",
        r#"set -e
        mount -t tmpfs none /sys/module
        mkdir /sys/module/nvidia /sys/module/reloaded
        "$@" prolog --job 1 --gpus 0
        mv -T /sys/module/reloaded /sys/module/nvidia
        "$@" epilog --job 1"#,
    );
    let mut private = std::process::Command::new("unshare");
    run(private.arg("--mount").arg(script).arg(BINARY).args(node.command("").get_args())).exits(0);
    assert_unknown(&last_usage(&node), &["energy_joules"], "restarted");
}

#[test]
fn only_the_xids_of_the_jobs_time_and_card_count() {
    let node = node_with_accounting("");
    let xid =
        |place, bus, number| format!("4,{place},9,-;NVRM: Xid (PCI:0000:{bus}:00): {number}, x\n");
    let before = xid(1, "1a", 13) + &xid(2, "1a", 31);
    write(&node.path("kmsg"), &before);
    let usage = usage_of(&node, |_| {
        write(&node.path("kmsg"), before.clone() + &xid(3, "1a", 31) + &xid(4, "1b", 43));
    });
    assert_eq!(usage["xids"], json!([31]));
    assert_eq!(usage_of(&node, drop)["xids"], json!([]));
}
