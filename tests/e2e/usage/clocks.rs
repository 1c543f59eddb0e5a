//! Someone sets the time of day.

use super::*;

#[test]
fn a_step_during_the_job_changes_neither_its_time_nor_its_power_and_the_busy_time_stays_true() {
    // The process is 90% busy for 9,000 of the job's 10,000 seconds. The driver dates it by the time of day.
    for (step, start, life, shown) in [
        (36_000, 500, 45_000, "81% busy"),
        (36_000, 36_500, 9000, "81% busy"),
        (-1000, -500, 9000, "81 to 91% busy"),
        (-1000, 500, 8000, "72 to 82% busy"),
        (-36_000, 500, u64::MAX / 1_000_000, "under 100% busy"),
    ] {
        let node = node_with_accounting("");
        node.prolog(1, "0", "").exits(0);
        let began = node.pass_time(10_000);
        node.set_clock_by(step);
        node.set_accounts(0, [process(began, start, Some(life), 90, 1)]);
        node.set(0, "energy_millijoules", 10_000_000);
        node.epilog(1).exits(0);
        let usage = last_usage(&node);
        let number = |field: &str| usage[field].as_f64().unwrap();
        assert!((10_000.0..10_100.0).contains(&number("seconds")), "{usage}");
        assert!(
            number("busy_percent") <= 81.0 && number("busy_at_most_percent") >= 81.0,
            "{usage}"
        );
        assert_has(&usage, json!({"mean_watts": 1.0, "processes": 1}));
        let report = node.run("usage --job 1").says(shown).stdout;
        assert!(!report.contains("unused") && !report.contains("idle"), "{report}");
    }
}

#[test]
fn records_of_an_earlier_job_that_a_step_back_has_mixed_in_make_the_busy_time_unknown() {
    for [before_job, during_job] in [[-3600, 0], [0, -3600]] {
        let node = node_with_accounting("");
        node.set(0, "accounting", json!({"on": true}));
        node.set_accounts(0, [process(node.set_clock_by(before_job), -600, Some(500), 99, 70)]);
        node.prolog(1, "0", "").exits(0);
        node.pass_time(2 * HOUR);
        node.set_clock_by(during_job);
        node.epilog(1).exits(0);
        let usage = last_usage(&node);
        assert_eq!(
            usage["unknown"],
            json!({"busy_percent": "clock", "peak_memory_bytes": "clock"})
        );
    }
}

#[test]
fn a_job_from_release_0_1_0_is_timed_by_the_time_of_day() {
    let node = crate::mig_jobs::split("");
    node.prolog(1, &format!("0,{}", crate::mig_jobs::instance(1, 0)), "").exits(0);
    let mut record = node.record(0);
    record["holders"][0]["meter"]["uptime_microseconds"].take();
    write(&node.record_path(0), record.to_string());
    let path = node.path("spool/mig/manual.1.json");
    let mut on_mig: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    on_mig["holder"]["meter"].take();
    write(&path, on_mig.to_string());

    node.set_clock_by(-3600);
    let so_far = node.run("usage --job 1 --json").json();
    assert_eq!([&so_far["gpus"][0]["seconds"], &so_far["gpus"][1]["seconds"]], [&Value::Null; 2]);
    node.set_clock_by(2 * 3600);
    node.epilog(1).exits(0);
    let hours = node.run("history --totals --json").json()["gpu_hours"].as_f64().unwrap();
    assert_eq!(hours.round(), 2.0);
}
