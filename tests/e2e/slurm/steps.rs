//! `gpumode step`, as the SPANK plugin runs it. The plugin itself is tested on the cluster.

use serde_json::json;

use crate::node::*;

fn start(node: &Node, step: u32, gpus: &str, mode: &str) -> Ran {
    node.run(&format!("step start --job 1 --step {step} --gpus {gpus} --mode {mode}"))
}

fn end(node: &Node, step: u32) {
    node.run(&format!("step end --job 1 --step {step}")).says_nothing();
}

#[test]
fn a_steps_numbers_are_slurms_and_reach_only_the_jobs_own_gpus() {
    let node = Node::with_minors(&[2, 3, 0, 1]);
    node.slurm_files("", "Name=gpu File=/dev/nvidia[3,1,0,2]");
    node.slurm_job(1, "0,1").prolog().says_nothing();
    node.slurm_job(2, "2").prolog().says_nothing();
    start(&node, 0, "1,2,3", S).says_nothing();
    assert_eq!(node.minors_in(S), [1]);
    start(&node, 1, "2", S).exits(0).says("has no effect");
    end(&node, 0);
    assert_eq!(node.modes(), [E; 4]);
    let actions: Vec<_> = node
        .history()
        .into_iter()
        .map(|entry| (entry["action"].clone(), entry["step"].clone()))
        .collect();
    assert_eq!(actions[3..], [(json!("step-start"), json!(0)), (json!("step-end"), json!(0))]);
}

#[test]
fn a_step_that_changes_nothing_leaves_the_driver_and_the_logs_alone() {
    let node = Node::new();
    node.slurm_job(1, "0").asking(S).prolog().says_nothing();
    node.syslog.lines();
    start(&node, 0, "0", S).says_nothing();
    node.run("step start --job 1 --step 1 --gpus 0").says_nothing();
    [0, 1, 1].into_iter().for_each(|step| end(&node, step));
    assert_eq!((node.calls(INIT), node.syslog.lines().len(), node.history().len()), (1, 0, 1));
}

#[test]
fn a_step_takes_nothing_from_a_job_that_shares_the_gpu() {
    let node = Node::new();
    node.configure("shared_gpus = true");
    [1, 2].into_iter().for_each(|id| node.slurm_job(id, "0").prolog().says_nothing());
    start(&node, 0, "0", P).says_nothing();
    assert_eq!(node.modes()[0], E);
    node.slurm_job(1, "0")
        .with("SLURM_STEP_ID", "0")
        .task_prolog()
        .says("not prohibited: another job shares it");
}

#[test]
fn a_step_that_fails_on_one_gpu_is_undone_and_one_that_never_ends_goes_with_its_job() {
    let node = Node::new();
    let job = node.slurm_job(1, "0,1");
    job.prolog().says_nothing();
    node.quirk(SET, Some(1), json!({"fail": "unknown"}));
    start(&node, 0, "0,1", S).exits(1).says("cannot set");
    assert_eq!(node.modes(), [E; 4]);
    node.mend();
    start(&node, 1, "0,1", "sharde").exits(3).says("gpu_mode may be");
    start(&node, 2, "0,1", P).says_nothing();
    assert_eq!(node.minors_in(P), [0, 1]);
    job.epilog().says_nothing();
    end(&node, 2);
    node.assert_pristine();
}

#[test]
fn after_an_end_that_failed_the_next_step_looks_for_itself() {
    let node = Node::new();
    node.slurm_job(1, "0").prolog().says_nothing();
    start(&node, 0, "0", S).says_nothing();
    node.quirk(SET, None, "ignore");
    node.run("step end --job 1 --step 0").exits(1).says("reads back as shared");
    node.mend();
    start(&node, 1, "0", E).says_nothing();
    assert_eq!(node.modes()[0], E);
}

#[test]
fn a_mode_that_the_card_cannot_take_gives_a_notice() {
    let node = Node::new();
    node.slurm_job(1, "0").prolog().says_nothing();
    node.remove_function(SET);
    start(&node, 0, "0", S).exits(0).says("cannot take a compute mode");
    node.run("check").exits(0);
}

#[test]
fn a_step_does_not_rely_on_a_sharing_job_whose_prolog_was_killed() {
    let node = Node::new();
    node.configure("shared_gpus = true");
    node.slurm_job(1, "0").asking(P).prolog().says_nothing();
    node.quirk(SET, None, "crash");
    node.prolog(2, "0", S).exits(1);
    node.mend();
    start(&node, 0, "0", E).says_nothing();
    assert_ne!(node.modes()[0], P);
}

#[test]
fn a_mistake_in_the_configuration_refuses_a_steps_mode_only_if_no_good_policy_is_known() {
    let node = Node::new();
    node.configure("shared_gpsu = true");
    node.slurm_job(1, "0").prolog().exits(0);
    start(&node, 0, "0", S).exits(3).says("shared_gpsu");
    node.run("step start --job 1 --step 1 --gpus 0").says_nothing();

    node.configure("");
    node.slurm_job(1, "0").prolog().says_nothing();
    node.configure("shared_gpsu = true");
    start(&node, 2, "0", S).says_nothing();
    assert_eq!(node.minors_in(S), [0]);
}

#[test]
fn a_task_with_gpus_is_told_when_no_prolog_has_run_for_its_run() {
    let node = Node::new();
    let run = |start: &str| {
        node.slurm_job(1, "0").with("SLURM_JOB_START_TIME", start).with("SLURM_RESTART_COUNT", "1")
    };
    run("100").task_prolog().exits(0).says("no prolog has recorded them");
    run("100").with("SLURM_LOCALID", "1").task_prolog().says_nothing();
    // This step has no GPU. It has only inherited the batch script's variable.
    run("100").with("SLURM_STEP_ID", "0").task_prolog().says_nothing();

    run("100").asking("typo").prolog().exits(0);
    run("100").task_prolog().exits(1);
    run("200").task_prolog().exits(0).says("no prolog has recorded them");
}

#[test]
fn a_step_gets_its_mode_after_a_neighbours_prolog_was_killed() {
    let node = Node::new();
    node.configure("shared_gpus = true\npolicy.default_mode = 'exclusive'");
    node.slurm_job(1, "0").prolog().says_nothing();
    node.quirk(SET, None, "crash");
    node.slurm_job(2, "0").prolog().exits(1);
    node.mend();
    assert_eq!(node.modes()[0], E);
    node.run("step start --job 1 --step 0 --gpus 0 --mode shared").exits(0);
    assert_eq!(node.modes()[0], S);
}
