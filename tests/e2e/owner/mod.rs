//! What an epilog finds reaches the job's owner.

use std::fs;
use std::os::unix::fs::{chown, symlink};
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::node::*;
use crate::{gridengine, pbs, torque};

const EXPLAINED: &str = "has had Xid 31 (a kernel used an address that it may not)";

/// Returns the lines of configuration that the node now has.
fn watch(node: &Node) -> String {
    chmod(&node.folder, 0o755);
    write(&node.path("kmsg"), "");
    let scontrol = node.script("scontrol", r#"touch "$0.asked"; cat "$0.answer""#);
    let (log, scontrol) = (node.path("kmsg"), scontrol.display());
    let lines =
        format!("health.kernel_log = '{}'\nfeatures.scontrol = '{scontrol}'", log.display());
    node.configure(&lines);
    lines
}

fn xid_on_every_card(node: &Node, number: u32) {
    let record = |bus| format!("4,{bus},1,-;NVRM: Xid (PCI:0000:{bus:02x}:00): {number}, pid=7\n");
    write(&node.path("kmsg"), (0x1a..0x1e).map(record).collect::<String>());
}

fn users_file(node: &Node, name: &str) -> PathBuf {
    write(&node.path(name), "result\n");
    chown(node.path(name), Some(user_id()), None).unwrap();
    node.path(name)
}

/// Job 7, after its prolog.
fn started<'n>(node: &'n Node, stdout: &str) -> SlurmJob<'n> {
    let job = node.slurm_job(7, "0").of_real_user();
    let job = job.with("SLURM_JOB_WORK_DIR", &node.folder).with("SLURM_JOB_STDOUT", stdout);
    job.prolog().exits(0);
    job
}

#[track_caller]
fn assert_appended(file: PathBuf, text: &str) {
    let content = fs::read_to_string(file).unwrap();
    assert!(content.starts_with("result\ngpumode: ") && content.contains(text), "{content}");
}

#[test]
fn slurms_patterns_name_the_file_without_the_controller() {
    for (stderr, name) in
        [("", "slurm-7.out"), ("%u %4j.%N.%t%%.%q", "alice 0007.n1.0%.%q"), ("a\\%j", "a%j")]
    {
        let node = Node::new();
        watch(&node);
        let file = users_file(&node, name);
        let job = started(&node, "slurm-%j.out").with("SLURM_JOB_STDERR", stderr);
        xid_on_every_card(&node, 31);
        job.epilog().exits(0);
        assert_appended(file, EXPLAINED);
        assert!(!node.path("scontrol.asked").exists());
    }
}

#[test]
fn the_controller_is_asked_only_when_there_is_news() {
    let node = Node::new();
    watch(&node);
    let file = users_file(&node, "7_2.out");
    let answer = "JobId=8 A=7\n   StdErr=7_1.out\n\nJobId=7 A=7\n   StdErr=7_2.out\n";
    write(&node.path("scontrol.answer"), answer);
    started(&node, "%A_%a.out").epilog().says_nothing();
    assert!(!node.path("scontrol.asked").exists());

    let job = started(&node, "%A_%a.out");
    node.set(0, "state", "lost");
    job.epilog().exits(1);
    assert_appended(file, "was lost during this job");
}

#[test]
fn a_finding_that_is_a_fault_is_appended_too() {
    let node = Node::new();
    node.configure(&(watch(&node) + "\nhealth.gate = 'fail'"));
    let (file, job) = (users_file(&node, "out"), started(&node, "out"));
    xid_on_every_card(&node, 48);
    job.epilog().exits(1);
    assert_appended(file, "Xid 48");
}

#[test]
fn a_file_that_cannot_be_had_is_only_a_remark() {
    for (name, cause) in [
        ("missing", "No such file"),
        ("fifo", "not a regular file"),
        ("link", "Permission denied"),
        ("", "no answer from"),
    ] {
        let node = Node::new();
        watch(&node);
        node.script("scontrol", "exec sleep 600");
        run(Command::new("mkfifo").arg(node.path("fifo"))).exits(0);
        write(&node.path("closed"), "");
        chmod(&node.path("closed"), 0o444);
        symlink("closed", node.path("link")).unwrap();
        let job = started(&node, name);
        xid_on_every_card(&node, 31);
        job.epilog().exits(0).says("nothing was added to the job's output").says(cause);
        assert!(!node.path("missing").exists());
        assert_eq!(fs::read(node.path("closed")).unwrap(), b"");
        node.run("history --job 7").says("Xid 31");
    }
}

#[test]
fn grid_engines_epilog_prints_to_the_jobs_standard_error() {
    let node = gridengine::harness::cell();
    watch(&node);
    let task = gridengine::harness::task(&node, "1.1", gridengine::harness::asking("1", S));
    task.prolog().exits(0);
    xid_on_every_card(&node, 31);
    assert!(task.epilog().exits(0).stderr.contains(EXPLAINED));
}

#[test]
fn torques_epilogue_prints_to_the_jobs_standard_error() {
    let (node, events) = (Node::new(), torque::harness::events("shared"));
    let config = watch(&node);
    torque::harness::replay(&node, &events[0], &config).exits(0);
    xid_on_every_card(&node, 31);
    assert!(torque::harness::replay(&node, &events[1], &config).stderr.contains(EXPLAINED));
}

#[test]
#[ignore = "needs Python"]
fn the_pbs_hook_appends_at_the_epilogue_event() {
    use pbs::harness::*;
    let (node, mut event) = (mom("node1"), captured("cgroups-two-gpus", "node1"));
    watch(&node);
    let file = users_file(&node, "1.ER");
    let user = nix::unistd::User::from_uid(nix::unistd::getuid()).unwrap().unwrap();
    (event["job"]["euser"], event["stderr_file"]) = (json!(user.name), json!(file));
    assert_accepted(&begin(&node, &event));
    xid_on_every_card(&node, 31);
    assert_accepted(&end(&node, "execjob_epilogue", &event));
    assert_accepted(&end(&node, "execjob_end", &event));
    assert_appended(file, EXPLAINED);
    node.assert_pristine();
}
