//! Getting a node's entries there: all of them, once, and never at a job's cost.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use serde_json::json;

use super::harness::*;
use crate::node::*;

fn shell(node: &Node, script: &str) {
    run(Command::new("sh").args(["-ec", script]).current_dir(&node.folder)).exits(0);
}

#[test]
fn hooks_and_commands_deliver_their_entries_and_the_health_check_its_verdict() {
    let site = Site::new();
    let node = site.node(1);
    node.run_job(&node.job(1, "0,1"));
    node.run("set --gpus 2 --mode shared").exits(0);
    node.settle();
    assert_eq!((site.lines_of("n1"), node.lines().len()), (node.lines(), 5));
    assert_eq!(site.node_file("n1")["verdict"], json!(null));

    node.set(3, "health", json!({"remap_failure": true}));
    node.health_check();
    let verdict = &site.node_file("n1")["verdict"];
    assert_eq!(
        json!([verdict["findings"][0]["signal"], verdict["cards"][3]["state"]]),
        json!(["remap_failure", "sick"])
    );
    assert!(verdict["cards"][3]["serial"].is_string());
    assert!(node.history().iter().all(|entry| entry["node"] == "n1"), "{:#?}", node.history());
    assert_eq!(site.lines_of("n1"), node.lines());
}

#[test]
fn a_node_catches_up_after_an_outage_however_its_history_was_rotated_meanwhile() {
    let rotations = [
        "mv history.jsonl history.jsonl.1",
        "gzip <history.jsonl >history.jsonl.1.gz; : >history.jsonl",
        ":",
    ];
    for rotate in rotations {
        let site = Site::new();
        let node = site.node(1);
        node.run_job(&node.job(1, "0"));
        let away = site.folder.with_extension("away");
        fs::rename(&site.folder, &away).unwrap();
        node.run_job(&node.job(2, "0"));
        node.run("check").exits(1).says("lacks this node's latest entries").says("No such file");
        assert!(!site.folder.exists());
        shell(&node, rotate);
        node.run_job(&node.job(3, "0"));

        fs::rename(&away, &site.folder).unwrap();
        node.health_check();
        let all = node.run("history --json").stdout;
        assert_eq!(
            (site.lines_of("n1").join("\n"), all.lines().count()),
            (all.trim().to_owned(), 6)
        );
        assert_eq!(site.node_file("n1")["verdict"]["findings"], json!([]));
        node.run("check").exits(0);
    }
}

#[test]
fn a_delivery_that_is_cut_short_anywhere_loses_and_repeats_nothing() {
    let site = Site::new();
    let node = site.node(1);
    node.run_job(&node.job(1, "0"));
    let (cursor, receipt) =
        (site.folder.join("v1/nodes/n1.json"), node.path(".history.jsonl.delivered"));
    let entries = fs::read_dir(site.folder.join("v1/entries"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path()
        .join("n1.jsonl");
    for (job, torn_bytes) in [(2, 0), (3, 1), (4, 300), (5, 1500)] {
        let (old_cursor, old_receipt) =
            (fs::read(&cursor).unwrap(), fs::read_to_string(&receipt).unwrap());
        node.run_job(&node.job(job, "0,1"));
        write(&cursor, old_cursor);
        write(&receipt, old_receipt.replace("\"is_whole\":true", "\"is_whole\":false"));
        let file = File::options().write(true).open(&entries).unwrap();
        file.set_len(file.metadata().unwrap().len() - torn_bytes).unwrap();
        node.health_check();
        assert_eq!(site.lines_of("n1"), node.lines());
    }
    for lost in [&cursor, &receipt] {
        fs::remove_file(lost).unwrap();
        node.health_check();
        assert_eq!(site.lines_of("n1"), node.lines());
    }
}

#[test]
fn a_new_folder_gets_the_whole_history_but_for_its_torn_lines() {
    let site = Site::new();
    let node = site.node(1);
    write(
        &node.path("history.jsonl.1"),
        fs::read(repository("tests/fixtures/history-v1.jsonl")).unwrap(),
    );
    node.run_job(&node.job(1, "0"));
    File::options()
        .append(true)
        .open(node.path("history.jsonl"))
        .unwrap()
        .write_all(b"{\"vers")
        .unwrap();
    node.run_job(&node.job(2, "0"));
    let all = node.run("history --json").stdout;
    assert_eq!(site.lines_of("n1").join("\n"), all.trim());

    fs::remove_dir_all(&site.folder).unwrap();
    site.make_folder();
    node.health_check();
    assert_eq!(site.lines_of("n1").join("\n"), all.trim());
}

#[test]
fn a_diskless_node_goes_on_after_a_reboot() {
    let site = Site::new();
    let node = site.node(1);
    node.run_job(&node.job(1, "0"));
    node.health_check();
    let before = node.lines();
    shell(&node, "rm -r spool state history.jsonl .history.jsonl.delivered");
    node.run_job(&node.job(2, "0"));
    assert_eq!(site.lines_of("n1"), [before, node.lines()].concat());
    assert!(site.node_file("n1")["verdict"].is_object());
}

#[test]
fn a_node_that_learns_its_name_late_delivers_nothing_twice() {
    let site = Site::new();
    let node = site.node(1);
    node.prolog(1, "0", S).exits(0);
    node.epilog(1).exits(0);
    node.settle();
    node.run_job(&node.job(2, "0"));
    assert_eq!(site.login_node().run("history --site --json").stdout.lines().count(), 4);
    assert_eq!(fs::read_dir(site.folder.join("v1/nodes")).unwrap().count(), 1);
}

#[test]
fn hooks_at_once_deliver_every_entry() {
    let site = Site::new();
    let node = site.node(1);
    std::thread::scope(|scope| {
        for gpu in 0..4 {
            let job = node.job(gpu, &gpu.to_string());
            scope.spawn(move || {
                (0..5).for_each(|_| drop((job.prolog().exits(0), job.epilog().exits(0))))
            });
        }
    });
    node.settle();
    assert_eq!((site.lines_of("n1"), node.lines().len()), (node.lines(), 40));
}

/// The lock stands in for a delivery that hangs. The cluster suite has a folder that really does.
#[test]
fn behind_a_delivery_that_hangs_no_other_waits_and_check_warns() {
    let site = Site::new();
    let node = site.node(1);
    node.configure(&(site.settings() + "timeout_seconds = 3"));
    node.run_job(&node.job(1, "0"));
    let lock = File::open(node.path("spool/health/site.lock")).unwrap();
    lock.lock().unwrap();
    let job = node.job(2, "0");
    job.prolog().says_nothing();
    job.epilog().says_nothing();
    let config = node.path("site.toml").display().to_string();
    wait_until("no process is left", || {
        let mut processes = glob::glob("/proc/[0-9]*/cmdline").unwrap().flatten();
        !processes.any(|it| fs::read_to_string(it).is_ok_and(|words| words.contains(&config)))
    });
    wait_until("check warns", || node.run("check").stdout.contains("has not answered for"));
    drop(lock);
    node.health_check();
    assert_eq!(site.lines_of("n1"), node.lines());
}

#[test]
fn a_simulation_never_writes_to_the_site_of_a_real_configuration() {
    let site = Site::new();
    let (node, elsewhere) = (site.node(1), tempfile::tempdir().unwrap());
    run(node.command("prolog --job 1 --gpus 0 --simulate").arg(elsewhere.path())).exits(0);
    assert!(!elsewhere.path().join("spool/health/site-behind").exists());
    assert_eq!(fs::read_dir(&site.folder).unwrap().count(), 0);
}

#[test]
#[ignore = "needs root, to mount"]
fn a_folder_that_is_full_read_only_or_not_mounted_fails_no_job_and_loses_nothing() {
    for (spoil, mend, cause) in [
        ("! cat /dev/zero >$SITE/filler", "rm $SITE/filler", "No space left"),
        ("mount -o remount,ro $SITE", "mount -o remount,rw $SITE", "Read-only"),
        (
            "mount -t tmpfs -o mode=755 bare $SITE",
            "[ -z \"$(ls -A $SITE)\" ]; umount $SITE",
            "belongs to root",
        ),
    ] {
        let site = Site::new();
        let node = site.node(1);
        let script = format!(
            r#"mount -t tmpfs -o size=256k,mode=755,uid={ACCOUNT} site $SITE
            gpumode() {{ "$0" --config "$PWD/site.toml" "$@"; }}
            job() {{ gpumode prolog --job $1 --gpus all; gpumode epilog --job $1; }}
            await() {{ for try in $(seq 600); do eval "$1" && return; sleep 0.1; done; false; }}
            job 1; await '[ ! -e spool/health/site-behind ]'
            {spoil}; job 2; job 3; await '! gpumode check'
            flock spool/health/site.lock true; {mend}; job 4; await '[ ! -e spool/health/site-behind ]'
            cat $SITE/v1/entries/*/* | cmp - history.jsonl"#
        );
        let mut shell = Command::new("unshare");
        shell.args(["--mount", "sh", "-ec", &script, BINARY]).env("SITE", &site.folder);
        run(shell.current_dir(&node.folder)).exits(0).says(cause);
    }
}
