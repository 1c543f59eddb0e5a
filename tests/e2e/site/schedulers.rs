//! Each scheduler's own hooks deliver a job's entries, and its own health check the verdict.

use std::fs;

use serde_json::json;

use super::harness::*;
use crate::harness::service::{SICKNESS, heal, sicken};
use crate::node::*;
use crate::{gridengine, pbs, torque};

/// `run_job` runs a job that its owner knows as `id`, and `check` the scheduler's health check.
#[track_caller]
fn assert_delivers(
    site: &Site,
    node: &Node,
    id: &str,
    run_job: impl Fn(),
    mut check: impl FnMut(),
) {
    run_job();
    settle(node);
    let login = site.login_node();
    let report = login.run(&format!("usage --job {id} --json")).exits(0).json();
    assert_eq!(json!([report["nodes_reported"], report["nodes_expected"]]), json!([1, 1]));

    let mut verdict = || {
        check();
        settle(node);
        let files = Vec::from_iter(fs::read_dir(site.folder.join("v1/nodes")).unwrap().flatten());
        assert_eq!(files.len(), 1, "{files:?}");
        site.node_file(files[0].path().file_stem().unwrap().to_str().unwrap())["verdict"].take()
    };
    sicken(node);
    let sick = verdict();
    assert!(sick["findings"][0]["text"].as_str().unwrap().contains(SICKNESS), "{sick}");
    assert_eq!(sick["reason"].is_string(), report["scheduler"] != "slurm", "{sick}");
    heal(node);
    let well = verdict();
    assert_eq!(json!([well["findings"], well["reason"]]), json!([[], null]));
    assert_eq!(well["cards"].as_array().unwrap().len(), 4);
    assert_eq!(login.run("history --site --json").stdout, node.run("history --json").stdout);
}

/// Here no controller can be told of a drain. The cluster suite has one.
#[test]
fn under_slurm() {
    let site = Site::new();
    let node = site.node(1);
    let check = || drop(run(node.command("").env("SLURMD_NODENAME", "n1")).exits(0));
    assert_delivers(&site, &node, "7", || node.run_job(&node.job(7, "0")), check);
}

#[test]
#[ignore = "needs Python"]
fn under_pbs() {
    use pbs::harness::*;
    let (site, node) = (Site::new(), mom("node1"));
    node.configure(&site.settings());
    make_folder(&node.path("mom_priv"));
    let event = captured("cgroups-two-nodes", "node1");
    let run_job = || {
        assert_accepted(&begin(&node, &event));
        assert_accepted(&end(&node, "execjob_end", &event));
    };
    let mut periodic = json!({
        "event": "exechost_periodic", "local_nodename": "node1", "vnode_list": ["node1"],
        "job_list": [], "vnodes": {"node1": [0, null]},
    });
    let check =
        || periodic["vnodes"] = run_hook(&node, "gpumode_early", &periodic)["vnodes"].take();
    assert_delivers(&site, &node, event["job"]["id"].as_str().unwrap(), run_job, check);
}

#[test]
fn under_torque() {
    use torque::harness::*;
    let (site, node) = (Site::new(), shuffled());
    install_node_check(&node);
    let events = job("1:gpus=1:shared", "", Some("node1-gpu0\n"));
    let run_job =
        || events.iter().for_each(|event| drop(replay(&node, event, &site.settings()).exits(0)));
    let id = events[0]["argv"][1].as_str().unwrap();
    assert_delivers(&site, &node, id, run_job, || drop(node_check(&node)));
}

#[test]
fn under_grid_engine() {
    use gridengine::harness::*;
    let (site, node) = (Site::new(), cell());
    node.configure(&site.settings());
    let run_job = || {
        let task = task(&node, "1.1", asking("1", S));
        task.prolog().exits(0);
        task.epilog().exits(0);
    };
    let mut sensor = Sensor::start(&node);
    assert_delivers(&site, &node, "1", run_job, || drop(sensor.report()));
}
