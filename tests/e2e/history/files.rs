//! Which files are read: logrotate's copies, and those that `--file` names.

use std::fs;
use std::process::Command;

use serde_json::json;

use super::{gzip, line, shown};
use crate::node::*;

/// The ends of these jobs on a node, each on the day that its id names.
fn ends(node: &str, jobs: &[u32]) -> String {
    let end = |job: &u32| {
        let time = format!("2026-03-{job:02}T00:00:00Z");
        line(json!({"node": node, "job": job.to_string(), "time": time}))
    };
    jobs.iter().map(end).collect()
}

fn epilogs(jobs: &[u32]) -> Vec<String> {
    jobs.iter().map(|job| format!("epilog {job}")).collect()
}

#[test]
fn rotated_and_compressed_copies_are_read_oldest_first() {
    for names in [
        ["history.jsonl.10", "history.jsonl.2", "history.jsonl.1"],
        ["history.10.jsonl", "history.2.jsonl", "history.1.jsonl"],
        ["history.jsonl-20260101", "history.jsonl-20260108", "history.jsonl-2026011509"],
        ["history.jsonl.2026-11-01", "history.jsonl.2026-12-01", "history.jsonl.2027-01-01"],
        ["history.jsonl.20261101", "history.jsonl.20261201", "history.jsonl.20270101"],
        ["history-20261101.jsonl", "history-20261201.jsonl", "history-20270101.jsonl"],
    ] {
        let node = Node::new();
        // All entries have the same time, so only the names give the order.
        for (job, name) in (1..).zip(names) {
            write(&node.path(name), line(json!({"job": format!("{job}")})));
        }
        gzip(&node.path(names[0]));
        // This copy is still being compressed.
        write(&node.path(&format!("{}.gz", names[1])), [0x1f, 0x8b]);
        assert_eq!(shown(&node, &[]), epilogs(&[1, 2, 3]), "{names:?}");
        node.prolog(4, "0", S).says_nothing();
        assert_eq!(shown(&node, &[])[2..], ["epilog 3", "prolog 4"]);
        // As copytruncate does.
        write(&node.path("history.jsonl"), "");
        node.epilog(4).says_nothing();
        assert_eq!(shown(&node, &[])[3..], ["epilog 4"]);
    }
}

#[test]
fn copies_of_several_kinds_go_by_their_entries_and_an_odd_name_is_pointed_out() {
    let node = Node::new();
    let names = ["history.jsonl.2", "history-20260302.jsonl", "history.jsonl.1", "history.jsonl"];
    for (job, name) in (1..).zip(names) {
        write(&node.path(name), ends("n1", &[job]));
    }
    write(&node.path("history.jsonl.bak"), ends("n1", &[4]));
    write(&node.path("history-2.jsonl"), ends("n2", &[9]));
    assert_eq!(shown(&node, &[]), epilogs(&[1, 2, 3, 4]));
    let said = node.run("history").exits(0).says("history.jsonl.bak: its name").stderr;
    assert_eq!(said.lines().count(), 1);
}

#[test]
fn named_files_need_no_gpu_configuration_spool_or_root() {
    let node = Node::new();
    write(&node.path("site.toml"), "this is no configuration");
    fs::remove_file(node.path(LIBRARY)).unwrap();
    write(&node.path("n1"), ends("n1", &[3, 4]));
    write(&node.path("n2"), format!("\u{feff}{}", ends("n2", &[1, 2]).replace('\n', "\r\n")));
    write(&node.path("n3"), ends("n3", &[5]));
    gzip(&node.path("n3"));
    let mut history = node.command_as_user("history --file n3.gz n1 --file n2");
    let ran = run(history.current_dir(&node.folder)).exits(0);
    let columns = |row: &str| {
        let cells = Vec::from_iter(row.split_whitespace());
        format!("{} {}", cells[1], cells[3])
    };
    let rows = Vec::from_iter(ran.stdout.lines().map(columns));
    assert_eq!(rows, ["NODE JOB", "n2 1", "n2 2", "n1 3", "n1 4", "n3 5"]);
    assert_eq!((&*ran.stderr, node.path("spool").exists()), ("", false));
    node.run("history --file n1 --gpu 0").exits(2).says("by its UUID");

    let mut shell = Command::new("sh");
    shell.args(["-c", r#"cat n3.gz | "$0" history --file /dev/stdin --json"#, BINARY]);
    assert_eq!(run(shell.current_dir(&node.folder)).exits(0).json()["node"], "n3");
}

#[test]
fn an_entry_in_several_files_counts_once() {
    let node = Node::new();
    write(&node.path("monday"), ends("n1", &[1, 2]));
    write(&node.path("friday"), ends("n1", &[2, 3]).replace('\n', "\r\n"));
    write(&node.path("joined"), ends("n1", &[1, 2, 1, 2, 3]));
    gzip(&node.path("joined"));
    write(&node.path("other-node"), ends("n2", &[3]));
    let read = |words: &str| {
        let words =
            format!("history --json {words} --file monday monday friday joined.gz other-node");
        run(node.command(&words).current_dir(&node.folder)).exits(0)
    };
    assert_eq!(read("").stdout, ends("n1", &[1, 2, 3]) + &ends("n2", &[3]));
    let total = read("--totals").json();
    assert_eq!([&total["jobs"], &total["gpu_hours"]], [&json!(3), &json!(4.0)]);
}

#[test]
fn each_bad_file_is_named_and_the_rest_are_read() {
    let node = Node::new();
    write(&node.path("good"), ends("n1", &[1]));
    write(&node.path("torn"), ends("n1", &[2]) + &ends("n1", &[9])[..50]);
    write(&node.path("cut"), ends("n1", &[3]));
    gzip(&node.path("cut"));
    let whole = fs::read(node.path("cut.gz")).unwrap();
    write(&node.path("cut.gz"), &whole[..whole.len() - 4]);
    write(&node.path("packed"), b"\xfd7zXZ\0");
    write(&node.path("prose"), b"Dear all,\n\xff\n");
    write(&node.path("empty"), "");
    make_folder(&node.path("folder"));
    let files = "--file missing folder packed prose cut.gz empty torn good";
    for (words, lines) in [("--json", 3), ("--json --totals", 1)] {
        let mut history = node.command(&format!("history {words} {files}"));
        let ran = run(history.current_dir(&node.folder)).exits(1).says("left out 1 line of torn");
        for name in ["missing", "folder", "packed", "prose", "cut.gz"] {
            assert!(ran.stderr.contains(&format!("cannot read {name}: ")), "{name}: {ran:?}");
        }
        assert_eq!((ran.stdout.lines().count(), ran.stderr.lines().count()), (lines, 6));
        assert!(lines > 1 || ran.json()["jobs"] == 3, "{ran:?}");
    }
}

#[test]
#[ignore = "needs root and logrotate"]
fn rotation_deletes_nothing_younger_than_two_years_however_often_it_runs() {
    let node = Node::new();
    let shipped = fs::read_to_string(repository("packaging/logrotate")).unwrap();
    write(&node.path("rules"), shipped.replace("/var/log/gpumode", node.folder.to_str().unwrap()));
    let ages_in_days = [800, 729].into_iter().chain([0; 30]);
    for (job, days) in ages_in_days.enumerate() {
        write(&node.path("history.jsonl"), line(json!({"job": job.to_string()})));
        let written = std::time::SystemTime::now() - std::time::Duration::from_secs(days * 86_400);
        fs::File::open(node.path("history.jsonl")).unwrap().set_modified(written).unwrap();
        let mut logrotate = Command::new("logrotate");
        run(logrotate
            .arg("--force")
            .arg("--state")
            .args(["state", "rules"].map(|it| node.path(it))))
        .exits(0);
    }
    assert_eq!(shown(&node, &["--job", "0,1"]), ["epilog 1"]);
    assert_eq!(shown(&node, &[]).len(), 31);
}

#[test]
fn a_long_read_shows_its_progress_on_a_terminal_and_then_clears_it() {
    let (node, terminal) = (Node::new(), nix::pty::openpty(None, None).unwrap());
    let [slow, next] = ["slow", "next"].map(|name| node.path(name));
    run(Command::new("mkfifo").arg(&slow)).says_nothing();
    write(&next, ends("n2", &[2]));
    let mut command = node.command("history --totals --file");
    let reader = command.args([&slow, &next]).stderr(terminal.slave).spawn().unwrap();
    drop(command);
    // The pipe opens once the read has begun. Only a read of over half a second counts as long.
    let pipe = fs::File::options().write(true).open(&slow).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(600));
    drop(pipe);
    finish(reader).exits(0);
    let mut shown = Vec::new();
    // A terminal ends with an error, not with an end of file.
    let _ = std::io::Read::read_to_end(&mut fs::File::from(terminal.master), &mut shown);
    assert!(shown.ends_with(b"gpumode: read 2 of 2 files\r\x1b[K"), "{shown:?}");
}
