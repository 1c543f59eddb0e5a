//! What a job's owner is told of a card's health.

use std::fs;

use super::cards::*;
use crate::mig_jobs::instance;
use crate::node::*;

const MAY_BE_WRONG: &str = "so the job's results may be wrong or incomplete";

/// A Slurm batch job whose output file is named after it.
fn batch_job<'n>(node: &'n Node, id: u32) -> SlurmJob<'n> {
    chmod(&node.folder, 0o755);
    let file = node.path(&id.to_string());
    write(&file, "");
    std::os::unix::fs::chown(&file, Some(user_id()), None).unwrap();
    node.slurm_job(id, "0")
        .of_real_user()
        .with("SLURM_JOB_STDIN", "/dev/null")
        .with("SLURM_JOB_WORK_DIR", &node.folder)
        .with("SLURM_JOB_STDOUT", id.to_string())
}

fn told(node: &Node, id: u32) -> String {
    fs::read_to_string(node.path(&id.to_string())).unwrap()
}

fn told_after(xids: &[u32]) -> String {
    let node = node_with("");
    write(&node.path("kmsg"), "");
    let job = batch_job(&node, 1);
    job.prolog().says_nothing();
    xids.iter().for_each(|number| log_xid(&node, 0, *number));
    job.epilog();
    told(&node, 1)
}

#[test]
fn a_fault_is_one_line_with_its_meaning_for_the_results_and_no_remedy() {
    assert_eq!(
        told_after(&[79]),
        format!(
            "gpumode: on n1: during this job, {CARD} had Xid 79 (it has fallen off the bus), and failed, \
             {MAY_BE_WRONG}\n"
        )
    );
    let words = told_after(&[63, 94, 48, 154, 45]);
    assert!(words.lines().count() == 1 && words.contains("had Xid 48"), "{words}");
    assert!(!["recover", "reset", "harmed nothing"].iter().any(|it| words.contains(it)), "{words}");
}

#[test]
fn each_common_xid_is_explained() {
    for number in [13, 31, 43, 45, 62, 109, 137, 154] {
        let words = told_after(&[number]);
        assert!(
            words.contains(&format!("Xid {number} (")) && !words.contains("catalogue"),
            "{words}"
        );
    }
    assert!(told_after(&[94]).contains("memory error"));
    assert!(!told_after(&[137, 94]).contains("memory"));
}

#[test]
fn a_job_hears_of_no_xid_from_before_its_time() {
    let node = node_with("");
    log_xid(&node, 0, 31);
    for (id, request) in [(1, "gpu_mode=sharde"), (2, "")] {
        let job = batch_job(&node, id).with("SLURM_JOB_COMMENT", request);
        job.prolog().exits(0);
        job.epilog().exits(0);
        assert!(!told(&node, id).contains("Xid"), "{}", told(&node, id));
    }
    log_xid(&node, 0, 79);
    let job = batch_job(&node, 3);
    job.prolog().exits(1);
    job.epilog();
    assert!(!told(&node, 3).contains("during this job"), "{}", told(&node, 3));
}

#[test]
fn a_job_that_shares_a_card_hears_of_its_xid_though_another_job_has_joined_since() {
    for is_mig in [false, true] {
        let node = node_with("shared_gpus = true");
        write(&node.path("kmsg"), "");
        let job = |id| match is_mig {
            true => batch_job(&node, id).with("CUDA_VISIBLE_DEVICES", instance(0, 0)),
            false => batch_job(&node, id),
        };
        if is_mig {
            node.set(0, "mig", ["3g.20gb"]);
        }
        let (first, second) = (job(1), job(2));
        first.prolog().exits(0);
        log_xid(&node, 0, 31);
        second.prolog().exits(0);
        second.epilog().exits(0);
        first.epilog().exits(0);
        let words = told(&node, 1);
        assert!(words.contains("Xid 31") && words.contains("may be another job"), "{words}");
        assert_eq!(told(&node, 2), "");
    }
}
