//! The server hook, with the double of the `pbs` module.

use serde_json::{Value, json};

use super::*;
use crate::pbs_hook::{mom, run_hook};

fn server() -> Node {
    let node = mom("node1");
    node.configure(&format!("{POLICY}queue.workq.allow_mps = false"));
    node
}

fn qsub(node: &Node, queue: &str, resources: Value) -> Value {
    let job = json!({"queue": queue, "resources": resources});
    run_hook(
        node,
        "gpumode_submit",
        &json!({"event": "queuejob", "requestor": "alice", "job": job}),
    )
}

#[track_caller]
fn assert_verdict(result: &Value, why: Option<&str>) {
    match (result["rejected"].as_str(), why) {
        (Some(told), Some(why)) => assert!(told.contains(why), "{result}"),
        verdicts => assert_eq!(verdicts, (None, None)),
    }
}

#[test]
#[ignore = "needs Python"]
fn qsub_is_refused_for_a_bad_request_of_a_job_with_gpus() {
    let node = server();
    let mps = json!({"select": "1:ngpus=1:gpu_mps=yes"});
    for (queue, resources, why) in [
        ("", json!({"select": "2:ngpus=1:gpu_mode=shared:gpu_power=250"}), None),
        ("", json!({"select": "1:ngpus=1:gpu_mode=é"}), Some("may be shared or exclusive")),
        ("", json!({"select": "1:ngpus=1", "gpu_power": "9"}), Some("200 to 300 W")),
        ("debug@head", json!({"ngpus": "1", "gpu_mode": "shared"}), Some("may be exclusive")),
        ("", mps.clone(), Some("MPS is not allowed")),
        ("route", mps, None),
        ("", json!({"select": "ngpus=1:gpu_mode=é+".repeat(20_000)}), Some("longer than")),
        ("", json!({"select": "1:ngpus=0", "gpu_mode": "typo"}), None),
        ("", json!({"gpu_mode": "typo"}), None),
    ] {
        let result = qsub(&node, queue, resources);
        assert_verdict(&result, why);
        assert_eq!(result["log"], json!([]));
    }
}

#[test]
#[ignore = "needs Python"]
fn qalter_is_judged_as_the_job_would_become_and_as_its_owners() {
    let node = server();
    let resources = json!({"select": "1:ngpus=1", "ngpus": "1", "gpu_mode": "shared"});
    let old = json!({"euser": "bob", "queue": "workq", "resources": resources});
    for (changes, why) in [
        (json!({"gpu_mode": "prohibited"}), None),
        (json!({"walltime": "60"}), None),
        (json!({"select": "1:ncpus=1"}), None),
        (json!({"select": "2:ngpus=1"}), Some("may be prohibited")),
    ] {
        let job = json!({"queue": null, "resources": changes});
        let event = json!({"event": "modifyjob", "requestor": "root", "job": job, "job_o": old});
        assert_verdict(&run_hook(&node, "gpumode_submit", &event), why);
    }
}

#[test]
#[ignore = "needs Python"]
fn without_a_verdict_the_job_is_accepted_and_the_log_says_so() {
    for config in [r#"{"command": ["/no/such/gpumode"]}"#, r#"{"command": ["false"]}"#, "{"] {
        let node = server();
        write(&node.path("hook.json"), config);
        let result = qsub(&node, "", json!({"select": "1:ngpus=1:gpu_mode=typo"}));
        assert_verdict(&result, None);
        assert!(result["log"][0].as_str().unwrap().contains("accepted unchecked"));
        assert_eq!(qsub(&node, "", json!({"select": "1:ngpus=1"}))["log"], json!([]));
    }
}
