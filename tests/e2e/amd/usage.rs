//! What a job has used, and the files for AMD's exporter.

use std::fs;

use serde_json::{Value, json};

use super::harness::*;

/// Returns the usage of each GPU of a job that lasts so long, and under which `meanwhile` happens.
fn usage(node: &AmdNode, minors: &str, seconds: u64, meanwhile: impl FnOnce()) -> Vec<Value> {
    node.begin(1, minors, "").exits(0);
    node.pass_time(seconds);
    meanwhile();
    node.epilog(1).exits(0);
    node.run("usage --job 1 --json").exits(0).json()["gpus"].as_array().unwrap().clone()
}

/// The hooks themselves add a moment to the job.
#[track_caller]
fn assert_near(figure: &Value, expected: f64) {
    assert!(figure.as_f64().is_some_and(|it| (it / expected - 1.0).abs() < 0.01), "{figure}");
}

#[test]
fn each_version_of_the_metrics_gives_the_figures_that_it_has() {
    for version in 3..=9 {
        let node = mi300x("");
        // Both the sum and the ticks pass 2^32 during the job.
        let near_end = u64::from(u32::MAX) - 999;
        let ticks = [near_end, 0, 0, 0, 0, 0];
        node.tree.set_counters(0, Counters { version, busy_sum: near_end, ticks, ..COUNTERS });
        let ticks = [9_999_000, 500_000, 2_000_000, 1_000_000, 0, 800_000];
        let end = Counters { version, joules: 6_000_000, busy_sum: 399_999_000, ticks, ..COUNTERS };
        let used = usage(&node, "128", 10_000, || node.tree.set_counters(0, end)).remove(0);
        assert_eq!(used["energy_joules"], 5_000_000.0, "1.{version}");
        assert_near(&used["busy_percent"], 40.0);
        assert_eq!(used["unknown"]["peak_memory_bytes"], "unsupported");
        if version < 6 {
            assert_eq!(used["unknown"]["slowed_seconds"], "unsupported");
            continue;
        }
        assert_near(&used["capped_seconds"], 2000.0);
        assert_near(&used["braked_seconds"], 500.0);
        assert_near(&used["slowed_seconds"], 3500.0);
        node.run("usage --job 1").says("40% busy").says("1.4 kWh").says("slowed for 58 min");
    }
}

#[test]
fn a_figure_that_may_be_wrong_is_unknown_with_its_reason() {
    let risen =
        Counters { joules: 2_000_000, busy_sum: 170_000, ticks: [9000, 1, 2, 3, 4, 5], ..COUNTERS };
    let reset = "GPU reset(1) succeeded!";
    for (seconds, end, line, figure, reason) in [
        (43_000, risen, "", "busy_percent", "wrapped"),
        (10, Counters { busy_sum: 900_000_000, ..risen }, "", "busy_percent", "implausible"),
        (100, COUNTERS, "", "energy_joules", "implausible"),
        (100, COUNTERS, "", "slowed_seconds", "implausible"),
        (100, Counters { joules: 5, ..risen }, "", "busy_percent", "restarted"),
        (100, risen, reset, "energy_joules", "restarted"),
        (100, Counters { version: 10, ..risen }, "", "energy_joules", "unsupported"),
    ] {
        let node = mi300x("");
        let meanwhile = || {
            node.tree.set_counters(0, end);
            node.log(0, line);
        };
        let used = usage(&node, "128", seconds, meanwhile).remove(0);
        assert_eq!((&used[figure], &used["unknown"][figure]), (&json!(null), &json!(reason)));
    }
}

#[test]
fn an_mi250xs_energy_goes_only_to_a_job_with_both_halves() {
    let end = Counters { version: 3, joules: 1_000_800, ..COUNTERS };
    let node = mi250x("");
    let both = usage(&node, "128,129", 100, || node.tree.set_counters(0, end));
    assert_eq!([&both[0]["energy_joules"], &both[1]["energy_joules"]], [400.0, 400.0]);
    for half in ["128", "129"] {
        let node = mi250x("");
        let used = usage(&node, half, 100, || node.tree.set_counters(0, end)).remove(0);
        assert_eq!(used["unknown"]["energy_joules"], "part of card");
        node.run("usage --job 1").says("the job had only a part of the card: energy");
    }
}

#[test]
fn the_exporter_gets_a_file_for_each_held_card_under_amd_smis_number() {
    let node = mi300x(
        "usage = { amd_exporter_dir = '/run/a', dcgm_exporter_dir = '/run/b', jobstats_dir = '/run/c' }",
    );
    node.begin(7, "128,144", "").says_nothing();
    for index in ["3", "0"] {
        let text = fs::read(node.path("amd-exporter").join(index)).unwrap();
        let expected = json!({
            "SLURM_JOB_ID": "7",
            "SLURM_JOB_USER": "alice",
            "SLURM_JOB_PARTITION": "main",
            "SLURM_CLUSTER_NAME": "",
            "CUDA_VISIBLE_DEVICES": index,
        });
        assert_eq!(serde_json::from_slice::<Value>(&text).unwrap(), expected);
    }
    node.run("doctor").says("the job maps for amd-exporter go to");
    node.epilog(7).says_nothing();
    assert_eq!(
        node.files_in("amd-exporter"),
        [node.path("amd-exporter/.gpumode-amd-exporter.json")]
    );
    assert!(!node.path("dcgm-exporter").exists() && !node.path("jobstats").exists());
}
