//! What the hooks do about a sick card.

use std::fs::File;

use serde_json::json;

use super::cards::*;
use crate::gridengine::harness::{asking, cell, task};
use crate::node::*;
use crate::pbs::harness::pbs_node;
use crate::torque::harness::{job, replay};

const CAUSE: &str = "(0000:1a:00.0) has failed to remap a faulty memory row, so ask its supplier";
const CLOCK_REASONS: &str = "nvmlDeviceGetCurrentClocksThrottleReasons";

fn sicken(node: &Node, index: usize) {
    node.set(index, "health", json!({"remap_failure": true}));
}

#[test]
fn with_a_warning_gate_the_job_runs_and_the_finding_is_logged_recorded_and_told() {
    let node = node_with("health.gate = 'warn'");
    sicken(&node, 0);
    let job = node.slurm_job(1, "0").asking(S);
    job.prolog().exits(0);
    assert_eq!(node.minors_in(S), [0]);
    assert!(node.syslog.lines()[0].contains(CAUSE));
    assert!(node.history()[0]["message"].as_str().unwrap().contains(CAUSE));
    let told = job.task_prolog().exits(0);
    assert_eq!(
        told.stdout,
        format!("print gpumode: {CARD} is faulty, so this job may fail or give wrong results\n")
    );
    job.epilog().exits(0).says(CAUSE);
    assert_eq!(node.minors_in(S), [0; 0]);
}

#[test]
fn by_default_a_sick_card_is_each_schedulers_fault_and_changes_nothing() {
    type Prolog = fn(&Node) -> Ran;
    let cases: [(Node, Prolog, i32); 5] = [
        (Node::new(), |node| node.prolog(1, "0,1", S), 1),
        (Node::new(), |node| node.slurm_job(1, "0,1").asking(S).prolog(), 1),
        (cell(), |node| task(node, "1.1", asking("4", S)).prolog(), 1),
        (
            Node::new(),
            |node| {
                let [prologue, _] = job("1:gpus=1", ",other=gpu_mode=shared", Some("node1-gpu0"));
                replay(node, &prologue, "torque.mom_sets_mode = false")
            },
            2,
        ),
        (
            pbs_node(),
            |node| {
                write(&node.path("aux/1.env"), "CUDA_VISIBLE_DEVICES=2,3");
                let mut prolog = node.command("prolog --job 1 --request shared");
                run(prolog.env("PBS_CONF_FILE", node.path("pbs.conf")))
            },
            1,
        ),
    ];
    for (node, prolog, status) in cases {
        sicken(&node, 0);
        prolog(&node).exits(status).says("(0000:1a:00.0)");
        assert_eq!(node.calls(SET), 0);
        let logged = &node.syslog.lines()[0];
        assert!(logged.contains("outcome=fault") && logged.contains(CAUSE), "{logged}");
        assert!(node.modes().iter().all(|mode| mode == E) && node.files_in("spool").is_empty());
    }
}

#[test]
fn a_mistake_in_the_configuration_does_not_turn_the_gate_off() {
    let node = node_with("polcy.default_mode = 'shared'");
    sicken(&node, 0);
    node.slurm_job(1, "0").prolog().exits(1).says(CAUSE);
    node.slurm_job(2, "1").prolog().exits(0);
}

#[test]
fn an_epilog_restores_a_card_that_fell_sick_and_then_fails() {
    let node = node_with("");
    node.prolog(1, "0,1", S).says_nothing();
    sicken(&node, 0);
    node.epilog(1).exits(1).says(CAUSE);
    node.assert_pristine();
}

#[test]
fn with_on_fault_continue_the_job_gets_its_settings_on_a_sick_card() {
    let node = node_with("on_fault = 'continue'");
    sicken(&node, 0);
    node.prolog(1, "0", S).exits(0).says(CAUSE);
    assert_eq!(node.minors_in(S), [0]);
}

#[test]
fn with_the_gate_off_the_hooks_make_no_health_call() {
    let calls = ["FieldValues", "Sram", "CurrentClocks", "Temp", "CurrPcie", "NvLink", "GpuFabric"];
    for (gate, is_asked) in [("off", false), ("warn", true)] {
        let node = node_with(&format!(
            "health.gate = '{gate}'\nhealth.nvlinks = 18\nhealth.pcie_width = 16"
        ));
        sicken(&node, 0);
        log_xid(&node, 0, 79);
        for hook in [node.prolog(1, "0", S), node.epilog(1)] {
            assert_eq!(hook.exits(0).stderr.contains("Xid 79"), is_asked);
        }
        for call in calls {
            assert_eq!(node.calls(&format!("nvmlDeviceGet{call}")) > 0, is_asked, "{call}");
        }
    }
}

#[test]
fn another_gpus_sickness_never_fails_a_job() {
    let node = node_with("");
    sicken(&node, 1);
    log_xid(&node, 2, 79);
    node.set(3, "state", "lost");
    node.prolog(1, "0", S).says_nothing();
    node.epilog(1).says_nothing();
    node.prolog(2, "2", S).exits(1).says("Xid 79");
}

#[test]
fn gpumodes_own_choice_passes_over_a_sick_gpu() {
    let node = cell();
    sicken(&node, 0);
    log_xid(&node, 1, 79);
    let task = task(&node, "1.1", asking("2", S));
    task.prolog().says_nothing();
    assert_eq!(node.modes(), [E, E, S, S]);
}

#[test]
fn gpumodes_own_choice_passes_over_a_gpu_that_the_gate_would_fail_for_heat() {
    let node = cell();
    node.configure("health.levels.temperature = 'fail'");
    node.set(0, "health", json!({"temperature": 92}));
    task(&node, "1.1", asking("1", S)).prolog().says_nothing();
    assert_eq!(node.modes(), [E, S, E, E]);
}

#[test]
fn gpumodes_own_choice_waits_for_a_slowed_card_once_and_before_it_takes_the_lock() {
    let node = cell();
    let earlier = task(&node, "1.1", asking("1", S));
    earlier.prolog().says_nothing();
    (0..4).for_each(|index| node.set(index, "health", json!({"clock_reasons": 0x48})));
    let lock = File::open(node.path("spool/locks/allocation")).unwrap();
    lock.lock().unwrap();

    let before = node.calls(CLOCK_REASONS);
    let prolog = task(&node, "2.1", asking("1", S)).hook("prolog").spawn().unwrap();
    let reads = || node.calls(CLOCK_REASONS) - before;
    wait_until("each of the three free cards has been read twice", || reads() == 6);
    drop(lock);
    Ran::from(prolog.wait_with_output().unwrap()).exits(0).says("slowed down by heat");
    assert_eq!(reads(), 6);
}

#[test]
fn a_hook_near_its_deadline_does_not_wait_for_a_slowed_card() {
    let node = node_with("timeout_seconds = 1");
    node.set(0, "health", json!({"clock_reasons": 0x48}));
    node.quirk(INIT, None, json!({"delay_ms": 420}));
    let prolog = node.prolog(1, "0", S);
    assert!(node.calls(CLOCK_REASONS) < 2, "{prolog:?}");
    // A busy machine may use up the little time that is left.
    if !prolog.stderr.contains("within timeout_seconds (1)") {
        prolog.says_nothing();
        assert_eq!((node.calls(CLOCK_REASONS), node.modes()[0].as_str()), (1, S));
    }
}
