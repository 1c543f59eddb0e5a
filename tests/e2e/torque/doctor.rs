//! What `doctor` says of a mom's scripts and settings.

use super::harness::{install_node_check, node_check, run_job_through_mom_priv};
use crate::harness::doctor::{gpumode, minors};
use crate::node::*;

fn installed(settings: &str) -> Node {
    let node = Node::with_minors(&[2, 3, 0, 1]);
    make_folder(&node.path("mom_priv"));
    for name in ["prologue", "epilogue", "prologue.parallel", "epilogue.parallel"] {
        let shipped = std::fs::read_to_string(repository(&format!("hooks/torque/{name}"))).unwrap();
        let script = shipped.replace("/usr/bin/gpumode", &gpumode(&node));
        node.script(&format!("mom_priv/{name}"), &script);
    }
    let qstat = node.script("qstat", "echo Version: 6.1.3");
    node.configure(&format!("torque.qstat = '{}'\n{settings}", qstat.display()));
    run_job_through_mom_priv(&node);
    // GPUs that are not in `idle_mode` would be warnings too.
    node.run("recover").exits(0);
    write(&node.path("mom_priv/config"), install_node_check(&node));
    node_check(&node);
    node
}

fn doctor(node: &Node, words: &str) -> Ran {
    node.run(&format!("doctor --scheduler torque --home {} {words}", node.folder.display()))
}

#[test]
fn it_says_which_mode_gpus_go_back_to() {
    doctor(&installed(""), "").exits(0).says("last saw them idle").says("Warnings: 0.");
    doctor(&installed("idle_mode = 'shared'"), "").exits(0).says("Warnings: 0.");
    doctor(&installed("torque.mom_sets_mode = false"), "").exits(0).says("Warnings: 0.");
}

#[test]
fn the_table_follows_the_release_or_gpu_numbers() {
    assert_eq!(minors(&doctor(&installed(""), "--json").json()), [0, 1, 2, 3]);
    let node = installed("torque.gpu_numbers = 'nvml'");
    assert_eq!(minors(&doctor(&node, "--json").json()), [2, 3, 0, 1]);
    let node = installed("");
    node.script("qstat", "echo Version: 5.1.3");
    assert_eq!(minors(&doctor(&node, "--json").json()), [2, 3, 0, 1]);
    node.script("qstat", "echo Version: master");
    doctor(&node, "").exits(1).says("set torque.gpu_numbers");
}

#[test]
fn all_four_scripts_and_qstat_are_needed() {
    let node = installed("idle_mode = 'shared'");
    std::fs::remove_file(node.path("mom_priv/epilogue.parallel")).unwrap();
    std::fs::remove_file(node.path("qstat")).unwrap();
    std::fs::remove_file(node.path("spool/tallies/torque.prolog")).unwrap();
    chmod(&node.path("mom_priv/epilogue"), 0o644);
    write(&node.path("mom_priv/config"), install_node_check(&node) + "$prologalarm 10\n");
    doctor(&node, "")
        .exits(1)
        .says("epilogue.parallel is missing")
        .says("prolog has not been seen to run")
        .says("epilogue: it is not executable")
        .says("cannot find qstat")
        .says("Errors: 4. Warnings: 2.");
}

#[test]
fn a_script_that_does_not_pass_the_job_on_is_no_evidence() {
    let node = installed("idle_mode = 'shared'");
    std::fs::remove_file(node.path("spool/tallies/torque.prolog")).unwrap();
    node.script("mom_priv/prologue", &format!("{} prolog --scheduler torque", gpumode(&node)));
    run_job_through_mom_priv(&node);
    node.run("recover").exits(0);
    doctor(&node, "").exits(0).says("prolog has not been seen to run").says("Warnings: 1.");
}

#[test]
fn each_slip_in_the_node_check_is_found() {
    let node = installed("idle_mode = 'shared'");
    let sound = install_node_check(&node);
    for (from, to, status, said) in [
        ("$node_check_script", "#$node_check_script", 0, "$node_check_script is not set"),
        ("/node-check", "/absent", 1, "$node_check_script cannot run"),
        ("1,jobstart", "0,jobstart", 0, "never comes back"),
        ("1,jobstart", "jobstart", 0, "never comes back"),
        ("error true", "error false # true", 0, "$down_on_error is not true"),
        ("error true", "error\t1", 0, "Warnings: 0."),
    ] {
        write(&node.path("mom_priv/config"), sound.replace(from, to));
        doctor(&node, "").exits(status).says(said);
    }
    let stamp = std::fs::File::open(node.path("spool/tallies/torque.check")).unwrap();
    stamp.set_modified(std::time::UNIX_EPOCH).unwrap();
    doctor(&node, "").exits(0).says("has not run within an hour").says("Warnings: 1.");
}
