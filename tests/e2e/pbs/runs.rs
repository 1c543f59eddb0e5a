//! PBS jobs that are suspended or run again, through the mom hook.

use serde_json::{Value, json};

use super::harness::{assert_accepted, begin, captured, end, mom, run_hook};
use crate::node::*;

/// The begin event of a job on the GPUs with minor numbers 1 and 2.
fn job(id: &str, mode: &str) -> Value {
    let mut event = captured("cgroups-two-gpus", "node1");
    event["job"]["id"] = json!(id);
    event["job"]["schedselect"] = json!(format!("1:ngpus=2:gpu_mode={mode}"));
    event
}

fn fire(node: &Node, hook: &str, kind: &str, job: &Value) -> Value {
    let mut event = job.clone();
    event["event"] = json!(kind);
    run_hook(node, hook, &event)
}

#[test]
#[ignore = "needs Python"]
fn a_preempted_job_resumes_in_its_own_mode() {
    let node = mom("node1");
    let (first, urgent) = (job("1.node1", P), job("2.node1", S));
    assert_accepted(&begin(&node, &first));
    assert_accepted(&fire(&node, "gpumode", "execjob_postsuspend", &first));
    let begun = begin(&node, &urgent);
    assert_eq!((&begun["log"], node.minors_in(S)), (&json!([]), vec![1, 2]));
    assert_accepted(&fire(&node, "gpumode_early", "execjob_end", &urgent));
    assert_eq!(node.minors_in(P), [1, 2]);

    node.set(0, "mode", S);
    assert_accepted(&fire(&node, "gpumode", "execjob_preresume", &first));
    assert_eq!(node.minors_in(P), [1, 2]);
    assert_accepted(&end(&node, "execjob_end", &first));
    node.assert_pristine();
}

#[test]
#[ignore = "needs Python"]
fn a_job_that_resumes_displaces_nobody_and_stays_suspended_on_a_lost_gpu() {
    let node = mom("node1");
    let (first, urgent) = (job("1.node1", P), job("2.node1", S));
    assert_accepted(&begin(&node, &first));
    assert_accepted(&fire(&node, "gpumode", "execjob_postsuspend", &first));
    assert_accepted(&begin(&node, &urgent));
    let resumed = fire(&node, "gpumode", "execjob_preresume", &first);
    assert!(resumed["log"].to_string().contains("another job shares it"), "{resumed}");
    assert_eq!(node.minors_in(S), [1, 2]);

    node.configure("policy.allowed_modes = ['shared']");
    let resumed = fire(&node, "gpumode", "execjob_preresume", &first);
    assert_eq!((&resumed["rejected"], &resumed["deleted"]), (&json!(null), &json!(false)));

    node.configure("");
    node.set(0, "state", "lost");
    let resumed = fire(&node, "gpumode", "execjob_preresume", &first);
    assert!(resumed["rejected"].is_string() && resumed["offline"]["node1"].is_string());
}

#[test]
#[ignore = "needs Python"]
fn the_hook_works_on_a_pbs_without_the_suspension_events() {
    let node = mom("node1");
    let mut event = job("1.node1", S);
    event["old_release"] = json!(true);
    assert_accepted(&begin(&node, &event));
    assert_eq!(node.minors_in(S), [1, 2]);
    assert_accepted(&end(&node, "execjob_end", &event));
    node.assert_pristine();
}

#[test]
#[ignore = "needs Python"]
fn the_late_end_of_an_earlier_run_restores_nothing() {
    let node = mom("node1");
    let [first, second] = [1, 2].map(|version| {
        let mut run = job("1.node1", S);
        run["job"]["run_version"] = json!(version);
        assert_accepted(&begin(&node, &run));
        run
    });
    assert_accepted(&end(&node, "execjob_end", &first));
    assert_eq!(node.minors_in(S), [1, 2]);
    assert_accepted(&end(&node, "execjob_end", &second));
    node.assert_pristine();
}
