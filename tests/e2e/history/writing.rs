//! A history that cannot be written.

use std::fs;
use std::process::Command;

use super::fixture;
use crate::node::*;

#[test]
fn a_history_that_cannot_be_written_fails_no_job() {
    let node = Node::new();
    make_folder(&node.path("history.jsonl"));
    node.prolog(1, "0", S).says_nothing();
    assert!(node.syslog.lines()[1].contains("cannot write the history"));
    fs::remove_dir(node.path("history.jsonl")).unwrap();
    run(Command::new("mkfifo").args(["-m", "644"]).arg(node.path("history.jsonl"))).says_nothing();
    node.epilog(1).says_nothing();
    node.assert_pristine();
}

#[test]
fn a_history_that_others_could_redirect_is_not_written() {
    let node = Node::new();
    make_folder(&node.path("logs"));
    chmod(&node.path("logs"), 0o777);
    node.reconfigure("history.jsonl", "logs/history.jsonl");
    node.prolog(1, "0", S).says_nothing();
    assert!(
        node.files_in("logs").is_empty()
            && node.syslog.lines()[1].contains("can be written by other users")
    );
}

#[test]
#[ignore = "needs root"]
fn a_full_log_disk_makes_no_hook_sleep() {
    let node = Node::new();
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o"]);
    let source = repository("tests/e2e/history/sleepless.c");
    run(compile.arg(node.path("sleepless.so")).arg(source)).says_nothing();
    make_folder(&node.path("logs"));
    node.reconfigure("history.jsonl", "logs/history.jsonl");
    // The disk fills up in the middle of a line.
    write(&node.path("entries"), fixture().repeat(100));
    let script = node.script(
        "full-disk",
        r#"set -e
        sleepless() { LD_PRELOAD=$PWD/sleepless.so "$@"; }
        sleepless sleep 0.01 && exit 9
        mount -t tmpfs -o size=8k,mode=755 none logs
        umask 022
        cat entries >logs/history.jsonl && exit 9
        sleepless "$@" prolog --job 1 --gpus 0
        sleepless "$@" epilog --job 1
        mount -o remount,size=64k logs
        sleepless "$@" prolog --job 2 --gpus 0
        "$@" history --job 1,2 --json"#,
    );
    let mut private = Command::new("unshare");
    private.arg("--mount").arg(script).arg(BINARY).args(node.command("").get_args());
    let ran = run(private.current_dir(&node.folder)).exits(0).says("left out 1 line");
    assert_eq!(ran.json()["job"], "2");
    let log = node.syslog.lines();
    assert_eq!(log.iter().filter(|line| line.contains("No space left")).count(), 2, "{log:?}");
}
