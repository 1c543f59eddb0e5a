//! The energy that each job used.

use serde_json::{Value, json};

use super::last_usage;
use crate::node::*;

#[test]
fn the_epilog_records_energy_mean_power_and_new_ecc_errors() {
    let node = Node::new();
    node.configure("usage.summary = true");
    node.set(1, "energy_millijoules", 5_000);
    node.set(1, "ecc", json!({"aggregate": [7, 1]}));
    node.prolog(1, "0,1", "").says_nothing();
    node.pass_time(1_000_000);
    node.set(0, "energy_millijoules", 100_000_000_000_u64);
    node.set(1, "energy_millijoules", 250_000_005_000_u64);
    node.set(1, "ecc", json!({"aggregate": [10, 2]}));
    let summary = node.epilog(1).exits(0).stdout;
    assert!(summary.contains("2 GPUs for 277 h 47 min, 97.2 kWh at 350 W in all"), "{summary}");
    assert!(summary.contains("new ECC errors: 3 corrected, 1 uncorrected"), "{summary}");
    let usage = last_usage(&node);
    let expected = json!({
        "energy_joules": 250_000_000.0, "mean_watts": 250.0,
        "ecc_corrected": 3, "ecc_uncorrected": 1,
    });
    super::assert_has(&usage, expected);
}

#[test]
fn what_cannot_be_known_is_marked_not_guessed() {
    let node = Node::new();
    let assert_marked = |why: &str| {
        let usage = last_usage(&node);
        assert_eq!(
            [&usage["unknown"]["energy_joules"], &usage["energy_joules"], &usage["mean_watts"]],
            [&json!(why), &Value::Null, &Value::Null]
        );
    };
    node.set(0, "energy_millijoules", 9000);
    node.prolog(1, "0", "").says_nothing();
    node.set(0, "energy_millijoules", 10);
    node.epilog(1).says_nothing();
    assert_marked("restarted");

    node.prolog(2, "0", "").says_nothing();
    node.run("recover --job 2").exits(0);
    assert_marked("late");

    node.set(1, "persistence", false);
    node.prolog(6, "1", "").says_nothing();
    node.epilog(6).says_nothing();
    assert_marked("not persistent");

    node.configure("shared_gpus = true");
    [3, 4].into_iter().for_each(|job| node.prolog(job, "0", "").says_nothing());
    for job in [4, 3] {
        node.epilog(job).says_nothing();
        assert_marked("shared");
    }

    node.remove_function("nvmlDeviceGetTotalEnergyConsumption");
    node.remove_function("nvmlDeviceGetTotalEccErrors");
    node.prolog(5, "0", "").says_nothing();
    node.epilog(5).says_nothing();
    assert_marked("unsupported");
}

#[test]
fn the_history_totals_by_user() {
    let node = Node::new();
    for (job, user, gpus, joules) in [
        (1, "bob", "0,1", 1000),
        (2, "alice", "0", 3000),
        (3, "bob", "0", 3500),
        (4, "bob", "0", 0),
    ] {
        node.run(&format!("prolog --job {job} --user {user} --gpus {gpus}")).says_nothing();
        node.set(0, "energy_millijoules", joules * 1000);
        node.epilog(job).says_nothing();
    }
    let total = |words: &str| {
        let total = node.run(&format!("history --totals --json {words}")).json();
        [&total["jobs"], &total["energy_joules"], &total["unmeasured"]]
            .map(|number| number.as_f64().unwrap())
    };
    assert_eq!(
        [total("--user alice"), total("--user bob")],
        [[1.0, 2000.0, 0.0], [3.0, 1500.0, 1.0]]
    );
    let table = node.run("history --totals").exits(0).stdout;
    let row: Vec<&str> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row[..8], ["alice", "1", "0.00", "2000", "0.001", "0", "0", "0"]);
}

#[test]
fn repeated_hooks_count_a_job_once_and_whole() {
    let node = Node::new();
    node.prolog(1, "0", S).says_nothing();
    node.set(0, "energy_millijoules", 5_000_000);
    node.prolog(1, "0", S).says_nothing();
    node.quirk(SET, None, "ignore");
    node.epilog(1).exits(1);
    node.mend();
    node.epilog(1).says_nothing();
    let total = node.run("history --totals --json").json();
    assert_eq!(
        [&total["jobs"], &total["energy_joules"], &total["unmeasured"]],
        [&json!(1), &json!(5000.0), &json!(0)]
    );
}
