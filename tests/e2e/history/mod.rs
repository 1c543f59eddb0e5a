//! The audit log, and `gpumode history`.

mod csv;
mod files;
mod lost_jobs;
mod totals;
mod writing;

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::node::*;

/// The action and job of each entry shown.
fn shown(node: &Node, words: &[&str]) -> Vec<String> {
    let printed = run(node.command("history --json").args(words)).exits(0).stdout;
    let entries = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    entries.map(|entry| format!("{} {}", entry["action"], entry["job"]).replace('"', "")).collect()
}

fn fixture() -> String {
    fs::read_to_string(repository("tests/fixtures/history-v1.jsonl")).unwrap()
}

/// The stored entry with some fields replaced, as a line. Alice's job 42 had a GPU for an hour.
fn line(changes: Value) -> String {
    let mut entry: Value = serde_json::from_str(&fixture()).unwrap();
    for (field, value) in changes.as_object().unwrap() {
        entry[field] = value.clone();
    }
    format!("{entry}\n")
}

fn gzip(path: &Path) {
    run(Command::new("gzip").arg(path)).says_nothing();
}

fn host() -> String {
    nix::unistd::gethostname().unwrap().to_str().unwrap().split('.').next().unwrap().to_owned()
}

#[test]
fn each_job_and_gpu_gets_an_entry_with_who_what_before_after_and_outcome() {
    let node = Node::new();
    node.prolog(1, "0,1", S).exits(0);
    let entries = node.history();
    let settings = |mode| json!({"mode": mode, "power_watts": null, "mps": false});
    let expected = json!({
        "version": 1, "time": entries[1]["time"], "action": "prolog", "scheduler": "manual", "job": "1",
        "node": host(), "account": null, "queue": null,
        "step": null, "user": "alice", "uid": entries[1]["uid"], "gpu": uuid(1), "minor": 1, "pci": "00000000:1B:00.0",
        "before": settings(E), "after": settings(S), "outcome": "done", "message": null, "usage": null,
        "serial": entries[1]["serial"].as_str().unwrap(), "findings": [],
        "hold": entries[1]["hold"].as_str().unwrap(),
        "over_before": entries[1]["over_before"].as_u64().unwrap(),
    });
    assert_eq!((entries.len(), &entries[1]), (2, &expected));

    node.prolog(2, "1", "").exits(0);
    node.prolog(3, "2", "typo").exits(3);
    node.run("prolog --job 4 --gpus=").exits(0);
    node.quirk(SET, Some(3), json!({"fail": "unknown"}));
    node.prolog(5, "2,3", S).exits(1);
    node.run("set --gpus 2 --mode prohibited").exits(0);
    node.set(1, "state", "lost");
    node.run("recover --all").exits(1);
    let summary = |entry: &Value| {
        let fields = [
            &entry["action"],
            &entry["job"],
            &entry["minor"],
            &entry["after"]["mode"],
            &entry["outcome"],
        ];
        fields.map(ToString::to_string).join(" ").replace('"', "")
    };
    let expected = [
        "takeover 1 1 null done",
        "prolog 2 1 exclusive done",
        "prolog 3 null null refused",
        "prolog 5 2 exclusive fault",
        "set null 2 prohibited done",
        "recover 1 0 exclusive done",
        "recover 2 1 null fault",
    ];
    assert_eq!(node.history()[2..].iter().map(summary).collect::<Vec<_>>(), expected);
}

#[test]
fn an_entry_has_its_own_jobs_node_account_and_queue_whoever_writes_it() {
    let node = Node::new();
    let job = |id, account, queue| {
        node.slurm_job(id, "0")
            .with("SLURM_JOB_ACCOUNT", account)
            .with("SLURM_JOB_PARTITION", queue)
    };
    job(1, "(null)", "short").prolog().exits(0);
    job(2, "physics", "long").prolog().exits(0);
    job(2, "", "").epilog().exits(0);
    job(3, "biology", "main").prolog().exits(0);
    node.run("recover --all").exits(0);
    let summary = |entry: &Value| {
        let fields = ["action", "job", "node", "account", "queue"];
        fields.map(|field| entry[field].to_string()).join(" ").replace('"', "")
    };
    let expected = [
        "prolog 1 n1 null short",
        "takeover 1 n1 null short",
        "prolog 2 n1 physics long",
        "epilog 2 n1 physics long",
        "prolog 3 n1 biology main",
        "recover 3 n1 biology main",
    ];
    assert_eq!(Vec::from_iter(node.history().iter().map(summary)), expected);
}

#[test]
fn an_array_is_found_by_each_of_its_names() {
    let node = Node::new();
    let ids = ["7[1].head", "7[2].head", "8.1", "8.10", "70", "71", "72"];
    let line = |id| fixture().replace("\"42\"", &format!("\"{id}\""));
    write(&node.path("history.jsonl"), ids.map(line).concat());
    for (list, expected) in [
        ("7", &ids[..2]),
        ("7[]", &ids[..2]),
        ("7[].head", &ids[..2]),
        ("7[2]", &ids[1..2]),
        ("8", &ids[2..4]),
        ("8.1", &ids[2..3]),
        ("70,71", &ids[4..6]),
        // As sacct prints them.
        ("71           \n72           ", &ids[5..]),
        ("", &[]),
    ] {
        let expected = Vec::from_iter(expected.iter().map(|id| format!("epilog {id}")));
        assert_eq!(shown(&node, &["--job", list]), expected, "{list}");
    }
}

#[test]
fn slurms_array_tasks_are_found_through_sacct_and_squeue() {
    let node = Node::new();
    // The database knows the tasks that are over, and the controller knows the one that runs.
    node.script("sacct", r"printf '43|42_1\n44|42_10\n50|50+0\n51|50+1\n'");
    let squeue = node.script("squeue", "echo '42|42_3'");
    node.configure(&format!("slurm.squeue = '{}'", squeue.display()));
    for id in [43, 44, 45, 50, 51] {
        node.slurm_job(id, "0").prolog().exits(0);
        node.slurm_job(id, "0").epilog().exits(0);
    }
    node.slurm_job(42, "0").prolog().exits(0);
    node.run("prolog --job 44 --gpus 1").exits(0);
    let ask = |words: &str| run(node.command(words).env("SLURM_CONF", node.path("slurm.conf")));
    let found = |command: &str, name: &str| {
        let ran = ask(&format!("{command} --json --job {name}")).exits(0);
        assert_eq!(ran.stderr, "");
        let lines = ran.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let jobs = lines.map(|line| format!("{} {}", line["scheduler"], line["job"]));
        BTreeSet::from_iter(jobs.map(|job| job.replace('"', "")))
    };
    for (name, ids) in [
        ("42", &[42, 43, 44][..]),
        ("42_1", &[43]),
        ("42_3", &[42]),
        ("43", &[43]),
        ("50", &[50, 51]),
        ("50+1", &[51]),
    ] {
        let expected = BTreeSet::from_iter(ids.iter().map(|id| format!("slurm {id}")));
        assert_eq!(
            [found("history", name), found("usage", name)],
            [(); 2].map(|()| expected.clone())
        );
    }
    ask("usage --job 42").says("job 42_1 on").says("job 42_10 on").says("job 42_3 on n1 so far");
    let report = ask("usage --json --job 43").json();
    assert_eq!([&report["job"], &report["array_task"]], ["43", "42_1"]);
    let listed = ask("usage --since 1h --user alice").exits(0);
    let names = listed.stdout.lines().skip(1).filter_map(|row| row.split(' ').next());
    assert_eq!(BTreeSet::from_iter(names), ["42_1", "42_10", "42_3", "45", "50", "51"].into());
    assert_eq!(listed.stderr, "");
    // Job 45 is no task, and has inherited the variable.
    node.slurm_job(45, "2").prolog().exits(0);
    for (id, name) in [(42, "42_3"), (45, "45")] {
        let task = node.slurm_job(id, "0").with("SLURM_ARRAY_TASK_ID", "3");
        let report =
            run(node.command("usage").envs(task.variables)).says(&format!("job {name} on"));
        assert_eq!((report.stdout.matches("GPU usage").count(), &*report.stderr), (1, ""));
    }
    assert_eq!(ask("history --totals --json --job 42").json()["jobs"], 2);
    ask("history --job 45").exits(0).says("epilog").says("neither sacct nor squeue shows job 45");
    node.run("history --job 42_1").says("set SLURM_CONF");

    node.script("sacct", "echo 'Slurm accounting storage is disabled' >&2; exit 1");
    assert_eq!(found("history", "42_3").len(), 1);
    node.reconfigure("slurm.squeue", "slurm.spare_controller = true\nslurm.squeue");
    ask("history --job 42_3").says("neither sacct nor squeue");
}

#[test]
fn it_filters_by_job_user_gpu_and_time() {
    let node = Node::with_minors(&[1, 0]);
    write(&node.path("history.jsonl"), fixture());
    node.run("prolog --job 7.1 --user bob --gpus 0").exits(0);
    node.run("prolog --job 71 --user alice --gpus 1").exits(0);
    let [old, bobs, alices] = ["epilog 42", "prolog 7.1", "prolog 71"];
    for (words, expected) in [
        (&[][..], &[old, bobs, alices][..]),
        (&["--job", "7"], &[bobs]),
        (&["--user", "alice"], &[old, alices]),
        (&["--gpu", "0"], &[bobs]),
        (&["--gpu", "/dev/nvidia0"], &[old, alices]),
        (&["--gpu", "gpu-a1"], &[bobs]),
        (&["--gpu", "1b:00.0"], &[alices]),
        (&["--since", "1h", "--user", "alice"], &[alices]),
        (&["--until", "2026-01-03"], &[old]),
        (&["--until", "2026-01-02 03:04"], &[]),
        (&["--since", "2026-01-02T03:04:05Z", "--job", "42"], &[old]),
    ] {
        assert_eq!(shown(&node, words), expected, "{words:?}");
    }
    node.run("history --since yesterday").exits(2).says("an age such as 2h");
    node.run("history --gpu 5").exits(1).says("no such GPU");
}

#[test]
fn a_stored_line_of_format_1_opens() {
    let node = Node::new();
    write(&node.path("history.jsonl"), fixture());
    let table = node.run("history").exits(0).stdout;
    let row: Vec<&str> = table
        .lines()
        .nth(1)
        .unwrap()
        .split("  ")
        .map(str::trim)
        .filter(|cell| !cell.is_empty())
        .collect();
    let expected = [
        "2026-01-02T03:04:05Z",
        "epilog",
        "42",
        "alice",
        "GPU-a0b2c3d4",
        "exclusive+300W+mps",
        "shared+700W",
        "done",
        "900000 J, a mean of 250 W",
    ];
    assert_eq!(row, expected);
    assert_eq!(node.run("history --json").stdout, fixture());
}

#[test]
fn a_torn_line_costs_only_itself() {
    let node = Node::new();
    let newer = fixture().replace("\"version\":1", "\"version\":99");
    write(
        &node.path("history.jsonl"),
        format!("{}{newer}{}\n{}", fixture(), "\0".repeat(200_000), &fixture()[..90]),
    );
    node.prolog(1, "0", S).says_nothing();
    assert_eq!(shown(&node, &[]), ["epilog 42", "prolog 1"]);
    node.run("history").exits(0).says("left out 3 lines");
}

#[test]
fn users_text_stays_text_and_a_closed_pipe_is_no_error() {
    let node = Node::new();
    run(node.command("prolog --job 1 --gpus 0").args(["--user", "a\n\u{1b}[2J"])).exits(0);
    assert_eq!(node.run("history").says(r"a\n\u{1b}[2J").stdout.lines().count(), 2);
    let mut file = fs::File::options().append(true).open(node.path("history.jsonl")).unwrap();
    file.write_all(fixture().repeat(2000).as_bytes()).unwrap();
    for words in [
        "history",
        "history --json",
        "history --csv",
        "history --totals",
        "history --totals --csv",
        "metrics",
        "check",
    ] {
        let (_, writer) = std::io::pipe().unwrap();
        run(node.command(words).stdout(writer)).says_nothing();
    }
}
