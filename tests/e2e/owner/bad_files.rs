//! Whatever a job's output turns out to be, it costs the report alone.

use std::fs::File;
use std::io::Write;

use nix::fcntl::{FcntlArg, fcntl};

use super::*;

/// The epilog has restored the GPU and kept the history, and has logged why the report is lost.
#[track_caller]
fn assert_only_report_is_lost(node: &Node, epilog: Ran, cause: &str) {
    epilog.exits(0).says("cannot add to the output of job 7").says(cause);
    assert!(node.syslog.lines().iter().any(|line| line.contains(cause)));
    node.assert_pristine();
    node.run("usage --job 7").exits(0).says("GPU usage of job 7 on n1: ");
}

#[test]
fn only_a_regular_file_that_exists_and_that_the_user_may_write_is_written() {
    let node = Node::new();
    watch_and_report(&node, "");
    run(Command::new("mkfifo").args(["-m", "666"]).arg(node.path("fifo"))).exits(0);
    write(&node.path("closed"), "");
    chmod(&node.path("closed"), 0o444);
    for (target, link) in [("closed", "link"), ("missing", "dangling"), ("loop", "loop")] {
        symlink(target, node.path(link)).unwrap();
    }
    for (name, cause) in [
        ("missing", "there is no file"),
        ("dangling", "there is no file"),
        ("link", "Permission denied"),
        ("loop", "Too many levels"),
        ("fifo", "not a regular file"),
        (".", "not a regular file"),
    ] {
        assert_only_report_is_lost(&node, started(&node, name).epilog(), cause);
    }
    assert!(!node.path("missing").exists() && !node.path("scontrol.asked").exists());
    assert_eq!(fs::read(node.path("closed")).unwrap(), b"");
}

#[test]
fn a_link_to_the_users_own_file_and_a_file_that_stays_locked_are_written() {
    let node = Node::new();
    watch_and_report(&node, "");
    let file = users_file(&node, "out");
    symlink("out", node.path("link")).unwrap();
    let holder = File::open(&file).unwrap();
    holder.lock().unwrap();
    started(&node, "link").epilog().says_nothing();
    assert_has_report(&file);
}

#[test]
fn a_controller_that_fails_or_never_answers() {
    for (script, cause) in [("echo down >&2; exit 1", "down"), ("exec sleep 600", "no answer from")]
    {
        let node = Node::new();
        watch_and_report(&node, "");
        node.script("scontrol", script);
        assert_only_report_is_lost(&node, started(&node, "%x").epilog(), cause);
    }
}

#[test]
fn a_file_system_that_never_answers() {
    let node = Node::new();
    // The time for the report ends with the run's, if that is sooner.
    watch_and_report(&node, "timeout_seconds = 4");
    let job = started(&node, "stalled").with("LD_PRELOAD", node.stalling_library());
    assert_only_report_is_lost(&node, job.epilog(), "no answer from the file system");
}

#[test]
#[ignore = "needs root"]
fn a_full_disk() {
    let node = Node::new();
    watch_and_report(&node, "");
    make_folder(&node.path("disk"));
    let job = started(&node, "disk/out");
    let script = "mount -t tmpfs -o mode=755,size=4k none disk && \
        { cat /dev/zero >disk/out 2>/dev/null; chmod 666 disk/out; exec \"$@\"; }";
    let mut private = Command::new("unshare");
    private.args(["--mount", "sh", "-c", script, "sh", BINARY]).current_dir(&node.folder);
    private.args(node.command("epilog").get_args()).envs(job.variables.clone());
    assert_only_report_is_lost(&node, run(&mut private), "No space left");
}

#[test]
fn an_epilogs_own_output_that_is_full_or_closed() {
    let node = gridengine::harness::cell();
    // The epilog must not wait for this deadline.
    watch_and_report(&node, "timeout_seconds = 3600");
    let (_reader, mut full_pipe) = std::io::pipe().unwrap();
    let size = fcntl(&full_pipe, FcntlArg::F_GETPIPE_SZ).unwrap();
    full_pipe.write_all(&vec![0; size as usize]).unwrap();
    let full_disk = File::options().write(true).open("/dev/full").unwrap();
    let closed_pipe = std::io::pipe().unwrap().1;
    for output in [std::process::Stdio::from(full_pipe), full_disk.into(), closed_pipe.into()] {
        let task = gridengine::harness::task(&node, "1.1", gridengine::harness::asking("1", S));
        task.prolog().says_nothing();
        let mut epilog = task.hook("epilog").stdout(output).spawn().unwrap();
        wait_until("the epilog has ended", || epilog.try_wait().unwrap().is_some());
        finish(epilog).says_nothing();
        node.assert_pristine();
    }
}
