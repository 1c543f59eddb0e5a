//! Doubt about a job's cards drains nothing, and a missing card is no doubt.

use std::fs;

use crate::node::*;

const TWO_TYPES: &str =
    "Name=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=b File=/dev/nvidia[2-3]";

fn node_with(minors: &[u32], slurm_conf: &str, gres_conf: &str) -> Node {
    let node = Node::with_minors(minors);
    node.configure(SPARE_CONTROLLER);
    node.slurm_files(slurm_conf, gres_conf);
    node
}

#[test]
fn a_job_that_misses_a_site_default_is_told_and_on_doubt_can_make_it_a_fault() {
    let node = node_with(&[0, 1], "", "nonsense");
    node.configure("policy.partition.main.default_mode = 'shared'");
    let job = node.slurm_job(1, "0");
    job.prolog().exits(0);
    job.task_prolog().exits(0).says("without any site default").says("gres.conf line 1");
    job.epilog().says_nothing();
    assert!(node.syslog.lines()[0].contains("gres.conf line 1"));

    node.configure("on_doubt = 'fail'");
    node.slurm_job(2, "0").faults_with("gres.conf line 1");
}

#[test]
fn check_warns_for_just_as_long_as_the_doubt_lasts() {
    let node = node_with(&[0, 1], "", "Name=gpu File=/dev/nvidia0");
    node.slurm_job(1, "1").meets_doubt("gives this node only 1");
    assert_eq!(node.slurm_job(2, "0").cards(), [0]);
    node.run("check").exits(1).says("gives this node only 1");
    node.run("metrics").exits(0).says("gpumode_doubt 1");
    node.slurm_files("", "Name=gpu File=/dev/nvidia[0-1]");
    node.run("check").exits(0);
    node.run("metrics").exits(0).says("gpumode_doubt 0");
}

#[test]
fn a_doubt_that_check_cannot_test_ends_with_the_next_good_prolog_or_recover() {
    let node = Node::new();
    let mend: [&dyn Fn(); 2] =
        [&|| drop(node.slurm_job(2, "0").cards()), &|| drop(node.run("recover").exits(0))];
    for mend in mend {
        node.slurm_job(1, "0").hook("prolog_slurmd", "--bogus").exits(0);
        node.run("check").exits(1).says("bad command line");
        node.run("doctor").says("Remedy: mend that cause, then run gpumode recover");
        mend();
        node.run("check").exits(0);
    }
}

#[test]
fn a_missing_card_is_a_fault_whatever_the_job_asked() {
    for (slurm_conf, gres_conf, gpus, cause) in [
        ("", "Name=gpu File=/dev/nvidia[0,7]", "1", "/dev/nvidia7: no such GPU"),
        ("NodeName=n1 Gres=gpu:3", "AutoDetect=nvml", "0", "there are 2 of 3"),
        ("", "AutoDetect=nvidia", "2", "there are 2 of 3"),
    ] {
        node_with(&[0, 1], slurm_conf, gres_conf).slurm_job(1, gpus).prolog().exits(1).says(cause);
    }
    let node = node_with(&[0, 1], "", "nonsense");
    node.set(1, "state", "vanished");
    node.slurm_job(1, "0").simulated_prolog().exits(1).says("fewer GPUs than the kernel");
}

#[test]
fn a_listed_card_that_was_replaced_is_doubt_and_one_that_is_gone_is_a_fault() {
    let node = node_with(&[0, 1], "", "");
    node.configure(&format!("slurm.gpu_order = ['{}', '{}']", uuid(0), uuid(7)));
    node.slurm_job(1, "1").meets_doubt("list of cards is out of date");
    node.edit(|state| drop(state["gpus"].as_array_mut().unwrap().pop()));
    node.slurm_job(1, "1").faults_with("no such GPU");
}

#[test]
fn other_nodes_lines_may_have_any_mistake() {
    for line in ["NodeName=new[5-8 Name=gpu File=/dev/nvidia0", "NodeName=n2 Name gpu File=/dev/["]
    {
        let slurm_conf = format!("{line} Gres=gpu:many\nNodeName=n1 Gres=gpu:1");
        let node = node_with(&[0, 1], &slurm_conf, &format!("{line}\nName=gpu File=/dev/nvidia1"));
        assert_eq!(node.slurm_job(1, "0").cards(), [1], "{line}");
    }
}

#[test]
fn slurms_own_rounding_of_a_mig_profile_does_not_hide_the_whole_card() {
    let gres = "gpu:nvidia_a100_80gb_pcie:1,gpu:nvidia_a100_80gb_pcie_3g.39gb:2";
    let node = node_with(&[0, 1], &format!("NodeName=n1 Gres={gres}"), "AutoDetect=nvml");
    [0, 1].into_iter().for_each(|index| node.set(index, "name", "NVIDIA A100 80GB PCIe"));
    node.set(0, "mig", ["3g.40gb"; 2].as_slice());
    assert_eq!(node.slurm_job(1, "0").with("SLURM_JOB_START_TIME", "1").cards(), [1]);
}

#[test]
fn a_shard_of_a_mig_instance_is_skipped() {
    let slurm_conf = "NodeName=n1 Gres=gpu:a100:1,gpu:a100_3g.20gb:2,shard:12";
    let node = node_with(&[0, 1], slurm_conf, "AutoDetect=nvml");
    node.set(0, "mig", ["3g.20gb"; 2].as_slice());
    let job = |gpus| node.slurm_job(1, gpus).with("SLURM_JOB_START_TIME", "1").asking(S);
    job("1").prolog().exits(0);
    job("1").task_prolog().exits(0).says("it is a MIG instance");
    assert_eq!(node.calls(SET), 0);
    assert_eq!(job("0").cards(), [1]);
}

#[test]
fn the_device_file_of_wsl_means_the_only_card() {
    assert_eq!(node_with(&[0], "", "Name=gpu File=/dev/dxg").slurm_job(1, "0").cards(), [0]);
    node_with(&[0, 1], "", "Name=gpu File=/dev/dxg").slurm_job(1, "0").meets_doubt("/dev/dxg");
}

#[test]
fn inside_the_jobs_cgroup_all_its_types_are_served_if_slurm_manages_every_card() {
    for (gres, minors) in [("gpu:a100:2,gpu:v100:2", vec![1, 2]), ("gpu:a100:2,gpu:v100:1", vec![])]
    {
        let node = node_with(&[0, 1, 2, 3], &format!("NodeName=n1 Gres={gres}"), "AutoDetect=nvml");
        [2, 3].into_iter().for_each(|index| node.set(index, "name", "Tesla V100"));
        [0, 3].into_iter().for_each(|index| node.set(index, "state", "hidden"));
        node.slurm_job(1, "2").asking(S).simulated_prolog().exits(0);
        assert_eq!(node.minors_in(S), minors, "{gres}");
    }
}

#[test]
fn a_dynamic_node_without_gres_conf_serves_a_shard_where_every_order_agrees() {
    for (minors, served) in [([0, 1], vec![1]), ([1, 0], vec![])] {
        let node = node_with(&minors, "GresTypes=gpu,shard", "");
        fs::remove_file(node.path("gres.conf")).unwrap();
        for id in [1, 2] {
            let job = node.slurm_job(id, "1").with("SLURM_JOB_SLUID", format!("s8G5M22WGXB{id}00"));
            job.asking(S).simulated_prolog().exits(0);
        }
        assert_eq!(node.minors_in(S), served);
        // Neither shard takes the GPU from the other.
        served.iter().for_each(|minor| assert!(node.record(*minor)["holders"][1].is_object()));
    }
}

#[test]
fn several_types_need_the_nodes_line_in_slurm_conf() {
    let node = node_with(&[0, 1, 2, 3], "NodeName=other Gres=gpu:b:2,gpu:a:2", TWO_TYPES);
    node.slurm_job(1, "0").meets_doubt("slurm.gpu_order");
    let order = "slurm.gpu_order = ['/dev/nvidia2', '/dev/nvidia3', '/dev/nvidia0']";
    node.configure(&format!("{SPARE_CONTROLLER}\n{order}"));
    assert_eq!(node.slurm_job(1, "0").cards(), [2]);
}

#[test]
fn an_mps_job_gives_no_sign_of_whether_slurmd_has_nvml() {
    let gres_conf = "AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-2]";
    let node = node_with(&[1, 0, 2], "NodeName=n1 Gres=gpu:3,mps:300", gres_conf);
    let job = |gpus| node.slurm_job(1, gpus).with("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "0");
    job("0").meets_doubt("nothing shows which");
    assert_eq!(job("2").cards(), [2]);
}

#[test]
fn autodetect_full_serves_a_shard_only_where_both_its_plugins_agree() {
    for gres_conf in ["AutoDetect=full", "AutoDetect=\"Full,\""] {
        let node = node_with(&[1, 0, 2], "NodeName=n1 Gres=gpu:3,shard:6", gres_conf);
        node.slurm_job(1, "0").meets_doubt("AutoDetect=full");
        assert_eq!(node.slurm_job(1, "2").cards(), [2]);
        assert_eq!(node.slurm_job(1, "0").with("CUDA_VISIBLE_DEVICES", uuid(0)).cards(), [0]);
    }
}
