//! What a hook that fails tells Slurm, and how `recover` undoes that.

use std::fs;

use serde_json::json;

use super::controller::*;
use crate::node::*;

#[test]
fn a_sick_card_drains_the_node_with_its_name_and_the_cause() {
    let node = sick_node("");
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
    let settings =
        ["health.gate = 'warn'", "on_fault = 'continue'", "slurm.drain_reason = false", ""];
    let [warned, forgiven, unwanted, tried] = settings.map(sick_node);
    warned.slurm_job(1, "1").prolog().exits(0);
    forgiven.slurm_job(1, "1").prolog().exits(0);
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
    let node = sick_node("");
    node.slurm_job(1, "1").simulated_prolog().exits(1);
    assert_reason(&node, CARD, "row");
    node.reconfigure("features.scontrol", "#");
    node.slurm_job(2, "1").simulated_prolog().exits(1);
    assert!(!fs::read_to_string(node.path("syslog")).unwrap().contains("cannot tell slurm"));
}

#[test]
fn anothers_reason_is_neither_overwritten_nor_resumed() {
    let node = sick_node("");
    write(&node.path("reason"), "new fans, not gpumode: ask Bob");
    node.slurm_job(1, "1").prolog().exits(1);
    node.set(1, "health", json!({}));
    recover(&node, "").exits(0);
    assert_eq!(reason(&node), "new fans, not gpumode: ask Bob");
}

#[test]
fn a_controller_that_does_not_answer_changes_nothing_else() {
    let node = sick_node("timeout_seconds = 4");
    let answered = node.slurm_job(1, "1").prolog().exits(1);
    node.syslog.lines();
    write(&node.path("deaf"), "");
    assert_eq!(node.slurm_job(2, "1").prolog().exits(1).stderr, answered.stderr);
    assert_eq!(node.history().last().unwrap()["job"], "2");
    let log = node.syslog.lines();
    assert!(log[0].contains("outcome=fault"), "{log:?}");
    assert!(log[1].contains("cannot tell slurm of the fault: no answer from"), "{log:?}");
    recover(&node, "").exits(0).says("cannot tell whether the node is drained: no answer from");
}

#[test]
fn recover_resumes_the_node_once_it_is_well_even_with_an_empty_spool() {
    let node = sick_node("");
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
    let node = sick_node("");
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
fn a_prolog_drains_and_then_requeues_its_own_job_alone() {
    for (name, leader, requeued) in [("7", "", "7"), ("7_3", "", "7_3"), ("5+2", "5", "5")] {
        let node = sick_node("");
        write(&node.path("job"), format!("7 n[1-2] {name}"));
        node.slurm_job(7, "1").with("SLURM_HET_JOB_ID", leader).prolog().exits(1);
        assert_eq!(orders(&node), ["drain".to_owned(), format!("requeue {requeued}")]);
    }
}

#[test]
fn no_job_is_requeued_that_runs_elsewhere_or_has_ended_or_would_cost_a_spared_controller() {
    let [elsewhere, ended, spared] = ["", "", SPARE_CONTROLLER].map(sick_node);
    write(&elsewhere.path("job"), "7 n[2-3] 7");
    elsewhere.slurm_job(7, "1").prolog().exits(1);
    write(&spared.path("job"), "7 n1 7");
    spared.slurm_job(7, "1").prolog().exits(1);
    write(&ended.path("job"), "7 n1 7");
    ended.set(1, "health", json!({}));
    ended.slurm_job(7, "1").asking(S).prolog().exits(0);
    ended.set(1, "state", "lost");
    ended.slurm_job(7, "1").epilog().exits(1);
    for node in [elsewhere, ended, spared] {
        assert_eq!(orders(&node), ["drain"]);
    }
}

#[test]
fn a_job_is_requeued_only_once_from_a_fault_that_it_may_have_caused() {
    for (restarts, expected) in [("0", &["drain", "requeue 7"][..]), ("1", &["drain"])] {
        let node = node_with("");
        write(&node.path("job"), "7 n1 7");
        node.quirk(SET, Some(1), json!({"fail": "no_permission"}));
        let job = node.slurm_job(7, "1").with("SLURM_JOB_RESTART_COUNT", restarts);
        job.asking(S).prolog().exits(1);
        assert_eq!(orders(&node), expected);
    }
}
