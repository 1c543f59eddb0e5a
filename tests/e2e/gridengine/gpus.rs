//! Which GPUs a job gets, with an RSMAP and without.

use serde_json::json;

use std::fs;

use super::harness::*;
use crate::node::*;

#[test]
fn a_count_is_for_this_hosts_slots_in_all_its_queues() {
    let node = cell();
    let hosts =
        "node1 1 a.q@node1 UNDEFINED\nnode2 8 a.q@node2 UNDEFINED\nnode1 2 b.q@node1 UNDEFINED\n";
    let scoped = |scope| {
        let gpu = resource("gpu", "1", 1);
        xml(&format!(
            "<JB_request_set_list><s><JRS_scope>{scope}</JRS_scope><JRS_hard_resource_list>{gpu}</JRS_hard_resource_list></s></JB_request_set_list>"
        ))
    };
    for (scope, count) in [(0, 3), (1, 1), (2, 2)] {
        let task = task(&node, "1.1", scoped(scope));
        write(&task.folder.join("pe_hostfile"), hosts);
        task.prolog().says_nothing();
        assert_eq!(task.visible().len(), count);
        task.epilog().says_nothing();
    }
}

#[test]
fn concurrent_prologs_never_choose_the_same_gpu_and_the_rest_are_requeued() {
    let node = cell();
    node.quirk(SET, None, json!({"delay_ms": 50}));
    let tasks: Vec<Task> =
        (1..=7).map(|task_id| task(&node, &format!("1.{task_id}"), asking("1", S))).collect();
    let children: Vec<_> = tasks.iter().map(|task| task.hook("prolog").spawn().unwrap()).collect();
    let mut statuses: Vec<_> =
        children.into_iter().map(|child| finish(child).status.unwrap()).collect();
    let mut given: Vec<u32> = tasks.iter().flat_map(Task::visible).collect();
    statuses.sort_unstable();
    given.sort_unstable();
    assert_eq!((statuses, given), (vec![0, 0, 0, 0, 99, 99, 99], vec![0, 1, 2, 3]));
}

#[test]
fn the_free_cards_are_judged_side_by_side() {
    const READ: &str = "nvmlDeviceGetCurrentClocksThrottleReasons";
    let node = cell();
    node.quirk(READ, None, "hang");
    let task = task(&node, "1.1", asking("1", S));
    let mut prolog = task.hook("prolog").spawn().unwrap();
    wait_until("all four cards have been asked", || node.calls(READ) == 4);
    prolog.kill().unwrap();
    prolog.wait().unwrap();
}

#[test]
fn gpus_are_reclaimed_from_a_job_that_is_gone_and_never_from_a_live_one() {
    let node = cell();
    let (gone, next) = (task(&node, "1.1", asking("3", P)), task(&node, "2.1", asking("2", S)));
    gone.prolog().says_nothing();
    gone.prolog().says_nothing();
    next.prolog().exits(99).says("needs 2 GPUs on this host, and only 1 are free");
    node.run("recover").says("Nothing to do");

    fs::remove_dir_all(&gone.folder).unwrap();
    next.prolog().says_nothing();
    assert!(node.syslog.lines().concat().contains("job 1.1 still held"));
    assert_eq!(node.modes(), [S, P, P, S]);
    node.run("recover").exits(0);
    next.epilog().says_nothing();
    node.assert_pristine();
}

#[test]
fn a_lost_mig_or_reserved_gpu_is_never_handed_out() {
    let node = cell();
    node.configure("gridengine.gpus = '1-3'");
    node.set(1, "state", "lost");
    node.set(2, "mig", ["7g.40gb"].as_slice());
    task(&node, "1.1", asking("2", S)).prolog().exits(99);
    let task = task(&node, "2.1", asking("1", S));
    task.prolog().exits(0);
    assert_eq!(task.visible(), [1]);
}

#[test]
fn rsmap_ids_count_for_this_task_and_this_host_only() {
    let (by_uuid, by_minor) = (uuid(0), "gridengine.gpu_numbers = 'minor'");
    for (config, ids, minors) in [
        ("", &["0", "1"][..], &[2, 3][..]),
        ("", &["gpu3", "GPU3"], &[1]),
        ("", &[&by_uuid], &[0]),
        (by_minor, &["gpu0", "1"], &[0, 1]),
    ] {
        let node = cell();
        node.configure(config);
        let grants = [
            (1, "node1", &["0", "1", "2", "3"][..]),
            (2, "node2", &["2"]),
            (2, "node1.site.example", ids),
        ];
        let mut task = task(&node, "1.2", granted(S, &grants));
        task.variables.push(("SGE_HGR_gpu".into(), "0 1 2 3".into()));
        task.prolog().says_nothing();
        assert_eq!((node.minors_in(S), task.visible()), (minors.to_vec(), minors.to_vec()));
        task.epilog().says_nothing();
        node.assert_pristine();
    }
}

#[test]
fn an_rsmap_is_never_guessed_at() {
    let node = cell();
    task(&node, "1.1", granted(S, &[(1, "node2", &["0"])])).prolog().says_nothing();
    for (config, status) in [("", 100), ("on_doubt = 'fail'", 1)] {
        node.configure(config);
        task(&node, "1.1", granted(S, &[])).prolog().exits(status).says("shows no granted ids");
        task(&node, "1.1", granted(S, &[(1, "node1", &["0", "left"])]))
            .prolog()
            .exits(status)
            .says("\"left\" does not name");
    }
    node.configure("");
    let asking_nothing = granted(S, &[]).replace("gpu_mode", "arch");
    task(&node, "1.1", asking_nothing).prolog().exits(0).says("shows no granted ids");
    assert_eq!(node.calls(SET), 0);
}

#[test]
fn live_jobs_that_are_granted_one_id_share_it() {
    let node = cell();
    let grant = [(1, "node1", &["0"][..])];
    let (first, second) =
        (task(&node, "1.1", granted(S, &grant)), task(&node, "2.1", granted(P, &grant)));
    first.prolog().says_nothing();
    second.prolog().exits(0).says("another job shares it");
    second.epilog().says_nothing();
    assert_eq!(node.modes()[0], S);
    first.epilog().says_nothing();
    node.assert_pristine();
}

#[test]
fn a_gpu_stays_reserved_for_a_job_that_runs_without_its_mode() {
    let breakages: [fn(&Node); 3] = [
        |node| node.remove_function(SET),
        |node| node.remove_function("nvmlDeviceGetComputeMode"),
        |node| node.quirk(SET, None, json!({"fail": "unknown"})),
    ];
    for spoil in breakages {
        let node = cell();
        node.configure("on_fault = 'continue'");
        spoil(&node);
        let tasks = ["1.1", "2.1"].map(|id| task(&node, id, asking("1", P)));
        tasks.iter().for_each(|task| drop(task.prolog().exits(0).says("cannot")));
        assert_eq!(tasks.map(|task| task.visible()), [[2], [3]]);
    }
}

#[test]
fn a_prolog_in_the_driver_does_not_keep_the_next_from_choosing() {
    let node = cell();
    // Holding the simulator's lock keeps each prolog inside the driver.
    let driver = fs::File::create(node.path("node.lock")).unwrap();
    driver.lock().unwrap();
    let prologs =
        ["1.1", "2.1"].map(|id| task(&node, id, asking("1", S)).hook("prolog").spawn().unwrap());
    wait_until("both are setting their GPU", || node.calls(SET) == 2);
    drop(driver);
    prologs.into_iter().for_each(|prolog| finish(prolog).says_nothing());
}

#[test]
fn a_pool_of_indexes_is_not_used_once_they_have_shifted() {
    let node = cell();
    node.configure("gridengine.gpus = '0-2'");
    node.set(0, "state", "vanished");
    let words = format!("prolog --scheduler gridengine --simulate {}", node.folder.display());
    run(&mut task(&node, "1.1", asking("3", S)).command(&words))
        .exits(1)
        .says("indexes have shifted");
}

#[test]
fn a_fraction_for_each_slot_counts_if_it_comes_to_whole_gpus() {
    let node = cell();
    for (amount, slots, count) in
        [("0.25", 4, 1), ("0.5", 6, 3), ("0.333333", 3, 1), ("0.25", 6, 0), ("0.0001", 1, 0)]
    {
        let task = task(&node, "1.1", asking(amount, S));
        write(&task.folder.join("pe_hostfile"), format!("node1 {slots} a.q@node1 UNDEFINED\n"));
        task.prolog().exits(if count == 0 { 100 } else { 0 });
        assert_eq!(node.minors_in(S).len(), count, "{amount} x {slots}");
        task.epilog().says_nothing();
    }
}

#[test]
fn a_job_that_runs_without_having_been_given_gpus_sees_none_and_is_told() {
    let plain = || {
        xml(&format!("<JB_hard_resource_list>{}</JB_hard_resource_list>", resource("gpu", "1", 1)))
    };
    let misnamed = granted(S, &[(1, "node1", &["tesla"])]).replace("gpu_mode", "other");
    for (config, listing, arguments) in [
        ("gridengine.qstat = '/bin/false'", plain(), "1 0"),
        ("", misnamed, "1 0"),
        ("", plain(), "2 0"),
        ("policy.default_mode = 'typo'", plain(), "1 0"),
        ("on_fault = 'continue'", plain(), "1 0"),
    ] {
        let node = cell();
        node.configure(config);
        if config.contains("on_fault") {
            node.quirk(INIT, None, serde_json::json!({"fail": "unknown"}));
        }
        let task = task(&node, "1.1", listing);
        let words = format!("prolog --scheduler gridengine -- {arguments}");
        run(&mut task.command(&words)).exits(0).says("this job sees no GPU");
        assert!(task.has_last_variable("CUDA_VISIBLE_DEVICES="), "{config}");
    }
}

#[test]
fn gpus_are_not_hidden_under_observe_or_from_a_job_that_is_known_to_have_none() {
    for config in ["", "observe = true\ngridengine.qstat = '/bin/false'"] {
        let node = cell();
        node.configure(config);
        let task = task(&node, "1.1", xml(""));
        assert!(!task.prolog().exits(0).stderr.contains("sees no GPU"));
        assert!(!task.has_last_variable("CUDA_VISIBLE_DEVICES="));
    }
}
