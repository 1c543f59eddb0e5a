//! The server hook, with the double of the `pbs` module.

use serde_json::{Value, json};

use super::harness::{captured, mom, run_hook};
use crate::harness::submission::*;
use crate::node::*;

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

#[test]
#[ignore = "needs Python"]
fn qalter_is_not_judged_by_a_select_that_pbs_will_make_anew() {
    let node = server();
    // As the server holds jobs that gave no select.
    let capped = json!({"select": "1:gpu_power=250:ngpus=1", "ngpus": "1", "gpu_power": "250"});
    let typo = json!({"select": "1:gpu_mode=typo:ncpus=1", "gpu_mode": "typo"});
    for (resources, changes, why) in [
        (&capped, json!({"gpu_power": "9"}), Some("200 to 300 W")),
        (&capped, json!({"gpu_power": "300"}), None),
        (&capped, json!({"gpu_power": "", "gpu_mode": "typo"}), Some("not a GPU mode")),
        (&capped, json!({"ngpus": "0", "gpu_mode": "typo"}), None),
        (&typo, json!({"ngpus": "1"}), Some("not a GPU mode")),
        (&typo, json!({"ngpus": "1", "gpu_mode": ""}), None),
        (&typo, json!({"select": "1:ngpus=1"}), None),
    ] {
        let old = json!({"euser": "alice", "queue": "workq", "resources": resources});
        let job = json!({"queue": null, "resources": changes});
        let event = json!({"event": "modifyjob", "requestor": "alice", "job": job, "job_o": old});
        let result = run_hook(&node, "gpumode_submit", &event);
        assert_verdict(&result, why);
        assert_eq!(result["log"], json!([]));
    }
}

#[test]
#[ignore = "needs Python"]
fn a_job_is_refused_rather_than_run_without_text_that_pbs_cannot_decode() {
    let node = server();
    for (not_utf8, by_api, why) in [
        (&["Variable_List"][..], false, Some("variables is not UTF-8")),
        (&["Submit_arguments"], false, Some("arguments is not UTF-8")),
        (&[], false, None),
        (&[], true, None),
    ] {
        let job = json!({"queue": "", "resources": {}, "executable": "echo", "by_api": by_api});
        let event =
            json!({"event": "queuejob", "requestor": "alice", "job": job, "not_utf8": not_utf8});
        assert_verdict(&run_hook(&node, "gpumode_submit", &event), why);
    }
}

#[test]
#[ignore = "needs Python"]
fn the_server_and_the_mom_agree_on_a_jobs_account_or_project() {
    let node = mom("node1");
    node.configure("policy.account.strict.allowed_modes = []\npolicy.account.free = {}");
    let (resources, strict) = (json!({"select": "1:ngpus=1:gpu_mode=shared"}), Some("strict]"));
    for (account, project, why) in [
        (Some("strict"), None, strict),
        (None, Some("strict"), strict),
        (Some("free"), Some("strict"), None),
        (None, None, None),
    ] {
        let new = json!({"queue": "", "resources": resources, "Account_Name": account, "project": project});
        let event = json!({"event": "queuejob", "requestor": "alice", "job": new});
        assert_verdict(&run_hook(&node, "gpumode_submit", &event), why);

        let old = json!({"euser": "alice", "queue": "workq", "resources": resources});
        let changes =
            json!({"queue": null, "resources": {}, "Account_Name": account, "project": project});
        let event =
            json!({"event": "modifyjob", "requestor": "alice", "job": changes, "job_o": old});
        assert_verdict(&run_hook(&node, "gpumode_submit", &event), why);

        let mut event = captured("cgroups-two-nodes", "node1");
        (event["job"]["Account_Name"], event["job"]["project"]) = (json!(account), json!(project));
        assert_verdict(&run_hook(&node, "gpumode_early", &event), why);
    }
}
