//! Grid Engine's load sensor protocol.

use std::fs;

use serde_json::json;

use super::harness::Sensor;
use crate::node::*;

#[test]
fn it_reports_just_the_shipped_complexes_until_told_to_quit() {
    let node = Node::new();
    let mut sensor = Sensor::start(&node);
    let report = sensor.report();
    assert_eq!(
        report,
        "gpu_drained:0 gpu_healthy:1 gpu_count:4 gpu_free:4 gpu_model:a100 \
         gpu_memory:80G gpu_cc:9.0 gpu_mig:0 gpu_modes:shared+exclusive+prohibited "
    );
    let complexes = fs::read_to_string(repository("hooks/sensor/complexes")).unwrap();
    let declared = complexes.lines().filter(|line| !line.starts_with('#'));
    let reported = report.split_whitespace().map(|value| value.split(':').next());
    assert!(declared.map(|line| line.split(' ').next()).eq(reported));

    sensor.send("quit\n");
    wait_until("it has quit", || sensor.child.try_wait().unwrap().is_some());
    finish(sensor.child).says_nothing();
}

#[test]
fn it_stops_at_the_end_of_input_and_at_an_endless_line() {
    let node = Node::new();
    node.run("load-sensor").says_nothing();
    let mut sensor = Sensor::start(&node);
    sensor.send(&"x".repeat(5000));
    finish(sensor.child).exits(1).says("longer than 4096 bytes");
    assert_eq!(node.calls(INIT), 0);
}

#[test]
fn free_gpus_are_those_that_the_prolog_could_hand_out() {
    let node = Node::new();
    let mut sensor = Sensor::start(&node);
    node.prolog(1, "0", S).exits(0);
    sensor.reports("gpu_count:4 gpu_free:3");
    node.set(1, "mig", json!(["1g.5gb"]));
    sensor.reports("gpu_free:2");
    node.configure("gridengine.gpus = '0-2'");
    sensor.reports("gpu_free:1");

    let mut record = node.record(0);
    record["boot_id"] = json!("an earlier one");
    write(&node.record_path(0), record.to_string());
    sensor.reports("gpu_free:2");
}

#[test]
fn a_mixed_host_promises_what_every_gpu_has() {
    let node = Node::new();
    node.set(2, "name", "Tesla T4");
    node.set(2, "memory_mib", 15360);
    node.set(2, "compute_capability", json!([7, 5]));
    Sensor::start(&node).reports("gpu_model:a100+t4 gpu_memory:15G gpu_cc:7.5");
}

#[test]
fn a_fault_withdraws_the_facts_and_is_logged_once() {
    let node = Node::new();
    let mut sensor = Sensor::start(&node);
    node.set(0, "state", "lost");
    sensor.reports("gpu_healthy:0 gpu_count:3 gpu_free:3");
    sensor.reports("gpu_model:none gpu_memory:0G gpu_cc:0.0 gpu_mig:0 gpu_modes:none");
    node.set(0, "state", "ok");
    sensor.reports("gpu_healthy:1");
    let mut log = node.syslog.lines();
    log.retain(|line| line.contains("load-sensor"));
    assert!(log.len() == 2 && log[0].contains("lost") && log[1].contains("recovered"), "{log:?}");

    node.configure("typo = 1");
    sensor.reports("gpu_healthy:1 gpu_count:4");
    node.configure("on_doubt = 'fail'\ntypo = 1");
    sensor.reports("gpu_healthy:0 gpu_count:0 gpu_free:0");
}

#[test]
fn fewer_gpus_than_expected_are_a_fault() {
    for (minors, is_whole) in [(&[][..], false), (&[0, 1, 2], false), (&[0, 1, 2, 3], true)] {
        let node = Node::with_minors(minors);
        node.configure("expected_gpus = 4");
        let (healthy, count) = (u8::from(is_whole), minors.len());
        Sensor::start(&node).reports(&format!("gpu_healthy:{healthy} gpu_count:{count}"));
        for words in ["features", "features --weight", "features --slurm-conf"] {
            let ran = node.run(words).exits(i32::from(!is_whole));
            assert_eq!(ran.stdout.is_empty(), !is_whole);
            assert_eq!(ran.stderr.contains(" of 4 GPUs"), !is_whole);
        }
    }
}

#[test]
fn it_outlasts_a_hung_driver_and_leaves_no_worker_behind() {
    let node = Node::new();
    node.configure("timeout_seconds = 1");
    node.quirk(INIT, None, "hang");
    let mut sensor = Sensor::start(&node);
    for _ in 0..3 {
        sensor.reports("gpu_healthy:0 gpu_count:0");
    }
    node.mend();
    wait_until("it has recovered", || sensor.report().contains("gpu_healthy:1"));
    wait_until("it has reaped its workers", || sensor.children_after_report().is_empty());
}
