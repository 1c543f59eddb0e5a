//! The load sensor takes a sick host out of service, and brings it back.

use std::fs;
use std::io::Read;

use serde_json::json;

use super::harness::*;
use crate::harness::service::*;
use crate::node::*;

const IN: &str = "gpu_drained:0 gpu_healthy:1";
const OUT: &str = "gpu_drained:1 gpu_healthy:0";

/// The host is well again, and its `health.test` is running.
fn testing(more: &str) -> (Node, Sensor) {
    let node = cell();
    configure_test(&node, more);
    let mut sensor = Sensor::start(&node);
    sicken(&node);
    sensor.reports(OUT);
    heal(&node);
    sensor.reports(OUT);
    await_test(&node);
    (node, sensor)
}

#[test]
fn an_idle_sick_card_drains_the_host_until_it_is_well() {
    let node = cell();
    let mut sensor = Sensor::start(&node);
    sicken(&node);
    sensor.reports(OUT);
    node.run("check --reason").exits(2).says(SICKNESS);
    heal(&node);
    sensor.reports(IN);
}

#[test]
fn a_site_that_only_watches_sees_an_unhealthy_host_that_is_not_drained() {
    for setting in WATCHING {
        let node = cell();
        node.configure(setting);
        sicken(&node);
        Sensor::start(&node).reports("gpu_drained:0 gpu_healthy:0");
    }
}

#[test]
fn a_fault_that_no_check_sees_returns_three_times_and_then_waits_for_recover() {
    let node = cell();
    let (mut sensor, task) = (Sensor::start(&node), task(&node, "1.1", asking("1", S)));
    node.quirk(SET, None, json!({"fail": "unknown"}));
    sensor.reports(IN);
    for state in [IN, IN, IN, OUT] {
        task.prolog().exits(99);
        sensor.reports(state);
    }
    sensor.reports(OUT);
    node.run("recover").exits(0);
    sensor.reports(IN);
}

#[test]
fn a_fault_spares_the_queue_only_while_the_sensor_is_about_to_drain_the_host() {
    let node = cell();
    let (mut sensor, task) = (Sensor::start(&node), task(&node, "1.1", asking("4", S)));
    sicken(&node);
    task.prolog().exits(1);
    heal(&node);
    sensor.reports(IN);
    sicken(&node);
    let told = task.prolog().exits(99).says("is faulty, so this job has not started on it").stderr;
    assert_eq!(told.lines().count(), 1, "{told}");

    // The queue ignores the sensor, or the sensor has died.
    let stamp = fs::File::open(node.path("spool/tallies/gridengine.in-service")).unwrap();
    stamp.set_modified(std::time::UNIX_EPOCH).unwrap();
    sensor.reports(OUT);
    task.prolog().exits(1);
}

#[test]
fn the_host_returns_only_once_the_sites_test_has_passed_and_the_runner_is_reaped() {
    for (status, state) in [(0, IN), (1, OUT)] {
        let (node, mut sensor) = testing("");
        sensor.reports(OUT);
        end_test(&node, status);
        sensor.reports(state);
        wait_until("the runner is reaped", || sensor.children_after_report().is_empty());
    }
}

#[test]
fn a_job_that_has_gone_without_an_epilog_does_not_put_the_test_off() {
    let node = cell();
    configure_test(&node, "");
    let (mut sensor, task) = (Sensor::start(&node), task(&node, "1.1", asking("1", S)));
    task.prolog().says_nothing();
    sicken(&node);
    sensor.reports(OUT);
    heal(&node);
    node.run("check --apply --scheduler gridengine").says("once its jobs have ended");
    fs::remove_dir_all(&task.folder).unwrap();
    sensor.reports(OUT);
    end_test(&node, 0);
    sensor.reports(IN);
}

#[test]
fn the_runner_is_no_stuck_worker_and_has_none_of_the_sensors_pipes() {
    let (node, mut sensor) = testing("timeout_seconds = 2");
    node.quirk(INIT, None, "hang");
    sensor.reports("gpu_count:0");
    node.mend();
    wait_until("the sensor looks again", || sensor.report().contains("gpu_count:4"));

    sensor.send("quit\n");
    assert_eq!(sensor.reports.read_to_end(&mut Vec::new()).unwrap(), 0);
    finish(sensor.child).exits(0);
    assert!(is_running(&await_test(&node)));
    end_test(&node, 0);
    Sensor::start(&node).reports(IN);
}

#[test]
fn a_jobs_variables_set_no_reason() {
    let node = cell();
    let mut task = task(&node, "1.1", asking("2", S));
    for variable in [
        "SLURMD_NODENAME=n1",
        "SLURM_SCRIPT_CONTEXT=prolog_slurmd",
        "PBS_MSHOST=n1",
        "RUST_MIN_STACK=999999999999999",
        "MALLOC_TOP_PAD_=999999999999999",
        // This leaves a worker's threads no stack.
        "GLIBC_TUNABLES=glibc.rtld.optional_static_tls=4000000",
    ] {
        let (name, value) = variable.split_once('=').unwrap();
        task.variables = vec![(name.into(), value.into())];
        let ran = [&mut task.hook("prolog"), &mut task.hook("epilog")].map(run);
        assert_eq!(node.run("check --reason").stdout, "", "{variable}: {ran:?}");
    }
}

#[test]
fn an_epilog_under_the_jobs_own_limit_leaves_the_verdict_to_the_sensor() {
    let node = cell();
    let task = task(&node, "1.1", asking("1", S));
    task.prolog().says_nothing();
    task.under_limit("epilog", "-f 0").exits(0);
    assert!(node.syslog.lines().concat().contains("outcome=fault"));
    node.run("check --reason").says_nothing();
}

#[test]
fn a_sick_card_is_the_hosts_fault_whatever_the_jobs_limits() {
    let node = cell();
    let (mut sensor, task) = (Sensor::start(&node), task(&node, "1.1", asking("4", S)));
    sensor.reports(IN);
    sicken(&node);
    let told = task.under_limit("prolog", "-t 600").exits(99).says("is faulty").stderr;
    assert!(!told.contains("own limits"), "{told}");
    sensor.reports(OUT);
}
