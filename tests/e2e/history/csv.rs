//! `gpumode history --csv`, as an independent reader sees it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::line;
use crate::node::*;

/// Returns each row as an object, by the headings.
fn rows(node: &Node, words: &str) -> Value {
    let sheet = node.run(words).exits(0).stdout;
    let rows: Result<Vec<BTreeMap<String, String>>, _> =
        csv::Reader::from_reader(sheet.as_bytes()).deserialize().collect();
    json!(rows.unwrap())
}

#[test]
fn an_entry_is_a_row_in_which_the_unknown_is_empty() {
    let node = Node::new();
    assert_eq!(rows(&node, "history --csv"), json!([]));
    let usage = json!({"seconds": 1.5, "processes": 0, "xids": [13, 31], "unmeasured": "shared"});
    write(&node.path("history.jsonl"), line(json!({"node": "n1", "usage": usage})));
    let expected = json!([{
        "time": "2026-01-02T03:04:05Z", "node": "n1", "action": "epilog", "scheduler": "slurm",
        "job": "42", "step": "", "user": "alice", "account": "", "queue": "", "gpu": uuid(0),
        "minor": "0", "pci": "00000000:1A:00.0", "before": "exclusive+300W+mps",
        "after": "shared+700W", "outcome": "done", "message": "", "seconds": "1.5",
        "busy_percent": "", "processes": "0", "peak_memory_bytes": "", "memory_bytes": "",
        "lower_bounds": "false", "energy_joules": "", "mean_watts": "", "slowed_seconds": "",
        "capped_seconds": "", "ecc_corrected": "", "ecc_uncorrected": "", "xids": "13 and 31",
        "unknown": "shared", "serial": "", "findings": "",
        "busy_at_most_percent": "", "braked_seconds": "",
    }]);
    assert_eq!(rows(&node, "history --csv"), expected);
    node.run("history --csv --json").exits(2);
}

#[test]
fn users_text_never_becomes_a_formula_a_number_or_another_cell() {
    let node = Node::new();
    for (text, cell) in [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-2", "'-2"),
        ("@SUM(A1)", "'@SUM(A1)"),
        (" =1+1", "' =1+1"),
        ("＝1+1", "'＝1+1"),
        ("\t=1\r\n=2", r"\t=1\r\n=2"),
        ("a\",=1+1,\"", "a\",=1+1,\""),
        ("a;=1+1; b", "a;'=1+1; b"),
        ("8.10", "'8.10"),
        ("007", "'007"),
        ("1e5", "'1e5"),
        ("Zoë, a-b", "Zoë, a-b"),
    ] {
        let fields = ["node", "job", "user", "account", "queue", "message"];
        write(
            &node.path("history.jsonl"),
            line(Value::from_iter(fields.map(|field| (field, text)))),
        );
        let entry = &rows(&node, "history --csv")[0];
        assert_eq!(fields.map(|field| &entry[field]), [cell; 6]);
        let total = &rows(&node, "history --csv --totals --by account")[0];
        assert_eq!([&total["account"], &total["jobs"]], [cell, "1"]);
    }
}
