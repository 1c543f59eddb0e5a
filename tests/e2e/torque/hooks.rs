//! Torque: the shipped scripts, given what Torque 6.1.3 gave its own.

use serde_json::{Value, json};

use super::harness::*;
use crate::node::*;

#[test]
fn captured_jobs_get_their_mode_on_the_minor_numbers_in_the_gpu_file() {
    for (scenario, minors, mode) in [
        ("shared", &[0][..], S),
        ("exclusive-process", &[0, 1], E),
        ("exclusive-thread-reseterr", &[0], E),
        ("other-resource", &[0], P),
        ("no-mode", &[0], P),
        ("array", &[0], P),
        ("comma-in-value", &[0], P),
        ("prologue-exit-1", &[0], P),
        ("prologue-exit-2", &[0], P),
        ("gpus-after-comma", &[], P),
    ] {
        let baseline = if mode == E { S } else { E };
        let node = shuffled_in(baseline);
        let config = if scenario == "other-resource" {
            ""
        } else {
            "policy.queue.batch.default_mode = 'prohibited'"
        };
        let events = events(scenario);
        replay(&node, &events[0], config).exits(0);
        assert_eq!(node.minors_in(mode), minors, "{scenario}");
        replay(&node, &events[1], config).says_nothing();
        assert_eq!(node.modes(), [baseline; 4], "{scenario}");
    }
}

/// <https://github.com/cBio/cbio-cluster/issues/275>
#[test]
fn gpus_asked_for_outside_nodes_get_their_mode_where_the_site_grants_them() {
    let node = shuffled();
    let mut events = events("gpus-after-comma");
    replay(&node, &events[0], "").exits(0).says("Torque gave this job no GPUs");
    events[0]["gpu_file"] = json!("node1-gpu3\n");
    for (gres, nodes) in [("gpus:1:shared", "1:ppn=1"), ("matlab:2+gpus:1:SHARED", ""), ("", "")] {
        events[0]["environ"]["PBS_RESOURCE_GRES"] = json!(gres);
        events[0]["environ"]["PBS_RESOURCE_NODES"] = json!(nodes);
        replay(&node, &events[0], "").says_nothing();
        assert_eq!(node.minors_in(S), [3], "{gres}");
        replay(&node, &events[1], "").says_nothing();
        node.assert_pristine();
    }
}

#[test]
fn a_sister_of_such_a_job_believes_exec_gpus_only_in_its_own_place() {
    let mut prologue = events("two-nodes").remove(0);
    prologue["argv"][5] = json!("procs=8,gres=gpus:1:shared");
    prologue["environ"]["PBS_RESOURCE_NODES"] = json!("");
    prologue["environ"]["PBS_RESOURCE_GRES"] = json!("gpus:1:shared");
    for (between, minors) in [("exec_port = 15003", &[3][..]), ("Account_Name = x", &[])] {
        let node = shuffled();
        write(
            &node.path("listing"),
            LISTING.replace("exec_gpus", &format!("{between}\nexec_gpus")),
        );
        replay(&node, &prologue, "").says_nothing();
        assert_eq!(node.minors_in(S), minors);
    }
}

const LISTING: &str = "Job Id: 24.node1\n    exec_host = node2/0-3+node1/0-3\n    exec_gpus = node2-gpu/1+node2-gpu/0+no\n\tde1-gpu/3\n";

#[test]
fn a_sister_asks_qstat_and_the_last_mode_word_counts_on_every_host() {
    let nodes = [shuffled_in(S), shuffled_in(S)];
    write(&nodes[0].path("listing"), LISTING);
    let expected: [&[u32]; 4] = [&[3], &[0, 1], &[], &[]];
    for ((event, node), minors) in
        events("two-nodes").iter().zip(nodes.iter().cycle()).zip(expected)
    {
        let ran = replay(node, event, "").exits(0);
        assert_eq!(node.minors_in(E), minors);
        assert_eq!(
            ran.stderr.contains("one mode, the last: exclusive_process"),
            !minors.is_empty()
        );
    }
}

#[test]
fn a_sister_believes_no_imitation_and_must_know_its_own_name() {
    let node = shuffled();
    let mut prologue = events("two-nodes").remove(0);
    prologue["environ"]["PBS_RESOURCE_NODES"] = json!("2:gpus=1:shared");
    write(
        &node.path("listing"),
        format!("    Job_Name = x\n    exec_gpus = node1-gpu/0\n{LISTING}"),
    );
    replay(&node, &prologue, "").exits(0).says("imitates exec_gpus");
    replay(&node, &events("two-nodes")[1], "").exits(1).says("imitates exec_gpus");
    write(&node.path("listing"), LISTING.replace("node1/", "node7/"));
    replay(&node, &prologue, "").exits(2).says("set torque.host");
    // The argument's nodes= is the user's own text if Torque has none.
    write(&node.path("listing"), LISTING);
    prologue["environ"]["PBS_RESOURCE_NODES"] = json!("");
    replay(&node, &prologue, "").says_nothing();
    assert_eq!(node.calls(SET), 0);
}

#[test]
fn the_first_host_ends_a_refused_job_even_if_only_sisters_have_gpus() {
    let node = shuffled();
    write(&node.path("listing"), LISTING);
    let config = "policy.allowed_modes = ['shared']";
    let mut events = events("two-nodes");
    replay(&node, &events[0], config).exits(0).says("request refused");
    events[1]["gpu_file"] = json!("node1-gpu3\n");
    replay(&node, &events[1], config).exits(1).says("gpu_mode may be shared");
    replay(&node, &events[2], config).says_nothing();
    node.assert_pristine();
}

#[test]
fn an_epilogue_without_a_prologue_or_a_gpu_file_does_nothing() {
    let node = Node::new();
    replay(&node, &events("parallel-prologue-exit-1")[1], "").says_nothing();
    assert_eq!(node.calls(""), 0);
}

/// <https://github.com/cBio/cbio-cluster/issues/275>
#[test]
fn each_host_sets_only_its_own_lines_though_its_name_has_hyphens_and_gpu() {
    let node = shuffled();
    let [mut prologue, _] = job(
        "2:gpus=2:SHARED",
        "",
        Some("gpu-1-11-gpu3\r\ngpu-1-11-gpu2\ngpu-1-1-gpu0\ngpu-2-9-gpu1\n"),
    );
    prologue["environ"]["PBS_MSHOST"] = json!("gpu-1-11.site.example");
    replay(&node, &prologue, "").says_nothing();
    assert_eq!(node.minors_in(S), [2, 3]);
}

/// <https://gist.github.com/kyleabeauchamp/0dc457c22a13304476fc>
#[test]
fn a_missing_gpu_file_is_doubt_and_changes_nothing() {
    let node = shuffled();
    for (nodes, config, status) in
        [("1:gpus=1:shared", "", 1), ("1:gpus=1", "", 0), ("1:gpus=1", "on_doubt = 'fail'", 2)]
    {
        let ran = replay(&node, &job(nodes, "", None)[0], config);
        ran.exits(status).says("cannot read the GPU file");
    }
    node.assert_pristine();
}

#[test]
fn numbers_go_by_the_release_unless_the_site_says_otherwise() {
    for (version, config, minor) in [
        ("echo Version: 4.2.10 >&2", "", 2),
        ("echo Version: 5.1.3.h1 >&2", "", 2),
        ("echo Version: 6.0.3", "", 2),
        ("echo Version: 6.0.4", "", 0),
        ("echo Version: 6.1.1.1", "", 2),
        ("echo Version: 6.1.2.h3", "", 0),
        ("echo Version: 6.1.3", "torque.gpu_numbers = 'NVML'", 2),
        ("echo Version: master", "torque.gpu_numbers = 'minor'", 0),
    ] {
        let (node, [mut prologue, _]) =
            (shuffled(), job("1:gpus=1:default", "", Some("node1-gpu0")));
        prologue["version"] = json!(version);
        replay(&node, &prologue, config).says_nothing();
        assert_eq!(node.minors_in(S), [minor], "{version}");
    }
}

#[test]
fn an_unknown_release_is_doubt_only_where_the_two_numberings_give_different_cards() {
    for version in
        ["echo Version: master", "echo Version: 7.0.0", "echo pbs_version = 6.1.3", "false"]
    {
        let node = shuffled();
        let prologue = |gpu_file| {
            let [mut prologue, _] = job("1:gpus=2:shared", "", Some(gpu_file));
            prologue["version"] = json!(version);
            replay(&node, &prologue, "")
        };
        prologue("node1-gpu0\nnode1-gpu1").exits(1).says("set torque.gpu_numbers");
        node.assert_pristine();
        prologue("node1-gpu0\nnode1-gpu2").says_nothing();
        assert_eq!(node.minors_in(S), [0, 2]);
    }
}

#[test]
fn only_a_word_after_gpus_is_a_mode_and_other_beats_it() {
    for (nodes, other, mode) in [
        ("1:shared:gpus=1", "", E),
        ("1:gpus=1#shared", "", E),
        ("1:gpus=1:shared", ",other=gpu_mode=prohibited", P),
        ("1:gpus=1:shared", ",another=gpu_mode=prohibited", S),
    ] {
        let node = shuffled();
        let [mut prologue, _] = job(nodes, other, Some("node1-gpu2"));
        prologue["argv"][4] = json!("--help gpu_mode=prohibited $(reboot)");
        replay(&node, &prologue, "").says_nothing();
        assert_eq!(node.modes()[0], mode, "{nodes}{other}");
    }
}

#[test]
fn under_an_nvml_mom_a_job_keeps_what_it_set_and_idle_mode_brings_the_gpu_back() {
    let idle = "idle_mode = 'prohibited'";
    for (other, config, status, during) in [
        ("", idle.to_owned(), 0, E),
        (",other=gpu_mode=typo", idle.to_owned(), 1, E),
        ("", format!("{idle}\ntorque.mom_sets_mode = false"), 0, P),
    ] {
        let node = shuffled();
        let [prologue, epilogue] = job("1:gpus=1", other, Some("node1-gpu2"));
        replay(&node, &prologue, &config).exits(status);
        assert_eq!(node.modes()[0], during);
        replay(&node, &epilogue, &config).says_nothing();
        assert_eq!(node.modes(), [P, E, E, E]);
    }
}

#[test]
fn without_idle_mode_a_gpu_goes_back_to_the_mode_last_seen_idle_or_else_to_shared() {
    // A mode is set by the mom or by an administrator. The job's mom sets exclusive mode.
    for (steps, expected) in [
        ("exclusive job", S),
        ("exclusive refused", S),
        ("prohibited check exclusive job", P),
        ("prohibited check exclusive refused", P),
        ("exclusive check job", E),
        ("shared check prohibited check exclusive job", P),
        ("prohibited check reboot exclusive job", S),
        // On a job's other hosts, the check at its start comes after the mom has set the mode.
        ("prohibited check exclusive check check job", P),
        ("prohibited check exclusive check job check exclusive job", P),
        ("prohibited check exclusive check wait job", E),
        ("shared check exclusive check job check job", S),
    ] {
        let node = Node::new();
        let check = || drop(node.run("check --apply --scheduler torque").exits(0));
        let edit_seen = |field, value| {
            let path = node.path(&format!("spool/modes/{}.json", uuid(0)));
            let mut seen: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
            *seen.pointer_mut(field).unwrap() = value;
            write(&path, seen.to_string());
        };
        for step in steps.split(' ') {
            match step {
                "check" => check(),
                "reboot" => edit_seen("/boot_id", json!("earlier")),
                "wait" => edit_seen("/earlier/1", json!(-300)),
                "job" | "refused" => {
                    let other = if step == "job" { "" } else { ",other=gpu_mode=typo" };
                    let [prologue, epilogue] = job("1:gpus=1", other, Some("node1-gpu0"));
                    replay(&node, &prologue, "").exits(i32::from(step == "refused"));
                    check();
                    replay(&node, &epilogue, "").says_nothing();
                }
                mode => node.set(0, "mode", mode),
            }
        }
        assert_eq!(node.modes()[0], expected, "{steps}");
    }
}

#[test]
fn a_fault_requeues_in_the_prologue_and_is_only_logged_in_the_epilogue() {
    let node = shuffled();
    let [prologue, epilogue] = job("1:gpus=1:shared", "", Some("node1-gpu2"));
    replay(&node, &prologue, "").exits(0);
    node.set(0, "state", "lost");
    replay(&node, &epilogue, "").exits(0).says("lost");
    replay(&node, &prologue, "").exits(2).says("lost");
    node.run("prolog --scheduler torque --bogus").exits(0);
}

#[test]
fn torque_and_the_host_are_found_from_the_environment() {
    let node = shuffled();
    write(&node.path("jobgpu"), "node1-gpu0\nnode2-gpu1\n");
    node.configure(&format!(
        "torque.qstat = '{}'",
        node.script("qstat", "echo Version: 6.1.3; exit 1").display()
    ));
    let mut prologue =
        node.command("prolog -- 5.head alice alice name nodes=2:gpus=1:shared batch");
    run(prologue.env("PBS_MSHOST", "node2").env("PBS_NODEFILE", node.path("job"))).says_nothing();
    assert_eq!(node.minors_in(S), [1]);
    assert!(node.syslog.lines()[0].contains("scheduler=torque job=5.head user=alice"));
}

#[test]
fn idle_mode_brings_back_what_the_mom_set_for_a_job_that_a_fault_requeued() {
    let breakages: [fn(&Node); 2] =
        [|node| node.set(1, "state", "lost"), |node| node.quirk(SET, Some(1), "ignore")];
    for spoil in breakages {
        let node = shuffled();
        spoil(&node);
        let [prologue, epilogue] = job("1:gpus=2:shared", "", Some("node1-gpu2\nnode1-gpu3"));
        replay(&node, &prologue, "idle_mode = 'prohibited'").exits(2);
        replay(&node, &epilogue, "idle_mode = 'prohibited'").exits(0);
        assert_eq!(node.minors_in(P), [2]);
    }
}

#[test]
fn only_a_count_above_zero_lets_a_sister_believe_exec_gpus() {
    let node = shuffled();
    write(&node.path("listing"), LISTING);
    let mut prologue = events("two-nodes").remove(0);
    for count in ["0", "0x", "-1", ""] {
        prologue["environ"]["PBS_RESOURCE_NODES"] = json!(format!("2:gpus={count}:shared"));
        replay(&node, &prologue, "").says_nothing();
        assert_eq!(node.calls(SET), 0, "gpus={count}");
    }
}

#[test]
fn on_fault_continue_does_not_let_a_refused_job_run() {
    let node = shuffled();
    node.set(0, "state", "lost");
    let [prologue, _] = job("1:gpus=1", ",other=gpu_mode=typo", Some("node1-gpu2"));
    let config = "idle_mode = 'exclusive'\non_fault = 'continue'";
    replay(&node, &prologue, config).exits(1).says("request refused").says("lost");
}

#[test]
fn a_sister_in_doubt_requeues_only_a_job_that_asked_for_something() {
    let node = shuffled();
    write(&node.path("listing"), "");
    let mut prologue = events("two-nodes").remove(0);
    for (nodes, config, status) in
        [("2:gpus=1:shared", "", 2), ("2:gpus=1", "", 0), ("2:gpus=1", "on_doubt = 'fail'", 2)]
    {
        prologue["environ"]["PBS_RESOURCE_NODES"] = json!(nodes);
        replay(&node, &prologue, config).exits(status).says("cannot tell which GPUs");
    }
    assert_eq!(node.calls(SET), 0);
}

#[test]
fn the_history_has_a_jobs_node_account_and_queue() {
    let node = Node::new();
    let [mut prologue, mut epilogue] = job("1:gpus=1:shared", "", Some("node1-gpu0\n"));
    (prologue["argv"][7], epilogue["argv"][9]) = ("physics".into(), "physics".into());
    for event in [&prologue, &epilogue] {
        replay(&node, event, "").exits(0);
        let entry = node.history().pop().unwrap();
        assert!(entry["node"].is_string() && entry["account"] == "physics", "{entry}");
        assert_eq!(entry["queue"], prologue["argv"][6]);
    }
}
