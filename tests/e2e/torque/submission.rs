//! The shipped submit filter, run as qsub runs it.

use std::fs;
use std::fs::File;
use std::process::Command;

use super::harness::{job, replay};
use crate::harness::submission::*;
use crate::node::*;

fn filter_with(node: &Node, gpumode: &str, arguments: &str, script: &[u8]) -> std::process::Output {
    let shipped = fs::read_to_string(repository("hooks/torque/submit-filter")).unwrap();
    write(&node.path("job.sh"), script);
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &shipped.replace("/usr/bin/gpumode", gpumode), "filter"]);
    shell.args(arguments.split_whitespace()).env_remove("PBS_DPREFIX");
    shell.stdin(File::open(node.path("job.sh")).unwrap()).output().unwrap()
}

fn filter(node: &Node, arguments: &str, script: &str) -> Ran {
    filter_with(node, &command_text(node), arguments, script.as_bytes()).into()
}

#[test]
fn a_bad_request_is_refused_in_the_arguments_and_in_the_directives() {
    let node = site(POLICY);
    for (options, why) in [
        ("-l nodes=1:gpus=1,other=gpu_mode=typo", "gpu_mode may be shared or exclusive"),
        ("-l nodes=1:gpus=1 -l other=gpu_mps=no:gpu_power=9", "200 to 300 W"),
        ("-lnodes=1:gpus=1:shared -l other=gpu_mps=yes", "MPS needs exclusive mode"),
        ("-q debug@head -l nodes=1:ppn=2:gpus=1:shared", "gpu_mode may be exclusive"),
        ("-q debug -l procs=8,gpus=1:shared", "gpu_mode may be exclusive"),
        ("-l gres=matlab:1+gpus:2 -l other=gpu_mode=typo", "is not a GPU mode"),
        ("-L tasks=1:gpus=1 -l other=gpu_mode=typo", "is not a GPU mode"),
    ] {
        filter(&node, &format!("{options} job.sh"), "date\n").exits(255).says(why);
        filter(&node, "job.sh", &format!("#!/bin/sh\r\n#PBS {options}\r\n")).exits(255).says(why);
    }
}

#[test]
fn only_what_qsub_would_obey_counts() {
    let node = site(POLICY);
    let bad = "#PBS -l nodes=1:gpus=1,other=gpu_mode=typo\n";
    for (arguments, script) in [
        ("-l other=gpu_mode=shared", bad),
        ("-l nodes=1", bad),
        ("-C job.sh", bad),
        ("", &format!("date\n{bad}")),
        ("--help -l other=gpu_mode=typo", ""),
    ] {
        let ran = filter(&node, arguments, script).exits(0);
        assert_eq!((&*ran.stdout, &*ran.stderr), (script, ""));
    }
}

#[test]
fn the_script_gets_through_unchanged_whatever_is_broken() {
    let node = site("broken");
    let script =
        [b"#PBS -l nodes=1:gpus=1\r\n", &b"echo \xff\0\n".repeat(300_000)[..], b"end"].concat();
    for gpumode in [&*command_text(&node), "/no/such/gpumode", "false"] {
        let ran = filter_with(&node, gpumode, "job.sh", &script);
        assert!(ran.status.success() && ran.stdout == script, "{gpumode}");
    }
    let script = format!("#PBS -l nodes=1:gpus=1\n{}end", "date\n".repeat(300_000));
    let ran = run_with_input(&node, "submit-filter", &script).exits(0).says("accepted unchecked");
    assert!(ran.stdout == script);
}

#[test]
fn only_the_header_of_a_script_has_a_limit() {
    const LIMIT: usize = 1024 * 1024;
    let node = site(POLICY);
    let bad = "#PBS -l nodes=1:gpus=1,other=gpu_mode=typo\n";
    let filter = |rest: String| run_with_input(&node, "submit-filter", format!("{bad}{rest}"));
    for piece in ["#\n", "#PBS \\\n", "#é"] {
        filter(piece.repeat(LIMIT / piece.len())).exits(0).says("first command is not within");
    }
    filter("date\n".repeat(LIMIT)).exits(255).says("not a GPU mode");
}

#[test]
fn the_filter_and_the_prologue_agree_on_a_jobs_account() {
    let config = "torque.mom_sets_mode = false\npolicy.account.strict.allowed_modes = []";
    let [mut prologue, _] = job("1:gpus=1:shared", "", Some("node1-gpu0\n"));
    let node = site(config);
    filter(&node, "-l nodes=1:gpus=1:shared", "#PBS -A strict\n").exits(255).says("strict]");
    filter(&node, "-l nodes=1:gpus=1:shared -A free", "#PBS -A strict\n").exits(0);
    prologue["argv"][7] = "strict".into();
    replay(&node, &prologue, config).exits(1).says("under [policy.account.strict]");
    prologue["argv"][7] = "free".into();
    replay(&node, &prologue, config).exits(0);
}

#[test]
fn the_first_host_refuses_what_another_hosts_section_forbids() {
    let [prologue, _] = job("2:gpus=1:shared", "", Some("node1-gpu0\nnode2-gpu0\n"));
    let node = Node::new();
    replay(&node, &prologue, "node.node2.policy.allowed_modes = []").exits(1).says("node.node2");
    replay(&node, &prologue, "node.node3.policy.allowed_modes = []").exits(0);
}

#[test]
fn a_job_without_a_queue_is_judged_by_the_servers_default() {
    let node = Node::new();
    let config = "policy.queue.batch.allowed_modes = []";
    node.configure(&format!("torque.qstat = '{}'\n{config}", node.path("qstat").display()));
    let with_qstat = |kind: &str| {
        node.script("qstat", &format!("echo '  default_queue = batch'; {kind}"));
        filter(&node, "-l nodes=1:gpus=1:shared", "date\n")
    };
    with_qstat("echo '  queue_type = Execution'").exits(255).says("under [policy.queue.batch]");
    with_qstat("echo '  queue_type = Route'").exits(0);
    with_qstat("exit 1").exits(0);
}
