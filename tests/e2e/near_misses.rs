//! Attempts at a request in a Slurm job's comment.

use crate::node::*;

#[test]
fn the_job_is_shown_the_right_spelling_and_an_ordinary_comment_earns_nothing() {
    let node = Node::new();
    for (comment, right) in [
        ("gpu_mode:prohibited", Some("gpu_mode=prohibited")),
        ("gpu_pwoer=300", Some("gpu_power=300")),
        ("run 7 --gpu-mps", Some("gpu_mps=yes")),
        ("testing the gpu model", None),
    ] {
        let job = node.slurm_job(1, "0").with("SLURM_JOB_COMMENT", comment);
        job.prolog().exits(0);
        let told = job.task_prolog().exits(0).stdout;
        let advice = told.lines().find_map(|line| line.split_once("a request looks like "));
        assert_eq!(advice.map(|(_, spelling)| spelling), right, "{told}");
        assert_eq!(node.modes(), [E; 4]);
        job.epilog().exits(0);
    }
}
