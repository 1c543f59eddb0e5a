//! `slurm.drain_reason`, with a stand-in for scontrol. The cluster suite has the real one.

use std::fs;

use serde_json::json;

use super::harness::{installed, with};
use crate::node::*;

const CARD: &str = "gpumode: GPU-a1b2c3d4 (0000:1b:00.0)";
const GATE: &str = "health.gate = 'fail'";

/// The stand-in keeps the node's reason in the file `reason`, and hangs while `deaf` exists.
fn node_with(settings: &str) -> Node {
    let node = Node::new();
    let body = r#"cd "${0%/*}"; echo "$@" >>asked
        [ ! -e deaf ] || exec sleep 600
        case $1:$3 in
        update:State=DRAIN) printf %s "${4#Reason=}" >reason ;;
        update:State=RESUME) rm reason ;;
        *)  echo "NodeName=$4 Arch=x86_64"
            [ ! -e reason ] || echo "   Reason=$(cat reason) [root@2026-01-01T00:00:00]"
            printf '   Comment=free text\nReason=gpumode: forged\n' ;;
        esac"#;
    node.script("scontrol", body);
    let folder = node.folder.display();
    node.configure(&format!(
        "slurm.drain_reason = true\nfeatures.scontrol = '{folder}/scontrol'\n{settings}"
    ));
    node
}

fn sick_node(settings: &str) -> Node {
    let node = node_with(settings);
    node.set(1, "health", json!({"remap_failure": true}));
    node
}

fn reason(node: &Node) -> String {
    fs::read_to_string(node.path("reason")).unwrap_or_default()
}

#[track_caller]
fn assert_reason(node: &Node, start: &str, cause: &str) {
    let reason = reason(node);
    assert!(reason.starts_with(start) && reason.contains(cause), "{reason:?}");
}

fn recover(node: &Node, words: &str) -> Ran {
    run(node.command(&format!("recover {words}")).env("SLURMD_NODENAME", "n1"))
}

#[test]
fn a_sick_card_drains_the_node_with_its_name_and_the_cause() {
    let node = sick_node(GATE);
    node.slurm_job(1, "0").prolog().exits(0);
    assert!(!node.path("asked").exists());
    node.slurm_job(2, "1").prolog().exits(1);
    assert_reason(&node, CARD, "row");
}

#[test]
fn a_fault_that_is_no_signal_names_its_card_too() {
    let node = node_with("");
    let job = node.slurm_job(1, "1").asking(S);
    node.quirk(SET, Some(1), json!({"fail": "no_permission"}));
    job.prolog().exits(1);
    assert_reason(&node, CARD, "no permission");

    fs::remove_file(node.path("reason")).unwrap();
    node.mend();
    job.prolog().exits(0);
    node.set(1, "state", "lost");
    job.epilog().exits(1);
    assert_reason(&node, CARD, "lost");
}

#[test]
fn a_driver_that_hangs_leaves_time_for_the_reason() {
    let node = node_with("timeout_seconds = 6");
    node.quirk(INIT, None, "hang");
    node.slurm_job(1, "1").asking(S).prolog().exits(1);
    assert_reason(&node, "gpumode: ", "no answer from");
}

#[test]
fn a_hook_that_fails_no_job_or_is_not_told_to_never_runs_scontrol() {
    let [warned, forgiven, unwanted, tried] =
        ["", &format!("{GATE}\non_fault = 'continue'"), GATE, GATE].map(sick_node);
    warned.slurm_job(1, "1").prolog().exits(0);
    forgiven.slurm_job(1, "1").prolog().exits(0);
    unwanted.reconfigure("slurm.drain_reason = true", "");
    unwanted.slurm_job(1, "1").prolog().exits(1);
    recover(&unwanted, "").exits(0);
    tried.slurm_job(1, "1").hook("prolog_slurmd", "prolog --dry-run").exits(1);
    tried.slurm_job(1, "1").hook("", "prolog").exits(1);
    tried.slurm_job(1, "1").with("SLURMD_NODENAME", "ALL").prolog().exits(1);
    for node in [warned, forgiven, unwanted, tried] {
        assert!(!node.path("asked").exists());
    }
}

#[test]
fn a_simulated_node_reaches_only_a_scontrol_that_the_site_names() {
    let node = sick_node(GATE);
    node.slurm_job(1, "1").simulated_prolog().exits(1);
    assert_reason(&node, CARD, "row");
    node.reconfigure("features.scontrol", "#");
    node.slurm_job(2, "1").simulated_prolog().exits(1);
    assert!(!fs::read_to_string(node.path("syslog")).unwrap().contains("drain reason"));
}

#[test]
fn anothers_reason_is_neither_overwritten_nor_resumed() {
    let node = sick_node(GATE);
    write(&node.path("reason"), "new fans, not gpumode: ask Bob");
    node.slurm_job(1, "1").prolog().exits(1);
    node.set(1, "health", json!({}));
    recover(&node, "").exits(0);
    assert_eq!(reason(&node), "new fans, not gpumode: ask Bob");
}

#[test]
fn a_controller_that_does_not_answer_changes_nothing_else() {
    let node = sick_node(&format!("{GATE}\ntimeout_seconds = 4"));
    let answered = node.slurm_job(1, "1").prolog().exits(1);
    let entries = node.history().len();
    node.syslog.lines();
    write(&node.path("deaf"), "");
    assert_eq!(node.slurm_job(2, "1").prolog().exits(1).stderr, answered.stderr);
    assert_eq!(node.history().len(), 2 * entries);
    let log = node.syslog.lines();
    assert!(log[0].contains("outcome=fault"), "{log:?}");
    assert!(log[1].contains("cannot set the node's drain reason: no answer from"), "{log:?}");
    recover(&node, "").exits(0).says("cannot tell whether the node is drained");
}

#[test]
fn recover_resumes_the_node_once_it_is_well_even_with_an_empty_spool() {
    let node = sick_node(GATE);
    node.slurm_job(1, "1").prolog().exits(1);
    fs::remove_dir_all(node.path("spool")).unwrap();
    recover(&node, "").exits(0).says("n1 stays drained").says("0000:1b:00.0");
    node.set(1, "health", json!({}));
    recover(&node, "--dry-run").exits(0).says("n1 would be resumed");
    assert_reason(&node, CARD, "row");
    recover(&node, "").exits(0).says("n1 is resumed");
    assert_eq!(reason(&node), "");
    recover(&node, "").exits(0).says("Nothing to do.");
}

#[test]
fn a_node_that_a_doubt_has_drained_stays_drained_while_the_doubt_lasts() {
    let node = node_with("on_doubt = 'fail'");
    node.slurm_files("", "nonsense");
    node.slurm_job(1, "1").prolog().exits(1);
    node.run("check").exits(3).says("gres.conf line 1");
    recover(&node, "").exits(0).says("n1 stays drained").says("gres.conf line 1");
    node.slurm_files("", "Name=gpu File=/dev/nvidia[0-3]");
    recover(&node, "").exits(0).says("n1 is resumed");
}

#[test]
fn recover_resumes_no_node_whose_sick_card_is_hidden_from_it() {
    let node = sick_node(GATE);
    node.slurm_job(1, "1").prolog().exits(1);
    node.set(1, "state", "hidden");
    let simulated = format!("--simulate {}", node.folder.display());
    recover(&node, &simulated).exits(0).says("n1 stays drained").says("outside any job");
}

#[test]
fn recover_finds_the_nodes_name_in_slurm_conf() {
    let node = node_with("");
    let host = nix::unistd::gethostname().unwrap();
    node.slurm_files(&format!("NodeName=n7 NodeHostname={}", host.display()), "");
    write(&node.path("reason"), "gpumode: a fault");
    run(node.command("recover").env("SLURM_CONF", node.path("slurm.conf"))).says("n7 is resumed");
}

#[test]
fn doctor_warns_if_the_gate_would_leave_a_job_held_or_ended() {
    let (node, no_hold) = (installed(), "SchedulerParameters=defer,nohold_on_prolog_fail");
    let warns = |lines: &str, remedy| with(&node, lines).exits(0).stdout.contains(remedy);
    assert!(!warns("", "nohold_on_prolog_fail"));
    node.configure(GATE);
    assert!(warns("PrologFlags=ForceRequeueOnFail", "add nohold_on_prolog_fail"));
    assert!(!warns(no_hold, "health.gate is"));
    assert!(warns("JobRequeue=0", "add ForceRequeueOnFail"));
    assert!(!warns("JobRequeue=0\nPrologFlags=ForceRequeueOnFail", "add ForceRequeueOnFail"));
}
