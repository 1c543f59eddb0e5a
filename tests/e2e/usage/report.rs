//! `gpumode usage`

use super::*;

/// Job 7 has had three GPUs for ten hours, and has kept only the first of them busy.
fn node_with_a_job() -> Node {
    let node = node_with_accounting("");
    node.slurm_job(7, "0,1,2").prolog().says_nothing();
    let start = node.pass_time(10 * HOUR);
    for (gpu, percent, gib, watts) in [(0, 87, 60, 600), (1, 3, 2, 90), (2, 0, 0, 70)] {
        let after = if percent == 0 { -99 } else { 0 };
        let seconds = if percent == 0 { 9 } else { 10 * HOUR };
        node.set_accounts(gpu, [process(start, after, Some(seconds), percent, gib)]);
        node.set(gpu, "energy_millijoules", watts * 10 * HOUR * 1000);
    }
    node.set(0, "power", json!({"limit": 650, "default": 700, "least": 200, "most": 700}));
    node.set(0, "health", json!({"throttled_seconds": [2 * HOUR, 0]}));
    node
}

#[test]
fn a_finished_jobs_report_has_bars_units_and_advice() {
    let node = node_with_a_job();
    node.slurm_job(7, "0,1,2").epilog().exits(0);
    let expected = "\
GPU usage of job 7 on n1: 3 GPUs for 10 h 00 min, 7.6 kWh at 760 W in all
  GPU-a0b2c3d4  [#################...] 87% busy  60.0 of 79.6 GiB  6.0 kWh at 600 W  slowed for 2 h 00 min
  GPU-a1b2c3d4  [#...................] 3% busy   2.0 of 79.6 GiB   900 Wh at 90 W
  GPU-a2b2c3d4  [....................] unused    0.0 of 79.6 GiB   700 Wh at 70 W
  GPU-a0b2c3d4 ran into the power cap: a higher gpu_power, where allowed, may be faster.
  GPU-a1b2c3d4 sat mostly idle: see whether the program waits for its CPUs or its data.
  GPU-a2b2c3d4 went unused: ask for fewer GPUs, or check that the program uses them.
";
    let printed = node.run("usage --job 7").exits(0).stdout;
    // The test's own seconds can change the last digit of a figure.
    let without_digits = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
    assert_eq!(without_digits(&printed), without_digits(expected), "{printed}");
    assert!(printed.contains("87% busy  60.0 of 79.6 GiB  6.0 kWh at "), "{printed}");

    let report = node.run("usage --job 7 --json").exits(0).json();
    assert_has(&report, json!({"scheduler": "slurm", "job": "7", "node": "n1", "running": false}));
    let first = json!({"gpu": uuid(0), "minor": 0, "energy_joules": 21_600_000.0, "capped_seconds": 7200.0});
    assert_has(&report["gpus"][0], first);
}

#[test]
fn a_job_that_starts_under_an_operators_ceiling_is_told_if_that_slows_it() {
    for seconds_slowed in [0, HOUR / 2] {
        let node = node_with_accounting("");
        node.run("set --gpus 0 --power 250").exits(0);
        node.run("prolog --job 7 --gpus 0").exits(0);
        node.pass_time(HOUR);
        node.set(0, "health", json!({"throttled_seconds": [seconds_slowed, 0]}));
        node.epilog(7).exits(0);
        let report = node.run("usage --job 7").exits(0).stdout;
        assert_eq!(report.contains("250 W from an operator"), seconds_slowed > 0, "{report}");
        assert!(!report.contains("a higher gpu_power"), "{report}");
    }
}

#[test]
fn a_higher_cap_is_advised_only_where_the_card_has_one() {
    // The card's own limit is the highest, so an epilog that looked only at the card would be misled.
    for (request, is_highest) in [("", true), ("--request gpu_power=300", false)] {
        let node = node_with_accounting("policy.power_watts = [100, 400]");
        node.set(0, "power", json!({"limit": 400, "default": 400, "least": 100, "most": 400}));
        node.run(&format!("prolog --job 7 --gpus 0 {request}")).exits(0);
        node.pass_time(HOUR);
        node.set(0, "health", json!({"throttled_seconds": [HOUR / 2, 0]}));

        let so_far = node.run("usage --job 7").exits(0).stdout;
        node.epilog(7).exits(0);
        for report in [so_far, node.run("usage --job 7").exits(0).stdout] {
            assert_eq!(report.contains("the card's full power"), is_highest, "{report}");
            assert_eq!(report.contains("a higher gpu_power"), !is_highest, "{report}");
        }
        assert_eq!(
            node.run("usage --job 7 --json").json()["gpus"][0]["at_highest_cap"],
            is_highest
        );
    }
}

#[test]
fn the_user_gets_the_report_so_far_from_inside_the_job_and_nothing_changes() {
    let node = node_with_a_job();
    let (record, entries) = (node.record(0), node.history().len());
    let inside = run(node.command_as_user("usage").env("SLURM_JOB_ID", "7")).exits(0);
    let inside = inside.says("job 7 on n1 so far: 3 GPUs").says("87% busy");
    assert!(!inside.stdout.contains("went unused"));
    assert_eq!(node.run("usage --job 7 --json").json()["running"], true);
    assert_eq!((node.record(0), node.history().len()), (record, entries));
    assert_eq!(node.accounting(), [true, true, true, false]);
}

#[test]
fn each_schedulers_variables_name_the_job() {
    let node = Node::new();
    let cases = [
        ("5.head", [("PBS_JOBID", "5.head"), ("SLURM_JOB_ID", "99")]),
        ("6.1", [("JOB_ID", "6"), ("SGE_TASK_ID", "undefined")]),
        ("6.12", [("JOB_ID", "6"), ("SGE_TASK_ID", "12")]),
    ];
    for (gpu, (id, _)) in cases.iter().enumerate() {
        node.run(&format!("prolog --job {id} --gpus {gpu}")).exits(0);
    }
    for (id, variables) in cases {
        assert_eq!(run(node.command("usage --json").envs(variables)).json()["job"], id);
    }
    assert_eq!(node.run("usage --job 6 --json").stdout.lines().count(), 2);
    node.run("usage").exits(2).says("name one with --job");
    node.run("usage --job 8").exits(1).says("job 8 has no GPU on record on this node");
}

#[test]
fn a_requeued_job_shows_its_last_run() {
    let node = Node::new();
    for gpus in ["0,1", "2"] {
        node.prolog(1, gpus, "").exits(0);
        node.epilog(1).exits(0);
    }
    node.run("usage --job 1").says("1 GPU for").says("GPU-a2b2c3d4");
}

#[test]
fn the_report_says_what_it_cannot_know() {
    let node = node_with_accounting("timeout_seconds = 3");
    node.prolog(1, "0", "").exits(0);
    node.quirk(INIT, None, "hang");
    node.run("usage --job 1").says("Not known, since the card did not answer: busy time");
    node.mend();
    node.run("recover --job 1").exits(0);
    let report = node.run("usage --job 1").exits(0).says("the job's epilog did not run");
    assert!(!report.stdout.contains(['[', '%']), "{report:?}");
}
