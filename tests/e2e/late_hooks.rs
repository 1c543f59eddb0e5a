//! Hooks that come late, out of order or not at all, under Slurm.

use crate::node::*;

fn run_of<'n>(node: &'n Node, id: u32, started: u32, mode: &str) -> SlurmJob<'n> {
    node.slurm_job(id, "0").with("SLURM_JOB_START_TIME", started.to_string()).asking(mode)
}

/// A node with an empty SlurmdSpoolDir, whose controller lists these jobs as `ID STATE NODES`.
pub fn node_with_controller(gres: &str, jobs: &str) -> Node {
    let node = Node::new();
    make_folder(&node.path("slurmd-n1"));
    let spool = node.path("slurmd-%n");
    let slurm_conf = format!("SlurmdSpoolDir={}\nNodeName=n1 Gres={gres}", spool.display());
    node.slurm_files(&slurm_conf, "Name=gpu File=/dev/nvidia[0-3]");
    write(&node.path("jobs"), jobs);
    let folder = node.folder.display();
    let squeue = node.script("squeue", &format!("echo >>{folder}/asked; /bin/cat {folder}/jobs"));
    node.configure(&format!("slurm.squeue = '{}'", squeue.display()));
    node
}

#[test]
fn an_older_job_never_takes_over_from_a_newer() {
    let node = Node::new();
    let (older, newer) =
        (run_of(&node, 1, 100, P).with("SLURM_JOB_GPUS", "0,1"), run_of(&node, 2, 200, S));
    newer.prolog().says_nothing();
    older.prolog().exits(0).says("given to another job");
    older.task_prolog().exits(1);
    older.epilog().says_nothing();
    assert_eq!(node.modes(), [S, E, E, E]);
    newer.task_prolog().says_nothing();
    newer.epilog().says_nothing();
    node.assert_pristine();
}

#[test]
fn the_hooks_of_a_requeued_jobs_first_run_leave_its_second_alone() {
    for (variable, first, second) in [
        ("SLURM_JOB_START_TIME", "999", "1000"),
        ("SLURM_JOB_SLUID", "s8G5M22WGXB9Z0", "s8G5M22WGXBA00"),
    ] {
        let node = Node::new();
        let run = |value, mode| node.slurm_job(1, "0").with(variable, value).asking(mode);
        run(first, P).prolog().says_nothing();
        run(second, S).prolog().says_nothing();
        run(first, P).epilog().says_nothing();
        run(first, P).prolog().exits(0).says("given to another job");
        assert_eq!(node.modes()[0], S, "{variable}");
        run(second, S).task_prolog().says_nothing();

        run(second, "typo").prolog().exits(0);
        run(first, P).epilog().says_nothing();
        run(second, "typo").task_prolog().exits(1).says("typo");
        run(second, S).epilog().says_nothing();
        node.assert_pristine();
    }
}

#[test]
fn an_epilog_that_does_not_know_its_run_restores() {
    let node = Node::new();
    run_of(&node, 1, 100, S).prolog().says_nothing();
    node.slurm_job(1, "0").epilog().says_nothing();
    node.assert_pristine();
}

#[test]
fn a_job_whose_prolog_was_skipped_is_told() {
    let node = Node::new();
    let job = node.slurm_job(1, "0").asking(S);
    job.prolog().says_nothing();
    job.epilog().says_nothing();
    job.task_prolog().says_nothing();
    job.with("SLURM_RESTART_COUNT", "1").task_prolog().exits(0).says("no prolog has recorded them");
    node.slurm_job(2, "").task_prolog().says_nothing();
}

#[test]
fn a_refusal_does_not_stop_a_later_job_with_the_same_id() {
    let node = Node::new();
    node.slurm_job(1, "0").asking("typo").prolog().exits(0);
    let without_gpus = node.slurm_job(1, "");
    without_gpus.prolog().says_nothing();
    without_gpus.task_prolog().says_nothing();
    node.assert_pristine();
}

#[test]
fn a_spool_that_takes_no_note_still_stops_a_refused_job_and_tells_any_other() {
    let node = Node::new();
    node.configure("on_fault = 'continue'");
    // Unlike permissions, a folder in a draft's place stops root too.
    for draft in
        ["", "notes", "notes/slurm.1.draft", "notes/slurm.2.draft", &format!("{}.draft", uuid(0))]
    {
        make_folder(&node.path("spool").join(draft));
    }
    let (refused, unserved) =
        (node.slurm_job(1, "0").asking("typo"), node.slurm_job(2, "0").asking(S));
    refused.prolog().exits(0);
    refused.task_prolog().exits(1).says("request refused");
    refused.epilog().exits(0);
    unserved.prolog().exits(0);
    unserved.task_prolog().exits(0).says("may not be as it asked");
    node.assert_pristine();
}

#[test]
#[ignore = "needs root, without which the controller is not asked"]
fn without_start_times_the_controller_says_whose_prolog_is_late() {
    let node = node_with_controller("gpu:4", "1 PENDING \n2 RUNNING n[1-2]\n");
    node.slurm_job(2, "0").asking(S).prolog().says_nothing();
    assert!(!node.path("asked").exists());
    node.slurm_job(1, "0").asking(P).prolog().exits(0).says("given to another job");
    node.slurm_job(1, "0").epilog().says_nothing();
    assert_eq!(node.modes()[0], S);
}

#[test]
#[ignore = "needs root, without which the controller is not asked"]
fn on_a_shard_node_the_next_hook_releases_a_job_that_missed_its_epilog() {
    let node = node_with_controller("gpu:4,shard:8", "1 RUNNING n1\n");
    let (dead, next) = (node.slurm_job(1, "0").asking(S), node.slurm_job(2, "0").asking(P));
    let socket = node.path("slurmd-n1/n1_1.4294967291");
    write(&socket, "");
    dead.prolog().says_nothing();
    next.prolog().exits(0).says("another job shares it");
    assert!(!node.path("asked").exists(), "a job with a step on the node is not asked about");

    // Between two steps, the job stays.
    std::fs::remove_file(socket).unwrap();
    next.epilog().says_nothing();
    assert_eq!(node.modes()[0], S);

    write(&node.path("jobs"), "1 COMPLETED n1\n");
    next.prolog().exits(0).says("an earlier job still held");
    assert_eq!(node.modes()[0], P);
    write(&node.path("jobs"), "1 RUNNING n1\n2 RUNNING n1\n");
    dead.prolog().exits(0);
    write(&node.path("jobs"), "1 NODE_FAIL n1\n");
    next.epilog().says_nothing();
    node.assert_pristine();
}

#[test]
#[ignore = "needs root, without which the controller is not asked"]
fn recover_releases_a_job_that_was_requeued_and_is_pending_or_elsewhere() {
    for (listing, mode) in [
        ("1 PENDING ", E),
        ("1 REQUEUE_HOLD ", E),
        ("1 RUNNING n[2-11]", E),
        ("1 RUNNING m1,n[1-2]", S),
        ("1 COMPLETING n1", S),
        ("no answer", S),
    ] {
        let node = node_with_controller("gpu:4", listing);
        node.slurm_job(1, "0").asking(S).prolog().says_nothing();
        node.run("recover").exits(0);
        assert_eq!(node.modes()[0], mode, "{listing}");
    }
}

#[test]
#[ignore = "needs root"]
fn an_epilog_that_slurm_starts_as_the_user_drains_nothing_and_loses_nothing() {
    let node = Node::new();
    let job = node.slurm_job(1, "0").asking(S);
    job.prolog().exits(0);
    let mut epilog = node.command_as_user("");
    epilog.envs(job.variables.clone()).env("SLURM_SCRIPT_CONTEXT", "epilog_slurmd");
    run(&mut epilog).exits(0).says("as the job's owner and not as root");
    assert_eq!(node.minors_in(S), [0]);

    let next = node.slurm_job(2, "0");
    next.prolog().exits(0);
    assert_eq!(node.modes(), [E; 4]);
    next.epilog().exits(0);
    node.run("check").exits(0);
}
