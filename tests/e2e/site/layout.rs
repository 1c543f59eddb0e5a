//! The layout is a stored format. In its fixture, job 7 has run on two nodes over New Year's Eve.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::harness::*;
use crate::node::*;

const FIXTURE: &str = "tests/fixtures/site-v1";

/// A site with a copy of the fixture.
fn stored_site() -> Site {
    let site = Site::new();
    let copy =
        r#"umask 022; cp -r --no-preserve=mode "$0/v1" "$1"; chown -R --reference="$1" "$1""#;
    run(Command::new("sh").args(["-ec", copy]).arg(repository(FIXTURE)).arg(&site.folder)).exits(0);
    site
}

/// Each file's text, by its path within the folder.
fn files(folder: &Path) -> BTreeMap<String, String> {
    let names =
        run(Command::new("find").arg(folder).args(["-type", "f", "-printf", "%P\n"])).stdout;
    let with_text = |name: &str| (name.to_owned(), fs::read_to_string(folder.join(name)).unwrap());
    names.lines().map(with_text).collect()
}

fn entries_of(node: &str) -> String {
    let files = files(&repository(FIXTURE).join("v1/entries")).into_iter();
    files
        .filter(|(name, _)| name.ends_with(&format!("{node}.jsonl")))
        .map(|(_, text)| text)
        .collect()
}

/// A later release may add fields, so `new` need only have those of `old`.
fn has_all_of(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(name, old)| new.get(name).is_some_and(|new| has_all_of(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| has_all_of(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn the_fixture_opens_whole() {
    let site = stored_site();
    let login = site.login_node();
    let listing = login.run("history --site --json").exits(0);
    assert_eq!((listing.stdout.lines().count(), &*listing.stderr), (7, ""));
    login.run("usage --job 7").exits(0).says("2 GPUs for 2 h 00 min, 1.0 kWh").says("2 of 2 nodes");
    login.run("usage --job 8").exits(0).says("job 8 on n1: 1 GPU for 30 min");
    login.run("fleet").exits(2).says("failed to remap").says("1653837264694");
}

#[test]
#[ignore = "needs root"]
fn an_owner_reads_their_copy_in_the_fixture() {
    let site = stored_site();
    let close = "chmod 750 nodes entries jobs; chmod 700 owners/*/*; chown -R 61000 owners/*/61000";
    run(Command::new("sh").args(["-ec", close]).current_dir(site.folder.join("v1"))).exits(0);
    let login = site.login_node();
    run(&mut login.command_as_user("usage --job 7")).exits(0).says("2 GPUs for 2 h 00 min");
    run(&mut login.command_as_user("usage --job 8")).exits(1);
}

#[test]
fn a_node_goes_on_from_where_the_fixture_says_that_it_was() {
    let site = stored_site();
    let node = site.node(1);
    write(&node.path("history.jsonl"), entries_of("n1"));
    // A node that had lost its place would deliver this month again.
    fs::remove_dir_all(site.folder.join("v1/entries/2025-12")).unwrap();
    node.run_job(&node.job(9, "0"));
    assert_eq!(site.lines_of("n1"), node.lines()[1..]);
    assert_eq!(site.node_file("n1")["verdict"]["time"], 1767231000);
}

#[test]
#[ignore = "needs root"]
fn todays_delivery_writes_the_fixture() {
    let site = Site::new();
    let nodes = [1, 2].map(|number| site.node(number));
    nodes[1].set(3, "health", json!({"remap_failure": true}));
    for node in &nodes {
        // The story takes in the finding first, so that the fixture's entry for it stays the only one.
        node.configure("");
        node.run("check");
        write(&node.path("history.jsonl"), entries_of(&node.name));
        node.configure(&site.settings());
        node.health_check();
    }
    let (written, stored) = (files(&site.folder), files(&repository(FIXTURE)));
    assert_eq!(Vec::from_iter(written.keys()), Vec::from_iter(stored.keys()));
    for ((name, new), old) in written.iter().zip(stored.values()) {
        let values = |text: &str| {
            Value::from_iter(text.lines().map(|it| serde_json::from_str::<Value>(it).unwrap()))
        };
        let (is_same, mode) = match name.split('/').nth(1).unwrap() {
            "entries" => (new == old, 0o640),
            // A job is listed once by each delivery that has entries of it.
            "jobs" => (BTreeSet::from_iter(new.lines()) == old.lines().collect(), 0o640),
            "owners" => (has_all_of(&values(new), &values(old)), 0o600),
            _ => {
                let (new, mut old) = (values(new), values(old));
                for field in ["time", "interval_seconds", "release"] {
                    old[0]["verdict"][field] = new[0]["verdict"].get(field).unwrap().clone();
                }
                (has_all_of(&new, &old), 0o640)
            }
        };
        assert!(is_same, "{name} has\n{new}\nin place of\n{old}");
        assert_eq!(site.folder.join(name).metadata().unwrap().mode() & 0o7777, mode, "{name}");
    }
}

#[test]
fn a_job_over_the_turn_of_a_month_counts_once_in_the_month_of_its_end() {
    let site = stored_site();
    let login = site.login_node();
    let totals = |period: &str| {
        login.run(&format!("history --site --totals --user alice --json {period}")).exits(0)
    };
    assert_eq!(totals("--since 2025-12-01 --until 2026-01-01").stdout, "");
    for period in ["--since 2026-01-01 --until 2026-02-01", ""] {
        let total = totals(period).json();
        let hours = total["gpu_hours"].as_f64().unwrap().round();
        assert_eq!(json!([total["jobs"], hours, total["untimed"]]), json!([1, 4.0, 0]));
    }
    let listed = login.run("usage --since 2026-01-01 --user alice").exits(0);
    assert_eq!(listed.says("2025-12-31 23:00").stdout.lines().count(), 2);
}

#[test]
fn a_lost_job_counts_once_however_many_months_before_it_began() {
    const MONTH: i64 = 31 * 24 * 3600;
    let site = Site::new();
    let node = site.node(1);
    // Jobs 1 and 2 begin. A month later job 2 ends, and after two more, job 3 finds no record of job 1.
    node.job(1, "0").prolog().says_nothing();
    node.job(2, "1").prolog().says_nothing();
    node.set_clock_by(MONTH);
    node.job(2, "1").epilog().exits(0);
    node.settle();
    fs::remove_dir_all(node.path("spool")).unwrap();
    node.set_clock_by(2 * MONTH);
    node.run_job(&node.job(3, "0"));

    let times = Vec::from_iter(node.history().into_iter().map(|it| it["time"].to_string()));
    let start_of_month = |time: &String| format!("{}-01", &time[1..8]);
    let (second, last) = (start_of_month(&times[2]), start_of_month(&times[3]));
    let login = site.login_node();
    let jobs = |period: String| {
        let printed = login.run(&format!("history --site --totals --by job --json {period}"));
        let rows = printed.exits(0).stdout;
        let rows = rows.lines().map(|line| line.parse::<Value>().unwrap());
        Value::from_iter(rows.map(|row| json!([row["job"], row["untimed"]])))
    };
    assert_eq!(jobs(format!("--until {last}")), json!([["2", 0]]));
    assert_eq!(jobs(format!("--since {last}")), json!([["1", 1], ["3", 0]]));
    for period in [String::new(), format!("--since {second}")] {
        assert_eq!(jobs(period), json!([["1", 1], ["2", 0], ["3", 0]]));
    }
    assert_eq!(login.run("history --site --json").stdout.lines().count(), times.len());
}
