//! Each file's name and text.

use std::os::unix::fs::MetadataExt;

use super::*;
use crate::mig_jobs::instance;

#[test]
fn a_file_is_named_for_the_card_and_not_for_slurms_number() {
    let node = node_with_maps("");
    let job = node.slurm_job(42, "0");
    job.prolog().says_nothing();
    assert_eq!(listing(&node, "dcgm-exporter"), ["2=42\n"]);
    assert_eq!(listing(&node, "jobstats"), [format!("{}=42 61000\n", uuid(0))]);
    let mode = |path| node.path(path).metadata().unwrap().mode() & 0o777;
    assert_eq!([mode("jobstats"), mode("dcgm-exporter/2")], [0o755, 0o644]);
    job.epilog().says_nothing();
    assert_eq!(listing(&node, "dcgm-exporter"), ["2="]);
    assert_eq!(listing(&node, "jobstats"), [""; 0]);
    node.assert_pristine();
}

#[test]
fn a_cgroup_or_a_vanished_card_does_not_shift_the_index() {
    for state in ["hidden", "denied", "vanished"] {
        let node = node_with_maps("");
        node.set(0, "state", state);
        node.slurm_job(1, "1").simulated_prolog().exits(0);
        assert_jobs(&node, [&[], &[], &[], &[1]]);
    }
}

#[test]
fn an_unknown_index_is_never_guessed() {
    let node = node_with_maps("");
    let job = node.slurm_job(1, "0").with("CUDA_VISIBLE_DEVICES", uuid(0));
    job.simulated_prolog().says_nothing();
    node.simulate("recover --all").exits(0);
    node.quirk("nvmlDeviceGetIndex", None, serde_json::json!({"fail": "unknown"}));
    job.simulated_prolog().exits(0).says("has no known index");
    assert_eq!(listing(&node, "dcgm-exporter"), ["2="]);
    assert_eq!(listing(&node, "jobstats").len(), 1);
}

#[test]
fn a_mig_instance_has_its_gpu_instances_id_and_its_own_uuid() {
    let node = node_with_maps("");
    // The second instance of /dev/nvidia1, which is NVML's card 3, is GPU instance 2.
    node.set(3, "mig", ["3g.20gb"; 2].as_slice());
    node.slurm_files(
        "",
        "Name=gpu MultipleFiles=/dev/nvidia1,/dev/nvidia-caps/nvidia-cap[147-148]
         Name=gpu MultipleFiles=/dev/nvidia1,/dev/nvidia-caps/nvidia-cap[156-157]",
    );
    node.slurm_job(1, "0").prolog().exits(0);
    let neighbour = format!("{}=1 61000\n", instance(1, 0));
    for name in [instance(1, 1), format!("MIG-{}/2/0", uuid(1)), "1".to_owned()] {
        let job = node.slurm_job(2, "1").with("CUDA_VISIBLE_DEVICES", &name);
        job.prolog().exits(0);
        assert_eq!(listing(&node, "dcgm-exporter"), ["3.1=1\n", "3.2=2\n"], "{name}");
        let own = format!("{}=2 61000\n", instance(1, 1));
        assert_eq!(listing(&node, "jobstats"), [&*neighbour, &own]);
        job.epilog().exits(0);
        assert_eq!(listing(&node, "dcgm-exporter"), ["3.1=1\n", "3.2="]);
        assert_eq!(listing(&node, "jobstats"), [&*neighbour]);
    }
    node.slurm_job(3, "0").with("SLURM_JOB_START_TIME", "9").prolog().exits(0);
    assert_eq!(listing(&node, "dcgm-exporter"), ["3.1=3\n", "3.2="]);
    node.run("recover --all").exits(0);
    assert_jobs(&node, IDLE);
}

/// The jobs that `status` shows on NVML's card 3.
fn jobs_in_status(node: &Node) -> Vec<String> {
    let row = node.run("status --json").exits(0).json()["gpus"][3].take();
    assert_eq!(row["state"], "mig");
    let jobs = row["holders"].as_array().unwrap().iter();
    jobs.map(|holder| holder["job"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_file_line_with_only_a_capability_file_names_the_card_and_the_instance() {
    // A slurmd that was built without NVML ignores AutoDetect, and sets every vendor's variable.
    for autodetect in ["", "AutoDetect=nvml"] {
        let node = node_with_maps("");
        node.set(3, "mig", ["3g.20gb"; 2].as_slice());
        let files = "Name=gpu File=/dev/nvidia-caps/nvidia-cap[157,148]";
        node.slurm_files("", &format!("{autodetect}\n{files}"));
        let job = |id, gpus| node.slurm_job(id, gpus).with("ROCR_VISIBLE_DEVICES", gpus);
        job(1, "0").prolog().exits(0);
        job(2, "1").prolog().exits(0);
        assert_eq!(listing(&node, "dcgm-exporter"), ["3.1=2\n", "3.2=1\n"]);
        assert_eq!(listing(&node, "jobstats")[0], format!("{}=2 61000\n", instance(1, 0)));
        node.run("status").says("1 (alice)").says("2 (alice)");
        node.run("check").exits(0).says("1 held");
        job(1, "0").epilog().says_nothing();
        assert_eq!(jobs_in_status(&node), ["2"]);
    }
}

#[test]
fn a_job_with_a_whole_card_in_mig_mode_has_all_its_instances_unless_others_may_have_some() {
    let listed = "slurm.gpu_order = ['/dev/nvidia1', '/dev/nvidia1']";
    for config in ["", "shared_gpus = true", listed] {
        let node = node_with_maps(config);
        node.set(3, "mig", ["3g.20gb"; 2].as_slice());
        let prolog = node.slurm_job(2, "1").prolog().exits(0);
        if config.is_empty() {
            assert_eq!(listing(&node, "dcgm-exporter"), ["3.1=2\n", "3.2=2\n"]);
        } else {
            prolog.says("its instances on GPU-a1");
            assert_jobs(&node, IDLE);
        }
        assert_eq!(jobs_in_status(&node), ["2"]);
    }
}

#[test]
fn jobstats_gets_the_jobs_number_and_a_uid_where_the_scheduler_gives_names() {
    let node = node_with_maps("");
    node.run("prolog --job 7.head --user root --gpus 0").says_nothing();
    node.run("prolog --job 8[1] --user no-such-user --gpus 0000:1b:00.0").says_nothing();
    let expected = [format!("{}=7 0\n", uuid(2)), format!("{}=8\n", uuid(3))];
    assert_eq!(listing(&node, "jobstats"), expected);
    assert_eq!(listing(&node, "dcgm-exporter"), ["0=7.head\n", "1=8[1]\n"]);
    // The driver is asked only for the card that was not opened by its index.
    assert_eq!(node.calls("nvmlDeviceGetIndex"), 1);
    node.run("prolog --job trial --gpus 0").exits(0);
    assert_eq!(listing(&node, "jobstats"), expected[1..]);
}

#[test]
fn nothing_is_written_without_the_keys_or_gpus_or_in_a_dry_run() {
    let node = Node::new();
    node.slurm_job(1, "0").prolog().says_nothing();
    assert!(node.calls("nvmlDeviceGetIndex") == 0 && !node.path("spool/locks/job-maps").exists());

    let node = node_with_maps("");
    node.slurm_job(1, "").prolog().says_nothing();
    node.slurm_job(1, "").epilog().says_nothing();
    node.run("prolog --dry-run --job 2 --gpus 0").exits(0);
    node.epilog(2).says_nothing();
    assert!(["spool", "jobstats", "dcgm-exporter"].iter().all(|name| !node.path(name).exists()));
}

#[test]
fn a_simulation_stays_in_its_folder() {
    let node = node_with_maps("");
    node.reconfigure("/jobstats'", "/real'");
    node.slurm_job(1, "0").simulated_prolog().says_nothing();
    assert_jobs(&node, [&[], &[], &[1], &[]]);
    assert!(!node.path("real").exists());
}
