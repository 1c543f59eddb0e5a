//! The scripts that ship with gpumode.

use std::fs;
use std::process::Command;

use crate::node::*;

/// Runs one of hooks/slurm for a job on GPU 0, with a site's script that exits as told.
fn run_hook(node: &Node, hook: &str, mode: &str, site_status: i32) -> Ran {
    let gpumode = format!("'{BINARY}' --config '{}'", node.path("site.toml").display());
    let site = format!("sh -c 'echo site script ran; exit {site_status}'");
    let script = fs::read_to_string(repository(&format!("hooks/slurm/{hook}.sh"))).unwrap();
    let script = script
        .replace("/usr/bin/gpumode", &gpumode)
        .replace(&format!("/etc/slurm/site-{hook}"), &site);
    run(Command::new("/bin/sh")
        .args(["-c", &script])
        .envs(node.slurm_job(1, "0").asking(mode).variables))
}

#[test]
fn a_failing_site_epilog_does_not_skip_the_restore() {
    let node = Node::new();
    run_hook(&node, "prolog", S, 0).exits(0).says("site script ran");
    assert_eq!(node.modes()[0], S);
    run_hook(&node, "epilog", S, 7).exits(7);
    node.assert_pristine();
}

#[test]
fn a_failing_restore_does_not_skip_the_site_epilog() {
    let node = Node::new();
    run_hook(&node, "prolog", S, 0).exits(0);
    node.set(0, "state", "lost");
    run_hook(&node, "epilog", S, 0).exits(1).says("site script ran");
}

#[test]
fn after_a_failing_site_prolog_there_is_nothing_to_restore() {
    let node = Node::new();
    run_hook(&node, "prolog", S, 7).exits(7);
    node.assert_pristine();
}

#[test]
fn a_refusal_gets_through_a_site_task_prolog() {
    let node = Node::new();
    run_hook(&node, "task-prolog", "typo", 0).exits(0).says("site script ran");
    run_hook(&node, "prolog", "typo", 0).exits(0);
    run_hook(&node, "task-prolog", "typo", 0).exits(1).says("print gpumode: request refused");
}

#[test]
fn the_demo_takes_two_jobs_through_and_leaves_the_node_as_it_began() {
    let ran = run(Command::new("bash").arg(repository("examples/demo.sh")).env("GPUMODE", BINARY));
    let ran = ran
        .exits(0)
        .says("101 (alice)")
        .says("102 (bob)")
        .says("(exit status 3)")
        .says("\"baseline\"");
    let steps: Vec<&str> =
        ran.stdout.split("===").map(|step| step.split_once("\n\n").unwrap_or_default().1).collect();
    assert!(steps[1].contains("(empty)"));
    assert!(steps[steps.len() - 2].ends_with(steps[1]));
}
