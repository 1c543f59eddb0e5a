//! `observe = true`: hooks change nothing and never fail.

use serde_json::json;

use crate::gridengine::jsv_harness::{cell, verify};
use crate::harness::submission::run_with_input;
use crate::mps;
use crate::node::*;

const ON: &str = "observe = true";
const OFF: &str = "observe = false";
const STRICT: &str = "
idle_mode = 'prohibited'
on_doubt = 'fail'
health.gate = 'fail'
usage.accounting = true
policy = { default_mode = 'shared', allowed_modes = ['exclusive'], max_power = 300 }
";

fn node(switch: &str) -> Node {
    mps::node(&format!("{switch}{STRICT}"))
}

#[test]
fn hooks_change_nothing_and_log_what_they_would_have_done() {
    let node = node(ON);
    let job = node.slurm_job(1, "0");
    job.prolog().exits(0);
    let would =
        format!("would have changed {} from exclusive+700W to shared+300W+accounting", uuid(0));
    let line = &node.syslog.lines()[0];
    assert!(line.contains("observe=true outcome=done") && line.contains(&would), "{line}");
    job.task_prolog().says_nothing();
    node.run("step start --job 1 --step 0 --gpus 0 --mode exclusive").exits(0).says("no effect");
    assert!(node.syslog.lines()[0].contains("would have given the step exclusive mode"));
    node.run("step end --job 1 --step 0").says_nothing();
    assert_eq!(node.run("status --json").json()["gpus"][0]["state"], "held");

    // The site's old scripts may still be at work.
    node.set(0, "mode", S);
    node.set(0, "energy_millijoules", 5000);
    job.epilog().says_nothing();
    let entry = node.history().pop().unwrap();
    assert_eq!(
        (&entry["action"], &entry["usage"]["energy_joules"]),
        (&json!("epilog"), &json!(5.0))
    );
    node.run("recover").exits(0);
    node.run("check").exits(0);
    node.run("doctor").says("observe is true");
    assert_eq!(node.calls("nvmlDeviceSet"), 0);
    node.set(0, "mode", E);
    node.assert_pristine();
}

#[test]
fn no_mps_daemon_starts() {
    let node = node(ON);
    let job = mps::job(&node, 1, "0");
    job.prolog().exits(0).says("+mps");
    let told = job.task_prolog().exits(0).says("only observes").stdout;
    assert!(!told.contains("export") && !node.path("mps").exists(), "{told}");
}

#[test]
fn a_job_that_would_be_refused_runs_even_once_observe_is_off() {
    let node = node(ON);
    let job = node.slurm_job(1, "0").asking(S);
    job.prolog().exits(0).says("would have refused the request: GPU mode shared is not allowed");
    node.reconfigure(ON, OFF);
    job.task_prolog().exits(0).says("the GPU request has no effect");
    node.run("step start --job 1 --step 0 --gpus 0 --mode shared").exits(0);
    job.epilog().says_nothing();
    assert_eq!(node.calls("nvmlDeviceSet"), 0);
    node.assert_pristine();
    job.prolog().exits(0);
    job.task_prolog().exits(1);
    node.reconfigure(OFF, ON);
    job.task_prolog().exits(0);
}

#[test]
fn a_sick_card_is_recorded_and_no_trouble_fails_a_hook() {
    let node = node(ON);
    node.set(0, "health", json!({"remap_failure": true}));
    node.prolog(1, "0", "").exits(0).says("would have been a fault").says("failed to remap");
    node.epilog(1).exits(0);
    let entry = node.history().pop().unwrap();
    assert!(entry["message"].as_str().unwrap().contains("failed to remap"));
    assert!(entry["outcome"] == "done" && entry["usage"]["seconds"].is_number());

    node.slurm_job(2, "9").asking(E).prolog().exits(0).says("would have been a fault");
    node.reconfigure("idle_mode", "timeout_seconds = 1\nidle_mode");
    for effect in [json!("crash"), json!("hang"), json!({"fail": "unknown"})] {
        node.quirk(INIT, None, effect);
        let job = node.slurm_job(3, "1").asking(E);
        job.prolog().exits(0).says("would have been a fault");
        job.task_prolog().exits(0);
        job.epilog().exits(0);
        node.mend();
    }
    assert_eq!(node.calls("nvmlDeviceSet"), 0);
}

#[test]
fn turning_it_on_counts_even_in_a_file_with_a_mistake() {
    let node = Node::new();
    node.configure("policy.max_power = 300");
    node.prolog(1, "0", "").says_nothing();
    node.configure("observe = true\npolicy.max_powr = 300");
    node.prolog(2, "1", S).exits(0).says("would have changed");
    assert_eq!((node.watts()[1], node.minors_in(S)), (700, vec![]));
}

#[test]
fn a_job_from_before_is_put_back_by_its_epilog_or_by_the_next_job() {
    for next in ["epilog --job 1", "prolog --job 2 --gpus 0"] {
        let node = node(OFF);
        node.reconfigure("idle_mode = 'prohibited'", "");
        node.prolog(1, "0", "").says_nothing();
        node.reconfigure(OFF, ON);
        // PBS repeats the prolog of a job that resumes.
        node.prolog(1, "0", "").exits(0);
        assert_eq!(
            (node.minors_in(S), node.watts()[0], node.accounting()[0]),
            (vec![0], 300, true)
        );
        node.run(next).exits(0);
        assert_eq!(
            (node.minors_in(S), node.watts()[0], node.accounting()[0]),
            (vec![], 700, false)
        );
        node.epilog(2).exits(0);
        node.assert_pristine();
    }
}

#[test]
fn an_observed_job_changes_nothing_for_the_job_that_it_joins() {
    let node = Node::new();
    node.configure("observe = false\nshared_gpus = true\npolicy.default_power = 300");
    node.prolog(1, "0", P).says_nothing();
    node.reconfigure(OFF, ON);
    node.prolog(2, "0", S).exits(0);
    assert_eq!((node.minors_in(P), node.watts()[0]), (vec![0], 300));
    node.epilog(1).says_nothing();
    assert_eq!((node.modes()[0].as_str(), node.watts()[0]), (E, 700));
    node.epilog(2).says_nothing();
    node.assert_pristine();
}

#[test]
fn an_operators_pin_still_holds() {
    let node = node(ON);
    node.prolog(1, "0", "").exits(0);
    node.run("set --gpus 0 --power 250 --now").exits(0);
    node.epilog(1).exits(0).says("an operator capped");
    assert_eq!((node.watts()[0], node.calls(SET)), (250, 0));
    node.run("set --gpus 0 --clear").exits(0);
    node.assert_pristine();
}

#[test]
fn no_check_at_submission_refuses_or_moves_a_job() {
    let (node, would) = (node(ON), "would have refused the request: GPU mode shared");
    node.run("validate gpu_mode=shared").exits(0).says(would);
    assert!(node.syslog.lines()[0].contains(would));
    run_with_input(&node, "validate --slurm-job", "comment=gpu_mode=shared\0").exits(0).says(would);
    run_with_input(&node, "submit-filter -- -l nodes=1:gpus=1:shared", "date\n")
        .exits(0)
        .says(would);

    let limits = "[gridengine.slot_limits]\n'@amd' = { gpu = 1 }\n'@xeon' = { gpu = 2 }";
    let node = cell(&format!("{ON}{STRICT}{limits}"));
    for (resources, words) in [("gpu=1,gpu_mode=shared", would), ("gpu=2", "would have narrowed")] {
        let answer = verify(&node, "client", &format!("PARAM l_hard {resources}"));
        assert!(answer[0].contains(words) && answer[1..] == ["RESULT STATE ACCEPT"], "{answer:?}");
    }
}

#[test]
fn a_job_that_would_be_refused_is_not_said_to_get_its_settings() {
    let node = Node::new();
    node.configure("observe = true\nusage.accounting = true\npolicy.power_watts = [200, 700]");
    node.set(1, "power", json!({"most": 400}));
    // The policy refuses the first, and one of the two cards refuses the second.
    for (job, watts) in [(1, 900), (2, 500)] {
        let words = format!("prolog --job {job} --gpus 0,1 --request gpu_power={watts}");
        let ran = node.run(&words).exits(0).says("would have refused");
        assert!(!ran.stderr.contains("would have changed"), "{}", ran.stderr);
        node.epilog(job).exits(0);
    }
}
