//! A user sees their own jobs in full, and of other jobs only that a GPU is held, and in what state.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::mig_jobs::instance;
use crate::node::*;

const ALICE: u32 = 61000;
const BOB: u32 = 61001;
/// Many sites put every user in one group.
const EVERYONE: u32 = 61100;
const OPERATORS: u32 = 61101;
const BOBS_SECRETS: [&str; 5] = ["bob", "98765000", "chemistry", "night-queue", "secret"];

fn shared_node() -> Node {
    let node = Node::new();
    chmod(&node.folder, 0o755);
    node.configure("shared_gpus = true");
    node
}

fn alices(node: &Node, id: u32) -> SlurmJob<'_> {
    node.slurm_job(id, "0").with("SLURM_JOB_GID", EVERYONE.to_string())
}

fn bobs<'n>(node: &'n Node, id: u32, gpus: &str) -> SlurmJob<'n> {
    let job = node.slurm_job(id, gpus).with("SLURM_JOB_USER", "bob");
    let job =
        job.with("SLURM_JOB_UID", BOB.to_string()).with("SLURM_JOB_GID", EVERYONE.to_string());
    job.with("SLURM_JOB_ACCOUNT", "chemistry").with("SLURM_JOB_PARTITION", "night-queue")
}

/// Bob has a job that is over, one that is refused, one on MIG, and one beside Alice's job 1.
fn busy_node() -> Node {
    let node = shared_node();
    node.set(3, "mig", ["3g.20gb"]);
    bobs(&node, 987650001, "1").asking(S).prolog().exits(0);
    bobs(&node, 987650001, "1").epilog().exits(0);
    bobs(&node, 987650002, "2").asking("secret").prolog().exits(0);
    bobs(&node, 987650003, "3").with("CUDA_VISIBLE_DEVICES", instance(3, 0)).prolog().exits(0);
    bobs(&node, 987650004, "0").asking(S).prolog().exits(0);
    alices(&node, 1).asking(P).prolog().exits(0);
    node
}

fn run_as(node: &Node, (uid, gid): (u32, u32), words: &str) -> Ran {
    run(node.command_as_user(words).uid(uid).gid(gid))
}

fn task_prolog_of(job: &SlurmJob, node: &Node, uid: u32) -> Ran {
    let mut command = node.command_as_user("task-prolog");
    run(command.envs(job.variables.clone()).uid(uid).gid(EVERYONE))
}

/// The names and contents of all that Alice can find in gpumode's files.
fn all_that_alice_reads(node: &Node) -> String {
    let script = "find spool state users-history history.jsonl* users-history/61000 spool/users/61000 \
                  spool/users/GPU-* spool/users/61001 users-history/61001 -readable -print -type f -exec zcat -f {} ';'";
    let mut command = Command::new("sh");
    run(command.args(["-c", script]).current_dir(&node.folder).uid(ALICE).gid(EVERYONE)).stdout
}

#[track_caller]
fn assert_keeps_bobs_secrets(text: &str) {
    assert!(BOBS_SECRETS.iter().all(|secret| !text.contains(secret)), "{text}");
}

#[test]
#[ignore = "needs root"]
fn no_command_and_no_file_shows_a_user_anothers_job() {
    let node = busy_node();
    for words in [
        "status",
        "status --json",
        "check --json",
        "metrics",
        "history --json",
        "history --totals",
        "recover --all --dry-run",
    ] {
        let ran = run_as(&node, (ALICE, EVERYONE), words).exits(0);
        assert_keeps_bobs_secrets(&(ran.stdout + &ran.stderr));
    }
    for id in 987650001..=987650004 {
        run_as(&node, (ALICE, EVERYONE), &format!("usage --job {id}"))
            .exits(1)
            .says("no GPU on record");
    }
    let told =
        task_prolog_of(&alices(&node, 1), &node, ALICE).exits(0).says("another job shares it");
    assert_keeps_bobs_secrets(&told.stdout);
    let pretended = task_prolog_of(&bobs(&node, 987650002, "2"), &node, ALICE).exits(0);
    assert_keeps_bobs_secrets(&pretended.stdout);
    let files = all_that_alice_reads(&node);
    assert!(files.contains("alice"), "{files}");
    assert_keeps_bobs_secrets(&files);
}

#[test]
#[ignore = "needs root"]
fn a_user_sees_their_own_jobs_in_full_and_the_state_of_every_gpu() {
    let node = busy_node();
    let as_bob = |words| run_as(&node, (BOB, EVERYONE), words).exits(0);
    as_bob("status").says("987650004 (bob), another user's");
    let gpu = &as_bob("status --json").json()["gpus"][0];
    let hidden = &gpu["holders"][1];
    assert_eq!(
        json!([gpu["state"], hidden["job"], hidden["owner"], hidden["mode"]]),
        json!(["held", null, null, P])
    );
    as_bob("check").says("OK: 4 GPUs, 2 held");
    as_bob("metrics").says(r#"job_id="987650004",user="bob"} 1"#).says(r#"job_id="",user=""} 1"#);
    as_bob("history").says("987650001").says("secret").says("only your own jobs");
    for (id, is_running) in [(987650001, false), (987650003, true), (987650004, true)] {
        let report = run_as(&node, (BOB, EVERYONE), &format!("usage --json --job {id}")).json();
        assert_eq!(report["running"], is_running);
    }
    task_prolog_of(&bobs(&node, 987650002, "2"), &node, BOB).exits(1).says("secret");

    for id in 987650002..=987650004 {
        bobs(&node, id, "0").epilog().exits(0);
    }
    as_bob("status").says("another user's");
    let left = run(Command::new("find").arg(node.path("spool/users/61001")).args(["-type", "f"]));
    left.says_nothing();
}

#[test]
#[ignore = "needs root"]
fn a_user_owns_no_file_and_can_grow_none() {
    let node = busy_node();
    let mut find = Command::new("find");
    find.args(["spool", "state", "users-history", "history.jsonl"]).current_dir(&node.folder);
    run(find.args(["!", "-uid", "0", "-o", "-perm", "/022"])).says_nothing();
}

#[test]
#[ignore = "needs root"]
fn the_group_of_the_files_sees_every_job() {
    let node = shared_node();
    make_folder(&node.path("spool"));
    for folder in [node.path("spool"), node.folder.clone()] {
        chown(&folder, None, Some(OPERATORS)).unwrap();
        chmod(&folder, 0o2755);
    }
    bobs(&node, 987650001, "1").asking(S).prolog().exits(0);
    run_as(&node, (ALICE, OPERATORS), "status").says("987650001 (bob)");
    run_as(&node, (ALICE, OPERATORS), "history").says("987650001");
}

#[test]
#[ignore = "needs root"]
fn a_job_that_is_taken_over_learns_nothing_of_the_next() {
    let node = shared_node();
    node.configure("");
    alices(&node, 1).asking(S).prolog().exits(0);
    bobs(&node, 987650001, "0")
        .with("SLURM_JOB_COMMENT", "gpu_mode=shared gpu_secret=1")
        .prolog()
        .exits(0);
    let history = run_as(&node, (ALICE, EVERYONE), "history --json").says("takeover");
    assert_keeps_bobs_secrets(&history.stdout);
}

#[test]
#[ignore = "needs root"]
fn a_user_whom_the_scheduler_only_names_sees_their_job() {
    let node = shared_node();
    node.run("prolog --job 5 --user nobody --gpus 0").exits(0);
    let nobody = nix::unistd::User::from_name("nobody").unwrap().unwrap().uid.as_raw();
    run_as(&node, (nobody, EVERYONE), "status").says("5 (nobody)");
    node.epilog(5).exits(0);
    run_as(&node, (nobody, EVERYONE), "history").says("prolog").says("epilog");
}

/// Leaves the files as release 0.1.0 would have.
fn open_as_before(node: &Node) {
    let script = r#"rm -r spool/users users-history
        sed -i 's/"uid":[0-9]*,//; s/"user":"alice"/"user":"61000"/' history.jsonl
        gzip <history.jsonl >history.jsonl.1.gz
        chmod -R o+rX spool/*.json spool/notes spool/mig history.jsonl*"#;
    run(Command::new("sh").args(["-ec", script]).current_dir(&node.folder)).exits(0);
    assert!(all_that_alice_reads(node).contains("secret"));
}

#[test]
#[ignore = "needs root"]
fn an_upgrade_closes_the_old_files_and_running_jobs_go_on() {
    type Trigger = fn(&Node) -> Ran;
    let triggers: [(Trigger, bool); 3] = [
        (|node| node.run("close-files"), true),
        (|node| node.run("recover"), true),
        (|node| node.prolog(9, "1", S), false),
    ];
    for (trigger, hands_out_history) in triggers {
        let node = busy_node();
        open_as_before(&node);
        run_as(&node, (ALICE, EVERYONE), "status").says("1 (alice)");
        trigger(&node).exits(0);
        assert_keeps_bobs_secrets(&all_that_alice_reads(&node));
        run_as(&node, (ALICE, EVERYONE), "status").says("1 (alice)");
        run_as(&node, (BOB, EVERYONE), "usage --job 987650003").exits(0);
        task_prolog_of(&bobs(&node, 987650002, "2"), &node, BOB).exits(1).says("secret");
        let own = run_as(&node, (ALICE, EVERYONE), "history --job 1").exits(0);
        assert_eq!(own.stdout.contains("prolog"), hands_out_history);
    }
}

#[test]
fn a_history_that_logrotate_has_opened_is_closed_by_the_next_hook() {
    let node = Node::new();
    let files =
        ["history.jsonl", "history.jsonl.1", "history.jsonl-20260101.gz"].map(|it| node.path(it));
    files.iter().for_each(|file| write(file, ""));
    node.prolog(1, "0", S).exits(0);
    let mode = |path: &Path| fs::metadata(path).unwrap().mode() & 0o777;
    assert_eq!(files.map(|file| mode(&file)), [0o640; 3]);
    assert_eq!(mode(&node.record_path(0)), 0o640);
}
