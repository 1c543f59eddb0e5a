//! The mom hook, with a double of the `pbs` module, the real binary, and events captured from
//! OpenPBS 23.06. `PYTHON` chooses the interpreter.

use std::fs;

use serde_json::{Value, json};

use super::harness::*;
use crate::mps;
use crate::node::*;

#[track_caller]
#[test]
#[ignore = "needs Python"]
fn captured_jobs_get_their_mode_on_every_host_and_give_it_back() {
    for (scenario, host, minors, mode) in [
        ("cgroups-two-gpus", "node1", &[1, 2][..], E),
        ("cgroups-two-nodes", "node1", &[2], S),
        ("cgroups-two-nodes", "node2", &[1, 2], E),
        ("cgroups-array", "node1", &[1], P),
        ("cgroups-no-gpu", "node1", &[], P),
        ("module-api", "node2", &[0, 1, 2, 3], P),
        ("vnode-per-gpu", "node1", &[2, 3], P),
    ] {
        let node = mom(host);
        let baseline = if mode == E { S } else { E };
        (0..4).for_each(|index| node.set(index, "mode", baseline));
        node.configure("policy.queue.workq.default_mode = 'prohibited'");
        let mut event = captured(scenario, host);
        event["gpu_ids"] = json!({"node1[0]": "gpu0", "node1[1]": "gpu1"});

        let begun = begin(&node, &event);
        assert_accepted(&begun);
        assert_eq!(node.minors_in(mode), minors, "{scenario} {host}");
        assert_eq!(begun["server_calls"], if scenario == "vnode-per-gpu" { 2 } else { 0 });
        assert_accepted(&end(&node, "execjob_end", &event));
        assert_eq!(node.modes(), [baseline; 4], "{scenario} {host}");
    }
}

#[test]
#[ignore = "needs Python"]
fn the_history_has_an_array_tasks_node_account_and_queue() {
    let (node, mut event) = (mom("node1"), captured("cgroups-array", "node1"));
    event["job"]["Account_Name"] = json!("physics");
    assert_accepted(&begin(&node, &event));
    assert_accepted(&end(&node, "execjob_end", &event));
    let (array, _) = event["job"]["id"].as_str().unwrap().split_once('[').unwrap();
    let total = |field| node.run(&format!("history --job {array} --totals --by {field} --json"));
    let [host, account, queue] = ["node", "account", "queue"].map(|by| total(by).json()[by].take());
    assert_eq!(json!([host.is_string(), account, queue]), json!([true, "physics", "workq"]));
}

#[test]
#[ignore = "needs Python"]
fn without_the_cgroups_hook_a_users_variables_name_no_gpu() {
    for (scenario, host, has_asked) in [
        ("single-node-no-cgroups", "node1", true),
        ("two-nodes-no-cgroups", "node2", true),
        ("request-without-select", "node1", true),
        ("queue-defaults", "node1", true),
        ("odd-values", "node2", true),
        ("qalter", "node1", true),
        ("array-no-cgroups", "node1", false),
        ("prologue-reject", "node1", false),
    ] {
        let node = mom(host);
        let result = begin(&node, &captured(scenario, host));
        assert!(
            result["log"][0].as_str().unwrap().contains("nothing names this job's GPUs"),
            "{result}"
        );
        assert_eq!(
            (&result["deleted"], &result["offline"]),
            (&json!(has_asked), &json!({})),
            "{scenario}"
        );
        assert_eq!(node.calls(SET), 0);
    }
}

#[test]
#[ignore = "needs Python"]
fn a_job_wide_resource_works_and_an_undefined_one_does_no_harm() {
    for (resources, mode) in [(json!({"gpu_mode": "shared"}), S), (json!({}), E)] {
        let node = mom("node2");
        let mut event = captured("module-api", "node2");
        event["resources"] = resources;
        assert_accepted(&begin(&node, &event));
        assert_eq!(node.modes(), [mode; 4]);
        assert_accepted(&end(&node, "execjob_abort", &event));
        node.assert_pristine();
    }
}

#[test]
#[ignore = "needs Python"]
fn a_bad_request_is_deleted_before_the_cgroups_hook_and_without_nvml() {
    let node = mom("node1");
    let mut huge = captured("cgroups-array", "node1");
    huge["resources"] = json!({"gpu_mode": "é,".repeat(200_000)});
    for (event, cause) in [
        (captured("three-chunks-one-host", "node1"), "both shared and prohibited"),
        (huge, "is not a GPU mode"),
    ] {
        let result = run_hook(&node, "gpumode_early", &event);
        assert_eq!((&result["deleted"], &result["offline"]), (&json!(true), &json!({})));
        for told in [&result["rejected"], &result["variables"]["GPUMODE_REFUSAL"]] {
            assert!(told.as_str().unwrap().contains(cause), "{result}");
        }
    }
    assert_eq!(node.calls(""), 0);
}

#[test]
#[ignore = "needs Python"]
fn a_fault_takes_only_this_host_offline_and_rejects_only_at_the_start() {
    let node = mom("node1");
    let event = captured("cgroups-two-nodes", "node1");
    assert_accepted(&begin(&node, &event));
    node.set(0, "state", "lost");
    for (result, is_rejected) in
        [(begin(&node, &event), true), (end(&node, "execjob_end", &event), false)]
    {
        assert_eq!(result["offline"].as_object().unwrap().keys().collect::<Vec<_>>(), ["node1"]);
        assert!(result["offline"]["node1"].as_str().unwrap().contains("the GPU is lost"));
        assert_eq!(
            (result["rejected"].is_string(), &result["deleted"]),
            (is_rejected, &json!(false))
        );
    }
}

#[test]
#[ignore = "needs Python"]
fn a_missing_binary_or_a_broken_hook_configuration_spares_jobs_without_gpus() {
    for config in [r#"{"command": ["/no/such/gpumode"]}"#, "{", "[]"] {
        let node = mom("node1");
        write(&node.path("hook.json"), config);
        assert_accepted(&begin(&node, &captured("cgroups-no-gpu", "node1")));
        let result = begin(&node, &captured("cgroups-two-gpus", "node1"));
        assert!(result["offline"]["node1"].as_str().unwrap().contains("cannot run it"));
    }
}

#[test]
#[ignore = "needs Python"]
fn the_periodic_event_sweeps_an_old_job_that_the_mom_no_longer_has() {
    let node = mom("node1");
    assert_accepted(&begin(&node, &captured("cgroups-two-nodes", "node1")));
    let sweep = |jobs: &[&str]| {
        let event = json!({"event": "exechost_periodic", "local_nodename": "node1", "vnode_list": [], "job_list": jobs});
        assert_accepted(&run_hook(&node, "gpumode_early", &event));
        node.minors_in(S)
    };
    assert_eq!(sweep(&[]), [2]);
    let path = node.files_in("spool").remove(0);
    let mut record: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    record["holders"][0]["since"] = json!("2020-01-01T00:00:00Z");
    write(&path, record.to_string());
    assert_eq!(sweep(&["12.node1"]), [2]);
    sweep(&["53.node1"]);
    node.assert_pristine();
}

#[test]
#[ignore = "needs Python"]
fn a_vnode_of_any_name_is_found_through_its_mom() {
    let node = mom("node1");
    let mut event = captured("request-without-select", "node1");
    event["job"]["exec_vnode"] = json!("(left:ncpus=1:ngpus=1)");
    (event["vnode_list"], event["gpu_ids"]) = (json!(["left"]), json!({"left": "0"}));
    node.set(0, "state", "lost");
    assert!(begin(&node, &event)["offline"]["left"].as_str().unwrap().contains("the GPU is lost"));
}

#[test]
#[ignore = "needs Python"]
fn power_and_mps_are_judged_in_a_chunk_and_for_the_whole_job() {
    let node = mom("node1");
    node.configure("policy = { power_watts = [200, 300], allow_mps = false }");
    for (name, value, cause) in [
        ("gpu_power", "301", Some("may be 200 to 300 W")),
        ("gpu_power", "80%", None),
        ("gpu_mps", "yes", Some("MPS is not allowed")),
    ] {
        let [mut chunk, mut whole] = [(); 2].map(|()| captured("cgroups-two-gpus", "node1"));
        chunk["job"]["schedselect"] = json!(format!("1:ngpus=2:{name}={value}"));
        whole["resources"] = json!({name: value, "gpu_mode": "exclusive"});
        for event in [chunk, whole] {
            let result = run_hook(&node, "gpumode_early", &event);
            match cause {
                Some(cause) => assert!(result["rejected"].to_string().contains(cause), "{result}"),
                None => assert_accepted(&result),
            }
        }
    }
}

fn launch(node: &Node, begin: &Value) -> Value {
    let mut event = begin.clone();
    (event["event"], event["env"]) = (json!("execjob_launch"), json!({"HOME": "/home/alice"}));
    run_hook(node, "gpumode", &event)
}

#[test]
#[ignore = "needs Python"]
fn a_job_gets_its_notices_once_and_none_of_the_administrators() {
    let (node, mut event) = (mom("node1"), captured("cgroups-array", "node1"));
    // Only the job's first host has its files.
    event["stderr_file"] = json!("");
    node.configure("policy.default_mode = 'prohibited'\nhealth.gate = 'warn'");
    node.set(3, "health", json!({"recovery_action": 1}));
    node.set(3, "processes", json!([std::process::id()]));
    let logged = begin(&node, &event)["log"].to_string();
    let told = launch(&node, &event)["stderr"].as_str().unwrap().to_owned();
    assert!(told.contains("in prohibited mode") && told.contains("is faulty"), "{told}");
    assert!(logged.contains("reset") && !told.contains("reset"), "{logged}\n{told}");
    assert!(told.contains("a process is left over") && !told.contains("e2e"), "{told}");
    assert_eq!(launch(&node, &event)["stderr"], "");

    // A run that never launched leaves nothing for the next.
    begin(&node, &event);
    end(&node, "execjob_abort", &event);
    node.configure("health.gate = 'off'");
    node.set(3, "processes", json!([]));
    assert_accepted(&begin(&node, &event));
    assert_eq!(launch(&node, &event)["stderr"], "");
}

#[test]
#[ignore = "needs Python"]
fn the_notices_of_a_jobs_other_hosts_go_to_qstat() {
    let (node, mut event) = (mom("node2"), captured("module-api", "node2"));
    event["resources"] = json!({});
    node.configure("policy.default_mode = 'prohibited'");
    let told = begin(&node, &event)["variables"]["GPUMODE_NOTICE"].to_string();
    assert!(told.contains("on node2: ") && told.contains("in prohibited mode"), "{told}");
}

#[test]
#[ignore = "needs Python"]
fn a_task_of_an_mps_job_gets_its_variables_or_does_not_start() {
    let node = mom("node1");
    let stand_in = |body| {
        let config = json!({"command": [node.script("stand-in", body)]});
        write(&node.path("hook.json"), config.to_string());
    };
    let plain = captured("cgroups-two-gpus", "node1");
    let mut mps = plain.clone();
    mps["job"]["schedselect"] = json!("1:ngpus=2:gpu_mps=yes");
    // The real binary, for a job that has no daemon.
    assert_eq!(launch(&node, &mps)["env"], json!({"HOME": "/home/alice"}));
    assert_accepted(&launch(&node, &mps));

    stand_in(r#"echo remark >&2; echo "{\"LIST\": \"a,b\", \"ASKED\": \"$*\"}""#);
    let asked = format!("job-env --job={} --json", mps["job"]["id"].as_str().unwrap());
    let expected = json!({"HOME": "/home/alice", "LIST": "a\\,b", "ASKED": asked});
    assert_eq!(launch(&node, &mps)["env"], expected);

    stand_in("echo no spool >&2; exit 1");
    assert_eq!(launch(&node, &mps)["rejected"], "no spool");
    assert_accepted(&launch(&node, &plain));
}

#[test]
#[ignore = "needs Python"]
fn a_task_is_kept_from_the_daemon_of_the_job_that_submitted_it() {
    let elsewhere = mps::node("");
    let parent = mps::job(&elsewhere, 1, "0");
    parent.prolog().says_nothing();
    let inherited = mps::pipe(&parent);
    parent.epilog().says_nothing();

    let node = mom("node1");
    for scenario in ["cgroups-two-gpus", "cgroups-no-gpu"] {
        for (given, expected) in
            [(inherited.to_str().unwrap(), "/tmp/nvidia-mps"), ("/tmp/mine/pipe", "/tmp/mine/pipe")]
        {
            let mut event = captured(scenario, "node1");
            event["event"] = json!("execjob_launch");
            event["env"] = json!({"CUDA_MPS_PIPE_DIRECTORY": given});
            let result = run_hook(&node, "gpumode", &event);
            assert_accepted(&result);
            assert_eq!(result["env"], json!({"CUDA_MPS_PIPE_DIRECTORY": expected}), "{scenario}");
        }
    }
}

#[test]
#[ignore = "needs Python"]
fn a_variable_that_is_not_utf8_takes_no_sound_host_offline() {
    let node = mom("node1");
    let mut event = captured("cgroups-two-gpus", "node1");
    event["not_utf8"] = json!(["Variable_List"]);
    for (request, cause) in [("gpu_mode=typo", "is not a GPU mode"), ("gpu_mps=On", "UTF-8")] {
        event["job"]["schedselect"] = json!(format!("1:ngpus=2:{request}"));
        let result = run_hook(&node, "gpumode_early", &event);
        assert_eq!((&result["deleted"], &result["raised"]), (&json!(true), &json!(null)));
        assert!(result["rejected"].as_str().unwrap().contains(cause), "{result}");
    }

    event["job"]["schedselect"] = json!("1:ngpus=2:gpu_mps=no:gpu_mode=shared");
    assert_accepted(&begin(&node, &event));
    assert_accepted(&launch(&node, &event));
    assert_eq!(node.minors_in(S), [1, 2]);

    node.set(0, "state", "lost");
    let result = begin(&node, &event);
    assert!(result["raised"].is_string() && result["log"].to_string().contains("the GPU is lost"));
    assert_accepted(&end(&node, "execjob_end", &event));
}
