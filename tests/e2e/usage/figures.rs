//! Each figure, and why it may be unknown.

use std::os::unix::fs::MetadataExt;

use super::*;

const FROM_ACCOUNTING: [&str; 2] = ["busy_percent", "peak_memory_bytes"];

/// Runs a job of 100 hours, long enough that the test's own time changes no figure.
fn usage_of(node: &Node, during_job: impl FnOnce(u64)) -> Value {
    node.prolog(1, "0", "").exits(0);
    during_job(backdate(node, 0, 100 * HOUR));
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
        "busy_percent": 35.0, "processes": 3, "lower_bounds": false, "unknown": {},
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
        let later = json!({"throttled_seconds": [1600, 80], "slowed_seconds": [17, 900]});
        let usage = usage_of(&node, |_| node.set(0, "health", later));
        assert_has(&usage, json!({"slowed_seconds": 630.0, "capped_seconds": 600.0}));
    }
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
