//! Accounting mode is a setting like any other, except that it never fails a prolog.

use super::*;

#[test]
fn it_is_on_while_a_job_holds_the_gpu() {
    let node = node_with_accounting("");
    node.prolog(1, "1,2", "").says_nothing();
    assert_eq!(node.accounting(), [false, true, true, false]);
    assert_eq!(node.record(1)["version"], 4);
    node.run("check").exits(0);
    node.configure("");
    node.epilog(1).says_nothing();
    assert_eq!(node.accounting(), [false; 4]);
    node.assert_pristine();

    let calls = node.calls("nvmlDeviceGetAccounting");
    node.prolog(2, "1", "").says_nothing();
    assert_eq!(node.record(1)["baseline"], json!({"mode": E}));
    node.epilog(2).says_nothing();
    assert_eq!(node.calls("nvmlDeviceGetAccounting"), calls);
    assert_eq!(last_usage(&node)["unknown"]["busy_percent"], "accounting off");
}

#[test]
fn what_the_site_had_on_stays_on_and_its_records_are_not_the_jobs() {
    for config in ["usage.accounting = true", "usage.summary = true"] {
        let node = Node::new();
        node.configure(config);
        node.set(0, "accounting", json!({"on": true}));
        node.prolog(1, "0", "").says_nothing();
        let start = node.pass_time(HOUR);
        let earlier = [process(start, -90, Some(60), 100, 70), process(start, -9, None, 50, 60)];
        node.set_accounts(0, [&earlier[..], &[process(start, 0, Some(HOUR), 40, 8)]].concat());
        node.epilog(1).exits(0);
        let usage = last_usage(&node);
        assert_eq!(usage["busy_percent"].as_f64().unwrap().round(), 40.0);
        assert_has(&usage, json!({"processes": 1, "peak_memory_bytes": 8_u64 << 30}));
        assert_eq!((node.accounting()[0], node.calls(SET_ACCOUNTING)), (true, 0));
    }
}

#[test]
fn it_is_put_back_after_a_crash_a_rollback_a_takeover_and_the_last_sharer() {
    let node = node_with_accounting("");
    node.quirk(SET, None, "crash");
    node.prolog(1, "0", S).exits(1);
    assert!(node.accounting()[0]);
    node.mend();
    node.run("recover --job 1").exits(0);
    assert_eq!(node.accounting(), [false; 4]);

    node.quirk(SET, Some(1), json!({"fail": "unknown"}));
    node.prolog(2, "0,1", S).exits(1);
    assert_eq!(node.accounting(), [false; 4]);
    node.mend();

    node.prolog(3, "0", "").says_nothing();
    node.prolog(4, "0", "").exits(0).says("an earlier job still held");
    node.epilog(4).says_nothing();
    assert_eq!(node.accounting(), [false; 4]);

    node.reconfigure("usage.accounting", "shared_gpus = true\nusage.accounting");
    [5, 6].into_iter().for_each(|job| node.prolog(job, "0", "").says_nothing());
    node.epilog(5).says_nothing();
    assert!(node.accounting()[0]);
    node.epilog(6).says_nothing();
    assert_eq!(node.accounting(), [false; 4]);
    node.assert_pristine();
}

#[test]
fn a_card_that_will_not_count_fails_no_job() {
    let quirks = [
        (SET_ACCOUNTING, json!({"fail": "not_supported"})),
        (SET_ACCOUNTING, json!({"fail": "unknown"})),
        (SET_ACCOUNTING, json!("ignore")),
        ("nvmlDeviceGetAccountingMode", json!({"fail": "unknown"})),
        ("nvmlDeviceGetAccountingPids", json!({"fail": "unknown"})),
    ];
    for (call, effect) in quirks {
        let node = node_with_accounting("");
        node.quirk(call, None, effect);
        let job = node.slurm_job(1, "0").asking(S);
        job.prolog().exits(0);
        job.task_prolog().says_nothing();
        assert_eq!(node.minors_in(S), [0]);
        job.epilog().exits(0);
        assert_has(&last_usage(&node), json!({"busy_percent": null, "processes": null}));
        assert_eq!(node.accounting(), [false; 4]);
        node.assert_pristine();
    }
}

/// A real driver lists no process then, just as it does for an unused GPU.
#[test]
fn a_gpu_is_not_called_unused_if_accounting_was_turned_off_under_the_job() {
    for site_had_it_on in [false, true] {
        let node = node_with_accounting("");
        node.set(0, "accounting", json!({"on": site_had_it_on}));
        node.simulate("prolog --job 1 --gpus 0").says_nothing();
        node.set(0, "accounting", json!({"on": false}));
        node.simulate("usage --job 1").exits(0).says("the driver's accounting was off");
        node.simulate("epilog --job 1").exits(0);
        let usage = last_usage(&node);
        assert_has(&usage, json!({"busy_percent": null, "processes": null}));
        assert_eq!(usage["unknown"]["busy_percent"], "accounting off");
    }
}

#[test]
fn the_gap_is_not_forgotten_when_gpumode_turns_accounting_on_again() {
    for command in [
        "step start --job 1 --step 0 --gpus 0 --mode shared",
        "set --gpus 0 --mode shared --now",
        "prolog",
    ] {
        let node = node_with_accounting("");
        let job = node.slurm_job(1, "0");
        job.prolog().says_nothing();
        node.set(0, "accounting", json!({"on": false}));
        if command == "prolog" { job.prolog() } else { node.run(command) }.exits(0);
        assert!(node.accounting()[0], "{command}");
        job.epilog().exits(0);
        assert_eq!(last_usage(&node)["unknown"]["busy_percent"], "accounting off", "{command}");
    }
}

#[test]
fn a_driver_that_hangs_over_the_records_has_restored_the_mode_first() {
    let node = node_with_accounting("timeout_seconds = 3");
    node.prolog(1, "0", S).says_nothing();
    node.quirk("nvmlDeviceGetAccountingPids", None, "hang");
    node.epilog(1).exits(1).says("no answer");
    assert_eq!(node.modes(), [E; 4]);
}
