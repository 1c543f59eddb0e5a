//! The JSV's limits for each slot, by kind of host.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use super::jsv_harness::{assert_rejected, cell, verify};
use crate::harness::submission::*;
use crate::node::*;

const LIMITS: &str = "
[gridengine.slot_limits]
'@amd' = { h_vmem = '1G', gpu = 1, card = 1 }
'@xeon' = { h_vmem = '700M', gpu = 2, card = 1 }
";

fn asking(node: &Node, resources: &str) -> Vec<String> {
    verify(node, "client", &format!("PARAM l_hard {resources}"))
}

#[track_caller]
fn assert_steered(answer: &[String], queues: &str, master: &str) {
    let changes = [format!("PARAM q_hard {queues}"), format!("PARAM masterq {master}")];
    assert_eq!(answer, [&changes[0], changes[1].trim_end(), "RESULT STATE CORRECT"]);
}

#[test]
fn a_job_goes_anywhere_or_is_steered_or_is_refused_with_the_limit() {
    let node = cell(LIMITS);
    for resources in ["arch=x", "h_vmem=700M,gpu=1", "card=4;PARAM pe_min 4"] {
        assert_eq!(asking(&node, resources), ["RESULT STATE ACCEPT"]);
    }
    for (resources, queues) in
        [("h_vmem=1024M", "*@@amd"), ("h_vmem=1g;PARAM pe_min 8", "*@@amd"), ("g=2", "*@@xeon")]
    {
        assert_steered(&asking(&node, resources), queues, "");
    }
    for (resources, why) in [
        ("h_vmem=1025M", "h_vmem=1025M is over the limit for a slot: 1G on @amd, 700M on @xeon"),
        ("h_vmem=INFINITY", "1G on @amd"),
        ("h_vmem=1G,gpu=2", "700M on @xeon; gpu=2 is over the limit for a slot: 1 on @amd"),
        ("card=4;PARAM pe_min 3", "card=4 is over"),
        ("h_vmem=lots", "\"lots\" is not an amount"),
    ] {
        assert_rejected(&asking(&node, resources), why);
    }
}

#[test]
fn the_users_own_choice_of_hosts_is_narrowed_and_never_widened() {
    let node = cell(LIMITS);
    for (choice, queues, master) in [
        (";PARAM q_hard a.q,b.q@@xeon,c.q@@amd", "a.q@@amd,c.q@@amd", ""),
        (";PARAM q_hard a.q@A1,a.q@x1", "a.q@a1.site", ""),
        (";PARAM q_hard *@@rack", "*@a2.site", ""),
        (";PARAM q_hard a.q@?2*", "a.q@a2.site", ""),
        (";PARAM masterq m.q", "*@@amd", "m.q@@amd"),
        (",h=x1|a1", "*@@amd", ""),
        (",hostname=!x1", "*@@amd", ""),
    ] {
        assert_steered(&asking(&node, &format!("h_vmem=1G{choice}")), queues, master);
    }
    for (choice, why) in [
        (";PARAM q_hard a.q@@xeon", "700M on @xeon; it fits @amd, which -q leaves out"),
        (";PARAM masterq a.q@x1", "which -masterq leaves out"),
        (",hostname=x*", "which -l hostname leaves out"),
        (";PARAM q_hard a.q@@x*", "not clear which hosts \"@x*\""),
        (";PARAM q_hard a.q@a[12]", "no other pattern than *, ? and |, or one existing @group"),
        (";PARAM q_hard a.q@!x1", "no other pattern than *, ? and |"),
        (";PARAM q_hard a.q@@none", "one existing @group"),
    ] {
        assert_rejected(&asking(&node, &format!("h_vmem=1G{choice}")), why);
    }
    let many: Vec<String> = (0..999).map(|number| format!("queue{number}")).collect();
    let answer = asking(&node, &format!("h_vmem=1G;PARAM q_hard {}", many.join(",")));
    assert_rejected(&answer, "more than 4000 bytes");
}

#[test]
fn a_host_in_two_groups_has_the_limits_of_both() {
    let node = cell(&format!("{LIMITS}'@rack'.h_rt = '1:00:00'"));
    assert_steered(&asking(&node, "h_rt=3601,h_vmem=1G"), "*@a1.site", "");
    assert_rejected(&asking(&node, "h_vmem=2G"), "1G on @amd");
}

#[test]
fn without_qconf_a_job_must_wait_if_the_answer_could_change_its_verdict() {
    let node = cell(LIMITS);
    node.script("qconf", "echo denied >&2; exit 1");
    assert_eq!(asking(&node, "h_vmem=700M,gpu=1;PARAM pe_min 4"), ["RESULT STATE ACCEPT"]);
    assert_rejected(&asking(&node, "h_vmem=2G"), "1G on @amd");
    for resources in ["h_vmem=1G", "card=4;PARAM pe_min 4", "g=3"] {
        let answer = asking(&node, resources).concat();
        assert!(answer.starts_with("RESULT STATE REJECT_WAIT") && answer.ends_with("denied"));
    }
}

#[test]
fn the_server_answers_while_qconf_is_silent_and_collects_its_answer_later() {
    let node = cell(&format!("{LIMITS}'@rack'.h_rt = '1:00:00'"));
    let (qconf, gate) = (fs::read_to_string(node.path("qconf")).unwrap(), node.path("gate"));
    let (gate_text, folder) = (gate.display(), node.folder.display());
    let wait = format!("while [ -d {folder} ] && [ ! -e {gate_text} ]; do sleep 0.1; done");
    node.script("qconf", &format!("{wait}\n{qconf}"));
    let mut jsv = node.command("jsv").stdin(Stdio::piped()).spawn().unwrap();
    let mut answers = BufReader::new(jsv.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut ask = |resources: &str| {
        let job = format!("START\nPARAM CONTEXT server\nPARAM l_hard {resources}\nBEGIN\n");
        jsv.stdin.as_mut().unwrap().write_all(job.as_bytes()).unwrap();
        let mut answer = String::new();
        while !answer.contains("RESULT") {
            answer += &(answers.next().unwrap() + "\n");
        }
        answer
    };
    let (spread, overlapping) = ("card=4\nPARAM pe_min 4", "h_rt=3601,h_vmem=1G");
    for resources in [spread, overlapping] {
        assert!(ask(resources).contains("REJECT_WAIT"), "{resources}");
    }
    assert!(ask("h_vmem=700M").contains("CORRECT"));
    write(&gate, "");
    wait_until("it knows the complexes", || ask(spread).contains("CORRECT"));
    wait_until("it knows the groups", || ask(overlapping).contains("q_hard *@a1.site\n"));
    assert_eq!(fs::read_to_string(node.path("qconf.log")).unwrap().lines().count(), 4);
    drop(jsv.stdin.take());
    assert!(jsv.wait().unwrap().success());
}

#[test]
fn qconf_is_not_asked_again_for_each_job() {
    let node = cell(LIMITS);
    let jobs = "START\nPARAM l_hard h_vmem=1G\nBEGIN\n".repeat(50);
    assert_eq!(run_with_input(&node, "jsv", jobs).stdout.matches("*@@amd").count(), 50);
    assert_eq!(fs::read_to_string(node.path("qconf.log")).unwrap().lines().count(), 3);
}

#[test]
fn a_scoped_request_is_held_to_the_limits_and_steers_only_its_own_tasks() {
    let node = cell(LIMITS);
    for list in ["master_l_hard", "slave_l_hard", "global_l_hard"] {
        let answer = verify(&node, "client", &format!("PARAM {list} h_vmem=2G"));
        assert_rejected(&answer, "h_vmem=2G is over the limit for a slot");
    }
    for (lines, changes) in [
        ("master_l_hard h_vmem=1G;PARAM l_hard gpu=true", "masterq *@@amd"),
        ("master_l_hard h_vmem=1G;PARAM q_hard a.q", "masterq a.q@@amd"),
        ("master_l_hard h_vmem=1G;PARAM slave_l_hard g=2", "masterq *@@amd;slave_q_hard *@@xeon"),
        ("l_hard h_vmem=1G;PARAM slave_q_hard b.q", "q_hard *@@amd;masterq;slave_q_hard b.q@@amd"),
    ] {
        let answer = verify(&node, "client", &format!("PARAM {lines}")).join(";");
        assert_eq!(answer.replace("PARAM ", ""), format!("{changes};RESULT STATE CORRECT"));
    }
}
