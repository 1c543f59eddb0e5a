//! Failures that sites have reported of other hooks. The right outcomes are model-labelled.

use serde_json::json;

use crate::node::*;

/// <https://github.com/PrincetonUniversity/jobstats/issues/34>
#[test]
fn slurms_gpu_0_is_nvidia0_though_nvml_calls_it_6() {
    let node = Node::with_minors(&[2, 3, 4, 5, 6, 7, 0, 1]);
    node.slurm_files("", "Name=gpu File=/dev/nvidia[0-7]");
    node.slurm_job(1, "0").asking(S).prolog().says_nothing();
    assert_eq!(node.modes(), [E, E, E, E, E, E, S, E]);
}

/// <https://github.com/guilbaults/slurm-job-exporter/issues/63>
#[test]
fn a_number_from_inside_the_jobs_cgroup_is_not_a_physical_one() {
    let node = Node::new();
    assert_eq!(node.slurm_job(1, "1").with("CUDA_VISIBLE_DEVICES", "0").cards(), [1]);
    [0, 2, 3].into_iter().for_each(|index| node.set(index, "state", "hidden"));
    assert_eq!(node.slurm_job(1, "1").with("CUDA_VISIBLE_DEVICES", "0").cards(), [1]);
}

/// <https://github.com/SlinkyProject/slurm-operator/pull/112>
#[test]
fn uuids_from_slurm_25_11_win_over_its_numbers() {
    let node = Node::new();
    let uuids = format!("{},{}", uuid(3), uuid(2));
    assert_eq!(node.slurm_job(1, "0,1").with("CUDA_VISIBLE_DEVICES", &uuids).cards(), [2, 3]);
    assert_eq!(
        node.slurm_job(1, "0,1")
            .with("CUDA_VISIBLE_DEVICES", &uuids)
            .with("SLURM_CONF", "")
            .cards(),
        [2, 3]
    );
}

/// Torque once failed to reset a GPU when the last job that shared it ended.
#[test]
fn a_shared_gpu_is_restored_once_by_whichever_job_ends_last() {
    for [first, last] in [[1, 2], [2, 1]] {
        let node = Node::new();
        let job =
            |id| node.slurm_job(id, "0").asking(S).with("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "0");
        job(1).prolog().says_nothing();
        job(2).prolog().says_nothing();
        job(first).epilog().says_nothing();
        assert_eq!(node.modes()[0], S);
        job(last).epilog().says_nothing();
        node.assert_pristine();
        assert_eq!(node.calls(SET), 2);
    }
}

/// <https://github.com/nebius/nebius-solutions-library/pull/265>
#[test]
fn a_failure_is_explained_in_one_log_line_without_asking_the_controller() {
    let node = Node::new();
    node.configure("slurm.drain_reason = false");
    for program in ["scontrol", "squeue"] {
        node.script(program, &format!(": >{}", node.path("called").display()));
    }
    node.quirk(SET, Some(1), json!({"fail": "gpu_lost"}));
    node.slurm_job(77, "0,1").asking(S).with("PATH", &node.folder).prolog().exits(1);
    let lines = node.syslog.lines();
    assert_eq!(lines.len(), 1);
    assert!(
        ["job=77", &uuid(1), "the GPU is lost"].iter().all(|part| lines[0].contains(part)),
        "{lines:?}"
    );
    assert!(!node.path("called").exists());
}

/// <https://github.com/NVIDIA/gpu-monitoring-tools/issues/46>
#[test]
fn a_call_that_never_returns_fails_by_the_deadline_and_keeps_the_record() {
    let node = Node::new();
    let job = node.slurm_job(1, "0").asking(S);
    job.prolog().exits(0);
    node.configure("timeout_seconds = 2");
    node.quirk("nvmlDeviceGetComputeMode", None, "hang");
    job.epilog().exits(1).says("within timeout_seconds");
    assert_eq!(node.record(0)["baseline"]["mode"], E);
}
