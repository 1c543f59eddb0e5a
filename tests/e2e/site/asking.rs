//! `usage` and `history --site`, on a host that has run no job.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::harness::*;
use crate::node::*;

/// An hour of job `job` on one GPU, at 90% and 500 W unless `more` says otherwise.
pub fn ended(job: &str, (node, minor): (u32, u32), more: Value) -> Value {
    let mut entry = json!({
        "version": 1, "time": "2026-03-05T12:00:00Z", "node": format!("n{node}"), "action": "epilog",
        "scheduler": "pbs", "job": job, "user": "alice", "account": "physics", "minor": minor,
        "gpu": format!("GPU-{node:06}{minor:02}-0000"), "outcome": "done",
        "usage": {
            "seconds": 3600.0, "energy_joules": 1.8e6, "mean_watts": 500.0, "busy_percent": 90.0,
            "busy_at_most_percent": 90.0, "processes": 1, "peak_memory_bytes": 10_u64 << 30,
            "peak_memory_at_most_bytes": 10_u64 << 30, "memory_bytes": 80_u64 << 30, "slowed_seconds": 0.0,
            "capped_seconds": 0.0, "ecc_corrected": 0, "ecc_uncorrected": 0, "xids": [],
        },
    });
    for (field, value) in more.as_object().unwrap() {
        let place =
            if entry["usage"].get(field).is_some() { &mut entry["usage"] } else { &mut entry };
        place[field] = value.clone();
    }
    entry
}

pub fn unused() -> Value {
    json!({"busy_percent": 0.0, "busy_at_most_percent": 0.0, "processes": 0, "mean_watts": 70.0})
}

/// Lays the entries out as their nodes would have.
pub fn site_with(entries: impl IntoIterator<Item = Value>) -> (Site, Node) {
    let (site, mut files) = (Site::new(), BTreeMap::<String, String>::new());
    for entry in entries {
        let [time, node, job] = ["time", "node", "job"].map(|field| entry[field].as_str().unwrap());
        *files.entry(format!("entries/{}/{node}.jsonl", &time[..7])).or_default() +=
            &format!("{entry}\n");
        *files.entry(format!("jobs/{}/{node}.txt", &time[..4])).or_default() +=
            &format!("{} {job}\n", &time[..7]);
    }
    for (name, text) in files {
        let path = site.folder.join("v1").join(name);
        run(std::process::Command::new("install")
            .args(["-d", "-m", "755"])
            .arg(path.parent().unwrap()))
        .exits(0);
        write(&path, text);
    }
    let login = site.login_node();
    (site, login)
}

#[test]
fn a_job_on_several_nodes_gets_one_report_that_says_which_nodes_it_lacks() {
    let site = Site::new();
    let nodes = [10, 9, 2].map(|number| site.node(number));
    let jobs = nodes.each_ref().map(|node| node.job(7, "0,1").with("SLURM_JOB_NUM_NODES", "4"));
    jobs.iter().for_each(|job| job.prolog().says_nothing());
    for (node, job) in nodes.iter().zip(&jobs).take(2) {
        node.set(0, "energy_millijoules", 3_600_000_000_u64);
        job.epilog().exits(0);
    }
    nodes.iter().for_each(Member::settle);

    let login = site.login_node();
    let report = login.run("usage --job 7").exits(0).stdout;
    let lines = Vec::from_iter(report.lines().map(str::trim));
    assert!(
        lines[0].starts_with("GPU usage of job 7: 6 GPUs for") && lines[0].contains("2.0 kWh"),
        "{report}"
    );
    assert_eq!(lines[1], "2 of 4 nodes have reported. The figures leave out n2.");
    assert_eq!(
        Vec::from_iter(lines[3..7].iter().map(|line| &line[..3])),
        ["n9 ", "n9 ", "n10", "n10"]
    );
    let json = login.run("usage --job 7 --json").json();
    assert_eq!(
        json!([
            json["nodes_reported"],
            json["nodes_expected"],
            json["node"],
            json["gpus"][0]["node"]
        ]),
        json!([2, 4, null, "n2"])
    );
    nodes[2].run("usage --job 7").says("job 7 so far: 6 GPUs").says("3 of 4 nodes");
}

#[test]
fn a_requeued_jobs_runs_stay_apart_even_on_other_nodes_in_the_same_second() {
    let site = Site::new();
    for (number, restarts) in [(1, 0), (2, 1)] {
        let node = site.node(number);
        let job = node.job(7, "0");
        job.with("SLURM_JOB_RESTART_COUNT", restarts.to_string()).prolog().exits(0);
        node.job(7, "0").with("SLURM_JOB_RESTART_COUNT", "1").epilog().exits(0);
        node.settle();
    }
    site.login_node()
        .run("usage --job 7")
        .says("job 7 (run 1 of 2) on n1")
        .says("job 7 (run 2 of 2) on n2");

    let later = json!({"time": "2026-04-01T00:30:00Z"});
    let (_site, login) = site_with([
        ended("8", (1, 0), json!({})),
        ended("8", (2, 0), json!({})),
        ended("8", (3, 0), later),
    ]);
    login.run("usage --job 8").says("(run 1 of 2): 2 GPUs").says("(run 2 of 2) on n3: 1 GPU");
}

#[test]
fn a_thousand_gpus_fit_on_a_screen_with_the_idle_one_and_the_slow_one() {
    let entry = |place| match place {
        (17, 3) => ended("7", place, unused()),
        (90, 0) => ended("7", place, json!({"slowed_seconds": 1800.0})),
        _ => ended("7", place, json!({})),
    };
    let (_site, login) = site_with((0..1000).map(|gpu| entry((gpu / 8 + 1, gpu % 8))));
    let report = login
        .run("usage --job 7")
        .exits(0)
        .says("1000 GPUs for 1 h 00 min, 500.0 kWh")
        .says("125 of 125 nodes");
    let report = report
        .says("2 GPUs stand out")
        .says("n17 GPU-00001703 went unused")
        .says("n90 GPU-00009000 ran hot");
    let busy = report.stdout.lines().find(|line| line.starts_with("  busy")).unwrap();
    assert_eq!(Vec::from_iter(busy.split_whitespace()), ["busy", "0%", "90%", "90%"]);
    assert!(report.stdout.lines().count() <= 24, "{}", report.stdout);
}

#[test]
fn an_array_is_summed_up_and_one_of_its_tasks_has_its_own_report() {
    let task = |number: u32| {
        ended(
            &format!("7[{number}].head"),
            (number % 3, 0),
            if number == 4 { unused() } else { json!({}) },
        )
    };
    let (_site, login) = site_with((1..=30).map(task).chain([ended("70.head", (1, 1), json!({}))]));
    let report =
        login.run("usage --job 7").exits(0).says("30 tasks, 30.0 GPU hours, 15.0 kWh in all");
    let report = report.says("One task stands out").says("7[4].head went unused");
    let power = report.stdout.lines().find(|line| line.starts_with("  power")).unwrap();
    assert_eq!(
        Vec::from_iter(power.split_whitespace()),
        ["power", "70", "W", "486", "W", "500", "W"]
    );
    assert_eq!(login.run("usage --job 7 --json").stdout.lines().count(), 30);
    login.run("usage --job 7[4]").says("job 7[4].head on n1: 1 GPU");
}

#[test]
fn since_lists_one_users_jobs_a_row_each() {
    let old = json!({"time": "2026-01-05T12:00:00Z"});
    let (_site, login) = site_with([
        ended("1", (1, 0), old),
        ended("2", (1, 0), json!({})),
        ended("2", (2, 0), unused()),
        ended("3", (1, 1), json!({"user": "bob"})),
    ]);
    let table = login.run("usage --since 2026-02-01 --user alice").exits(0).stdout;
    let rows = Vec::from_iter(
        table.lines().skip(1).map(|row| Vec::from_iter(row.split_whitespace()).join(" ")),
    );
    assert_eq!(rows, ["2 2026-03-05 11:00 2 2.00 45% 10.0 GiB 1.0 kWh"]);
    login.run("usage --since 1h --user alice").exits(0).says("alice has no job");
}

#[test]
fn the_sites_totals_put_the_most_idle_first_and_keep_unknown_apart() {
    let unknown = json!({"user": "carol", "busy_percent": null, "busy_at_most_percent": null, "seconds": 3.6e10});
    let mut idle = unused();
    idle["user"] = json!("someone-with-a-very-long-name");
    let (_site, login) = site_with([
        ended("1", (1, 0), json!({})),
        ended("2", (2, 0), idle),
        ended("3", (1, 1), unknown),
    ]);
    let table = login.run("history --site --totals").exits(0).stdout;
    let rows =
        Vec::from_iter(table.lines().map(|row| Vec::from_iter(row.split_whitespace()).join(" ")));
    assert_eq!(
        rows[1..],
        [
            "someone-with-a-+ 1 1.0 0.0 1.0 100% 0.0 0.5",
            "alice 1 1.0 0.9 0.1 10% 0.0 0.5",
            "carol 1 10000000 - - - 10000000 0.5"
        ]
    );
    assert!(table.lines().all(|line| line.len() <= 80));
    login
        .run("history --site --totals --csv")
        .says("someone-with-a-very-long-name")
        .says("ecc_uncorrected");
    login.run("history --site --totals --by job --job 2 --json").says(r#"{"job":"2","jobs":1"#);
    login.run("history --site --totals --by gpu").says("GPU-00000200  1");
}

#[test]
fn the_sites_entries_come_in_the_order_of_time_and_a_period_reads_no_other_month() {
    let at =
        |time: &str, node| ended("1", (node, 0), json!({"time": format!("2026-{time}:00:00Z")}));
    let (site, login) = site_with([
        at("02-28T23", 2),
        at("03-01T01", 1),
        at("03-01T03", 1),
        at("03-01T02", 2),
        at("04-01T00", 1),
    ]);
    let nodes = |words: &str| {
        let listing = login.run(&format!("history --site {words}")).exits(0).stdout;
        String::from_iter(listing.lines().skip(1).map(|line| &line[22..24]))
    };
    assert_eq!(nodes(""), "n2n1n2n1n1");

    for month in ["2026-02", "2026-04"] {
        write(&site.folder.join(format!("v1/entries/{month}/n3.jsonl")), "torn\n");
        make_folder(&site.folder.join(format!("v1/entries/{month}/n4.jsonl")));
    }
    let march = "--since 2026-03-01 --until 2026-04-01";
    assert_eq!(nodes(march), "n1n2n1");
    assert_eq!(login.run(&format!("history --site --totals {march}")).exits(0).stderr, "");
    for words in ["--totals", "--json"] {
        let all = login.run(&format!("history --site {words}")).exits(1).says("alice");
        all.says("left out 1 line of")
            .says("2026-02/n3.jsonl")
            .says("cannot read")
            .says("2026-04/n4.jsonl");
    }
}

#[test]
fn a_site_may_have_more_nodes_than_the_caller_may_have_open_files() {
    let (_site, login) = site_with((1..=1100).map(|node| ended("7", (node, 0), json!({}))));
    let (own, mut limited) = (login.command("usage --job 7"), std::process::Command::new("sh"));
    limited.args(["-c", r#"ulimit -Sn 1024 && exec "$@""#, "sh", BINARY]).args(own.get_args());
    run(&mut limited).exits(0).says("1100 GPUs");
}

#[test]
fn without_the_folder_the_commands_say_so() {
    Node::new().run("history --site").exits(1).says("site_dir is not set");
    let site = Site::new();
    let node = site.node(1);
    node.run_job(&node.job(1, "0"));
    std::fs::remove_dir_all(&site.folder).unwrap();
    node.run("usage --job 1").exits(1).says("cannot use site_dir").says("job 1 on n1");
}

#[test]
fn a_read_that_hangs_halfway_is_given_up_but_a_pager_is_waited_for() {
    let (site, login) = site_with((1..=500).map(|node| ended("7", (node, 0), json!({}))));
    login.configure(&(site.settings() + "timeout_seconds = 3"));
    // This prints more than a pipe holds, and nobody reads it yet.
    let paged = login.start("history --site --json --until 2026-04-01");

    // Nothing ever writes to this pipe, so opening it waits as on a file server that has gone.
    let month = site.folder.join("v1/entries/2099-01");
    make_folder(&month);
    run(std::process::Command::new("mkfifo").arg(month.join("n1.jsonl"))).exits(0);
    for round in [
        &[("history --site", 1), ("fleet --html", 3)],
        &[("history --site --totals", 1), ("usage --since 1d", 1)],
    ] {
        for (child, status) in round.map(|(words, status)| (login.start(words), status)) {
            finish(child).exits(status).says("no answer from site_dir");
        }
    }
    assert_eq!(finish(paged).exits(0).stdout.lines().count(), 500);
}

#[test]
fn a_missed_epilog_is_no_report_and_takes_nothing_from_the_other_nodes_figures() {
    let site = Site::new();
    let nodes = [1, 2].map(|number| site.node(number));
    nodes.iter().for_each(|node| node.job(7, "0").prolog().says_nothing());
    nodes[0].set(0, "energy_millijoules", 3_600_000_000_u64);
    nodes[0].job(7, "0").epilog().exits(0);
    nodes[0].settle();
    nodes[1].run_job(&nodes[1].job(8, "0"));
    site.login_node()
        .run("usage --job 7")
        .says("1 of 2 nodes have reported. The figures leave out n2.")
        .says(", 1.0 kWh");
}
