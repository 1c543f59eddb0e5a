//! `gpumode history --totals`

use serde_json::{Value, json};

use super::{fixture, line};
use crate::node::*;

fn totals(node: &Node, words: &str) -> Vec<Value> {
    let printed = node.run(&format!("history --totals --json {words}")).exits(0).stdout;
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn with_history(entries: &[Value]) -> Node {
    let node = Node::new();
    write(&node.path("history.jsonl"), String::from_iter(entries.iter().cloned().map(line)));
    node
}

#[test]
fn totals_are_grouped_by_user_account_queue_or_node() {
    let node = with_history(&[
        json!({"job": "1", "node": "n1", "account": "physics", "queue": "long"}),
        json!({"job": "2", "node": "n1", "account": "physics", "queue": "short", "user": "bob"}),
        json!({"job": "1", "node": "n2", "account": "physics", "queue": "long", "minor": 1}),
        json!({"job": "1", "node": "n2", "action": "prolog", "usage": null}),
        // An entry from before there were nodes, accounts and queues.
        json!({"job": "3"}),
    ]);
    for (field, expected) in [
        ("user", json!([["alice", 2, 3.0, 0.75], ["bob", 1, 1.0, 0.25]])),
        ("account", json!([[null, 1, 1.0, 0.25], ["physics", 2, 3.0, 0.75]])),
        ("queue", json!([[null, 1, 1.0, 0.25], ["long", 1, 2.0, 0.5], ["short", 1, 1.0, 0.25]])),
        ("node", json!([[null, 1, 1.0, 0.25], ["n1", 2, 2.0, 0.5], ["n2", 1, 1.0, 0.25]])),
    ] {
        let row =
            |total: Value| json!([total[field], total["jobs"], total["gpu_hours"], total["kwh"]]);
        let rows = totals(&node, &format!("--by {field}")).into_iter().map(row);
        assert_eq!(Value::from_iter(rows), expected);
    }
    assert_eq!(totals(&node, ""), totals(&node, "--by user"));
    assert_eq!(totals(&node, "--gpu /dev/nvidia1")[0]["gpu_seconds"], 3600.0);
    assert!(totals(&node, "--since 2026-02-01").is_empty());
    node.run("history --by node").exits(2).says("--totals");
    node.run("history --totals --by colour").exits(2).says("user, account, queue, node");
}

#[test]
fn hours_that_are_not_known_to_be_busy_or_idle_are_neither() {
    let entry = |user, usage| json!({"user": user, "usage": usage});
    let node = with_history(&[
        entry("busy", json!({"seconds": 7200.0, "busy_percent": 75.0, "energy_joules": 3.6e6})),
        entry(
            "busy",
            json!({"seconds": 3600.0, "unmeasured": "shared", "ecc_corrected": 2, "ecc_uncorrected": 0}),
        ),
        entry("late", json!({"seconds": null, "unmeasured": "late"})),
        entry("many", json!({"seconds": 3600.0, "busy_percent": 25.0, "lower_bounds": true})),
        entry("mig", json!({"seconds": 1800.0, "unmeasured": "mig"})),
        entry("unused", json!({"seconds": 3600.0, "busy_percent": 0.0, "energy_joules": 0.0})),
    ]);
    let expected = "\
        user,jobs,gpu_hours,busy_hours,idle_hours,unknown_hours,mig_hours,untimed,kwh,unmeasured,\
        ecc_corrected,ecc_uncorrected\n\
        busy,1,3,1.5,0.5,1,0,0,1,1,2,0\n\
        late,1,,,,,,1,,1,,\n\
        many,1,1,0.25,,0.75,0,0,,1,,\n\
        mig,1,0.5,,,0.5,0.5,0,,1,,\n\
        unused,1,1,0,1,0,0,0,0,0,,\n";
    assert_eq!(node.run("history --totals --csv").exits(0).stdout, expected);
    let table = node.run("history --totals").exits(0).stdout;
    let row =
        |place| Vec::from_iter(table.lines().nth(place).unwrap().split_whitespace()).join(" ");
    assert_eq!(row(1), "busy 1 3.00 3600000 1.000 1 2 0 1.50 0.50 1.00 0");
    assert_eq!(row(4), "mig 1 0.50 - - 1 - - - - 0.50 0");

    write(&node.path("history.jsonl"), fixture());
    let expected = json!({
        "user": "alice", "jobs": 1, "gpu_seconds": 3600.0, "energy_joules": 900000.0,
        "unmeasured": 0, "ecc_corrected": 0, "ecc_uncorrected": 0, "gpu_hours": 1.0,
        "busy_hours": null, "idle_hours": null, "unknown_hours": 1.0, "mig_hours": 0.0,
        "untimed": 0, "kwh": 0.25,
    });
    assert_eq!(totals(&node, ""), [expected]);
}

#[test]
fn jobs_that_recover_ends_gpu_by_gpu_count_once() {
    let node = Node::new();
    node.prolog(1, "0,2", S).exits(0);
    node.prolog(2, "1,3", S).exits(0);
    node.run("recover --all").exits(0);
    let total = &totals(&node, "")[0];
    assert_eq!(json!([total["jobs"], total["untimed"], total["gpu_hours"]]), json!([2, 4, null]));
}

#[test]
fn a_requeued_job_is_one_job_and_a_reused_id_is_another() {
    let on = |day| json!({"time": format!("{day}T00:00:00Z")});
    let fifty_days = json!({"time": "2026-03-01T00:00:00Z", "usage": {"seconds": 50 * 86400}});
    for (other_runs, jobs) in [
        (vec![json!({"node": "n2"})], 1),
        (vec![on("2026-02-20"), on("2026-01-25")], 1),
        (vec![fifty_days], 1),
        (vec![on("2026-02-20")], 2),
        (vec![json!({"scheduler": "manual"})], 2),
        (vec![json!({"user": "bob"})], 2),
    ] {
        let node = with_history(&[&[json!({}), json!({"job": "7"})], &other_runs[..]].concat());
        assert_eq!(totals(&node, "--by account")[0]["jobs"], jobs + 1, "{other_runs:?}");
    }
}
