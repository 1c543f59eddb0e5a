//! The mom hook takes a sick host's vnodes offline, and brings them back.

use std::fs;

use serde_json::{Value, json};

use super::harness::*;
use crate::harness::service::*;
use crate::node::*;

const FREE: u8 = 0;
const OFFLINE: u8 = 1;
const VNODES: [&str; 2] = ["node1", "node1[0]"];

/// A mom, and the state and comment that the server has for each vnode.
struct Host {
    node: Node,
    vnodes: Value,
}

impl Host {
    fn new() -> Self {
        let node = mom("node1");
        make_folder(&node.path("mom_priv"));
        Self { node, vnodes: json!({"node1": [FREE, null], "node1[0]": [FREE, null]}) }
    }

    fn run(&mut self, mut event: Value, hook: impl Fn(&Node, &Value) -> Value) -> Value {
        event["vnodes"] = self.vnodes.take();
        let mut result = hook(&self.node, &event);
        self.vnodes = result["vnodes"].take();
        result
    }

    fn periodic_with(&mut self, mut event: Value) -> Value {
        (event["event"], event["local_nodename"]) = (json!("exechost_periodic"), json!("node1"));
        (event["vnode_list"], event["job_list"]) = (json!(VNODES), json!([]));
        self.run(event, |node, event| run_hook(node, "gpumode_early", event))
    }

    /// Returns which vnodes are offline afterwards.
    fn periodic(&mut self) -> [bool; 2] {
        assert_eq!(self.periodic_with(json!({}))["rejected"], json!(null));
        VNODES.map(|name| self.vnodes[name][0] == OFFLINE)
    }

    /// The job has NVML's first GPU, and the vnode `node1`.
    fn begin(&mut self) -> Value {
        self.run(captured("cgroups-two-nodes", "node1"), begin)
    }

    fn comment(&self) -> &str {
        self.vnodes["node1"][1].as_str().unwrap_or_default()
    }

    fn hook_runs(&self, command: Value) {
        write(&self.node.path("hook.json"), json!({"command": command}).to_string());
    }

    fn hook_runs_gpumode(&self) {
        self.hook_runs(json!([BINARY, "--config", self.node.path("site.toml")]));
    }
}

#[test]
#[ignore = "needs Python"]
fn an_idle_sick_card_takes_every_vnode_offline_until_it_is_well() {
    let mut host = Host::new();
    host.vnodes["node1[0]"][1] = json!("rack 3; top");
    let before = host.vnodes.clone();
    assert_eq!(host.periodic(), [false; 2]);
    sicken(&host.node);
    for _ in 0..2 {
        assert_eq!(host.periodic(), [true; 2]);
        assert!(host.comment().starts_with("gpumode: GPU-") && host.comment().contains(SICKNESS));
        assert_eq!(host.vnodes["node1[0]"][1], format!("rack 3; top; {}", host.comment()));
        // pbsnodes -r mends no card.
        host.vnodes["node1"][0] = json!(FREE);
    }
    heal(&host.node);
    host.periodic();
    assert_eq!(host.vnodes, before);
}

#[test]
#[ignore = "needs Python"]
fn anothers_offline_and_comment_are_kept() {
    for comment in [json!(null), json!("fan"), json!("gpumode: from an older hook")] {
        let (mut host, theirs) = (Host::new(), json!([OFFLINE, comment]));
        host.vnodes["node1"] = theirs.clone();
        sicken(&host.node);
        assert!(host.begin()["rejected"].is_string());
        assert_eq!((host.periodic(), &host.vnodes["node1"]), ([true; 2], &theirs));
        heal(&host.node);
        assert_eq!((host.periodic(), &host.vnodes["node1"]), ([true, false], &theirs));
    }
}

#[test]
#[ignore = "needs Python"]
fn an_operator_takes_a_vnode_over_with_a_comment() {
    let mut host = Host::new();
    sicken(&host.node);
    host.periodic();
    host.vnodes["node1"][1] = json!(format!("{} ticket 7", host.comment()));
    heal(&host.node);
    assert_eq!(host.periodic(), [true, false]);
    assert!(host.comment().ends_with("ticket 7"));
}

#[test]
#[ignore = "needs Python"]
fn a_fault_that_no_check_sees_returns_three_times_and_then_waits_for_recover() {
    let mut host = Host::new();
    host.node.quirk(SET, None, json!({"fail": "unknown"}));
    for is_kept_out in [false, false, false, true] {
        assert!(host.begin()["offline"]["node1"].is_string());
        assert_eq!(host.periodic(), [is_kept_out; 2]);
    }
    assert!(host.comment().contains("three times in a day"));
    assert_eq!(host.periodic(), [true; 2]);
    host.node.run("recover").exits(0);
    assert_eq!(host.periodic(), [false; 2]);
}

#[test]
#[ignore = "needs Python"]
fn a_fault_that_the_binary_has_not_recorded_waits_for_an_operator() {
    let mut host = Host::new();
    host.hook_runs(json!(["/no/such/gpumode"]));
    host.begin();
    host.hook_runs_gpumode();
    assert_eq!(host.periodic(), [true, false]);
}

#[test]
#[ignore = "needs Python"]
fn the_vnodes_return_only_once_the_sites_test_has_passed() {
    for status in [0, 1] {
        let mut host = Host::new();
        configure_test(&host.node, "");
        sicken(&host.node);
        host.periodic();
        heal(&host.node);
        assert_eq!([host.periodic(), host.periodic()], [[true; 2]; 2]);
        end_test(&host.node, status);
        assert_eq!(host.periodic(), [status != 0; 2]);
        assert_eq!(host.comment().contains("health.test has failed"), status != 0);
    }
}

#[test]
#[ignore = "needs Python"]
fn without_an_answer_from_the_binary_or_the_server_nothing_changes() {
    let mut host = Host::new();
    host.hook_runs(json!(["/no/such/gpumode"]));
    assert_eq!(host.periodic(), [false; 2]);
    host.hook_runs_gpumode();
    sicken(&host.node);
    host.periodic();
    heal(&host.node);
    let unsure = r#"echo '{"service": {"reason": null, "actions": [], "error": "no lock"}}'"#;
    for body in ["", "echo '{'", "echo []", r#"echo '{"service": null}'"#, "kill -9 $$", unsure] {
        host.hook_runs(json!([host.node.script("stand-in", body)]));
        assert_eq!(host.periodic(), [true; 2], "{body}");
    }
    host.hook_runs_gpumode();
    for _ in 0..2 {
        assert_accepted(&host.periodic_with(json!({"server_is_down": true})));
    }
    assert_eq!(host.periodic(), [false; 2]);
}

#[test]
#[ignore = "needs Python"]
fn a_host_that_is_well_asks_the_server_once_an_hour() {
    let mut host = Host::new();
    let calls = |host: &mut Host| host.periodic_with(json!({}))["server_calls"].take();
    assert_eq!([calls(&mut host), calls(&mut host)], [2, 0]);
    let settled = fs::File::open(host.node.path("mom_priv/gpumode_settled")).unwrap();
    settled.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!([calls(&mut host), calls(&mut host)], [2, 0]);
}

#[test]
#[ignore = "needs Python"]
fn a_site_that_only_watches_has_no_vnode_taken_offline() {
    for setting in WATCHING {
        let mut host = Host::new();
        host.node.configure(setting);
        sicken(&host.node);
        assert_eq!(host.periodic(), [false; 2], "{setting}");
    }
}

#[test]
#[ignore = "needs Python"]
fn a_hung_driver_is_waited_for_once() {
    let mut host = Host::new();
    configure_test(&host.node, "timeout_seconds = 2");
    host.node.quirk(INIT, None, "hang");
    for count in [1, 2] {
        assert_eq!((host.periodic(), host.node.calls(INIT)), ([true; 2], count));
    }
}

#[test]
#[ignore = "needs Python"]
fn roots_remedies_reach_the_moms_log_and_not_the_jobs_owner() {
    let mut host = Host::new();
    sicken(&host.node);
    let result = host.begin();
    assert_eq!(result["rejected"], "gpumode: this host has a fault, so the job cannot run on it");
    assert!(result["log"].to_string().contains(&format!("{SICKNESS}, says the driver, so ")));

    // Under this setting the run has a fault beside its refusal.
    host.node.configure("on_fault = 'continue'\npolicy.power_watts = [1, 700]");
    let mut event = captured("cgroups-two-nodes", "node1");
    event["job"]["schedselect"] = json!("1:ngpus=1:gpu_power=1+1:ngpus=2");
    let result = host.run(event, begin);
    assert!(result["log"].to_string().contains(SICKNESS), "{result}");
    for told in [&result["rejected"], &result["variables"]["GPUMODE_REFUSAL"]] {
        let told = told.as_str().unwrap();
        assert!(told.starts_with("gpumode: request refused: ") && !told.contains(SICKNESS));
    }
}
