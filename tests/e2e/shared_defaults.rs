//! A site's default mode, on a GPU that jobs share.

use crate::node::*;

fn node(config: &str, gres: &str) -> Node {
    let node = Node::new();
    node.configure(config);
    node.slurm_files("", &format!("Name=gpu File=/dev/nvidia[0-3]\nName={gres} Count=400"));
    node
}

#[test]
fn a_default_gives_way_while_two_shard_jobs_are_on_the_gpu() {
    for config in ["policy.default_mode = 'exclusive'", "idle_mode = 'exclusive'"] {
        // Even a neighbour that asks for exclusive mode does not lock the first job out.
        for second in ["", "gpu_mode=exclusive"] {
            let node = node(config, "shard");
            let jobs =
                [node.slurm_job(1, "0"), node.slurm_job(2, "0").with("SLURM_JOB_COMMENT", second)];
            jobs[0].prolog().says_nothing();
            assert_eq!(node.modes()[0], E);
            jobs[1].prolog().exits(0);
            assert_eq!(node.modes()[0], S, "{config}");
            if !second.is_empty() {
                jobs[1].task_prolog().exits(0).says("the site's default locks no job out");
            }
            node.run("check").exits(0);
            jobs.iter().for_each(|job| job.epilog().says_nothing());
            node.assert_pristine();
        }
    }
}

#[test]
fn a_request_and_an_operators_pin_are_no_defaults() {
    let node = node("idle_mode = 'exclusive'", "shard");
    node.run("set --gpus 1 --mode prohibited").exits(0);
    for id in [1, 2] {
        node.slurm_job(id, "0").asking(E).prolog().says_nothing();
        node.slurm_job(id + 2, "1").prolog().exits(0);
    }
    assert_eq!(node.modes()[..2], [E, P]);
}

#[test]
fn jobs_with_slurms_gres_mps_keep_the_exclusive_mode_of_their_server() {
    for default in [E, P] {
        let node = node(&format!("policy.default_mode = '{default}'"), "mps");
        node.set(0, "mode", S);
        let jobs =
            [1, 2].map(|id| node.slurm_job(id, "0").with("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "0"));
        jobs.iter().for_each(|job| job.prolog().says_nothing());
        assert_eq!(node.modes()[0], E);
        jobs.iter().for_each(|job| job.epilog().says_nothing());
        assert_eq!(node.modes()[0], S);
    }
}
