//! PBS, as the binary sees it. The hook that calls it is tested in `mom_hook`.

use std::fs::File;

use serde_json::json;

use super::harness::pbs_node;
use crate::node::*;

fn run_pbs(node: &Node, words: &str) -> Ran {
    run(node.command(words).env("PBS_CONF_FILE", node.path("pbs.conf")))
}

fn placed(node: &Node, select: &str, vnodes: &str, hosts: &str) -> Ran {
    let gpu_ids = json!({"n1[0]": "gpu0", "n1[1]": uuid(1), "n1[2]": "2", "n1[3]": ""});
    let placement = json!({"host": "n1", "schedselect": select, "exec_vnode": vnodes, "exec_host2": hosts, "gpu_ids": gpu_ids});
    write(&node.path("placement"), placement.to_string());
    let mut prolog = node.command("prolog --scheduler pbs --job 1.head --placement");
    run(prolog
        .env("PBS_CONF_FILE", node.path("pbs.conf"))
        .stdin(File::open(node.path("placement")).unwrap()))
}

#[test]
fn the_cgroups_hooks_file_names_the_gpus_and_pbs_is_found_from_the_environment() {
    let node = pbs_node();
    for (list, minors) in [
        (format!("{}\\,{}", uuid(3), uuid(0)), &[0, 3][..]),
        ("1".into(), &[1]),
        (format!("MIG-ab,{}", uuid(2)), &[2]),
    ] {
        write(
            &node.path("aux/13[2].head.env"),
            format!("CUDA_VISIBLE_DEVICES={list}\nCUDA_DEVICE_ORDER=PCI_BUS_ID"),
        );
        run_pbs(&node, "prolog --job 13[2].head --request gpu_mode=shared").exits(0);
        assert_eq!(node.minors_in(S), minors);
        node.run("epilog --scheduler pbs --job 13[2].head").says_nothing();
        node.assert_pristine();
    }
}

#[test]
fn the_home_is_the_sites_then_the_moms_and_its_files_must_be_trusted() {
    let node = pbs_node();
    let words = "prolog --job 1 --request shared --dry-run";
    write(&node.path("aux/1.env"), "CUDA_VISIBLE_DEVICES=3");
    write(
        &node.path("pbs.conf"),
        format!("PBS_MOM_HOME={}\nPBS_HOME=/nowhere", node.folder.display()),
    );
    run_pbs(&node, words).exits(0).says("/dev/nvidia3");
    write(&node.path("pbs.conf"), "");
    run_pbs(&node, words).exits(3).says("set pbs.home");
    run_pbs(&node, "prolog --job 1").exits(0).says("set pbs.home");
    node.configure(&format!("pbs.home = '{}'", node.folder.display()));
    run_pbs(&node, words).exits(0).says("/dev/nvidia3");
    chmod(&node.path("aux/1.env"), 0o666);
    run_pbs(&node, words).exits(3).says("can be written by other users");
}

#[test]
fn a_host_takes_the_mode_and_the_vnodes_of_its_own_chunks() {
    for (select, vnodes, hosts, minors) in [
        (
            "2:ngpus=1:gpu_mode=prohibited+1:ngpus=2:gpu_mode=shared+1:ncpus=1:gpu_mode=typo",
            "(n10[0]:ngpus=1)+(n2[2]:ngpus=1)+(n1[0]:ncpus=1:ngpus=1+n1[1]:ngpus=1)+(n1[3]:ncpus=1)",
            "n10:15002/0+n2:15002/0+n1.site.example:15002/0*0+n1:15002/1",
            &[1, 2][..],
        ),
        (
            "1:note=\"a+1:gpu_mode=x\":gpu_mode='Shared':ngpus=1",
            "(n1[2]:ngpus=1)",
            "n1-ib:15002/0",
            &[0],
        ),
        ("9:ngpus=1:gpu_mode=shared", "(n1[0]:ngpus=1)", "n1/0", &[2]),
    ] {
        let node = pbs_node();
        placed(&node, select, vnodes, hosts).says_nothing();
        assert_eq!(node.minors_in(S), minors, "{select}");
    }
}

#[test]
fn with_nothing_that_names_the_gpus_it_says_so_and_changes_nothing() {
    let node = pbs_node();
    node.configure("policy.default_mode = 'shared'");
    for vnodes in ["(n1:ngpus=1)", "(n1[0]:ngpus=2)", "(n1[0]:ngpus=1+n1[3]:ngpus=1)"] {
        for (select, status) in [("1:ngpus=2", 0), ("1:ngpus=2:gpu_mode=shared", 3)] {
            placed(&node, select, vnodes, "n1/0")
                .exits(status)
                .says("aux/1.head.env")
                .says("is not one GPU with a gpu_id");
        }
    }
    assert_eq!(node.calls(SET), 0);
}

#[test]
fn a_host_without_gpus_of_the_job_has_nothing_to_do() {
    let node = pbs_node();
    node.configure("broken");
    placed(
        &node,
        "1:ncpus=1+1:ngpus=1:gpu_mode=typo",
        "(n1:ncpus=1:ngpus=0)+(n2:ngpus=1)",
        "n1/0+n2/0",
    )
    .says_nothing();
    assert_eq!(node.calls(""), 0);
}

#[test]
fn a_host_that_the_job_knows_by_another_name_is_not_passed_over() {
    let node = pbs_node();
    let prolog = || placed(&node, "1:ngpus=1:gpu_mode=shared", "(other:ngpus=1)", "other/0");
    prolog().exits(3).says("none of its vnodes is named after this host");
    write(&node.path("aux/1.head.env"), "CUDA_VISIBLE_DEVICES=3");
    prolog().says_nothing();
    assert_eq!(node.minors_in(S), [3]);
}

#[test]
fn a_file_that_names_no_gpu_is_not_called_missing() {
    let node = pbs_node();
    for (file, cause) in [
        ("CUDA_VISIBLE_DEVICES=", "CUDA_VISIBLE_DEVICES is empty in"),
        ("CUDA_VISIBLE_DEVICES=\"\"\nA=b", "CUDA_VISIBLE_DEVICES is empty in"),
        ("OFFLOAD_DEVICES=0", "has left no CUDA_VISIBLE_DEVICES in"),
    ] {
        write(&node.path("aux/1.head.env"), file);
        placed(&node, "1:ngpus=1:gpu_mode=shared", "(n1:ngpus=1)", "n1/0").exits(3).says(cause);
        placed(&node, "1:ngpus=1", "(n1:ngpus=1)", "n1/0").exits(0);
    }
    assert_eq!(node.calls(SET), 0);
}
