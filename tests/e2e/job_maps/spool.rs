//! The files follow the spool through everything that changes it.

use serde_json::json;

use super::*;

#[test]
fn a_takeover_names_the_new_job_and_a_late_epilog_leaves_it() {
    let node = node_with_maps("");
    node.slurm_job(1, "0,1").prolog().exits(0);
    node.slurm_job(2, "1,2").prolog().exits(0);
    assert_jobs(&node, [&[2], &[], &[1], &[2]]);
    node.slurm_job(1, "0,1").epilog().exits(0);
    assert_jobs(&node, [&[2], &[], &[], &[2]]);
}

#[test]
fn a_shared_gpu_has_a_line_for_each_job_and_jobstats_gets_the_newest() {
    let node = node_with_maps("shared_gpus = true");
    (1..=3).for_each(|job| drop(node.slurm_job(job, "2").prolog().exits(0)));
    assert_jobs(&node, [&[1, 2, 3], &[], &[], &[]]);
    node.slurm_job(3, "2").epilog().exits(0);
    assert_jobs(&node, [&[1, 2], &[], &[], &[]]);
    node.slurm_job(1, "2").epilog().exits(0);
    assert_jobs(&node, [&[2], &[], &[], &[]]);
}

#[test]
fn recover_forget_and_sweep_clear_what_a_missed_epilog_left() {
    let node = node_with_maps("slurm.spare_controller = true");
    (1..=4).for_each(|job| node.slurm_job(job, &(job - 1).to_string()).prolog().says_nothing());
    node.run("recover --all --dry-run").exits(0);
    assert_jobs(&node, [&[3], &[4], &[1], &[2]]);
    node.run("recover --job 1").exits(0);
    assert_jobs(&node, [&[3], &[4], &[], &[2]]);
    node.run("sweep --scheduler slurm --grace 0 3 4").exits(0);
    assert_jobs(&node, [&[3], &[4], &[], &[]]);
    node.set(0, "state", "lost");
    node.run(&format!("recover --forget {}", uuid(2))).exits(0).says("dropped the record");
    assert_jobs(&node, [&[], &[4], &[], &[]]);
    node.run("recover --all").exits(0);
    assert_jobs(&node, IDLE);
}

#[test]
fn a_job_that_is_rolled_back_or_has_ended_on_a_broken_gpu_is_not_named() {
    let node = node_with_maps("");
    node.quirk(SET, Some(3), json!({"fail": "unknown"}));
    node.slurm_job(1, "0,1").asking(S).prolog().exits(1);
    node.slurm_job(2, "0").asking("typo").prolog().exits(0);
    assert_jobs(&node, IDLE);
    node.mend();
    let job = node.slurm_job(3, "1").asking(S);
    job.prolog().exits(0);
    assert_jobs(&node, [&[], &[], &[], &[3]]);
    node.reconfigure("usage.jobstats", "timeout_seconds = 2\nusage.jobstats");
    node.quirk(SET, Some(3), "hang");
    job.epilog().exits(1);
    assert_jobs(&node, IDLE);
}

#[test]
fn after_a_reboot_the_first_run_clears_every_card_whether_or_not_the_spool_is_left() {
    for keeps_spool in [true, false] {
        let node = node_with_maps("");
        node.slurm_job(1, "0,1").simulated_prolog().exits(0);
        node.edit(|state| state["boot_id"] = "second".into());
        if !keeps_spool {
            fs::remove_dir_all(node.path("spool")).unwrap();
        }
        node.slurm_job(2, "2").simulated_prolog().exits(0);
        assert_jobs(&node, [&[2], &[], &[], &[]]);
    }
}

#[test]
fn a_repeated_epilog_finishes_for_one_that_was_killed_after_its_last_change() {
    let node = node_with_maps("");
    let job = node.slurm_job(1, "0");
    job.prolog().exits(0);
    fs::remove_file(node.record_path(0)).unwrap();
    write(&node.path("jobstats/.gpumode.draft"), "half");
    job.epilog().says_nothing();
    assert_jobs(&node, IDLE);
}

#[test]
fn hooks_at_the_same_time_lose_no_job_and_a_reader_sees_only_whole_files() {
    let node = node_with_maps("shared_gpus = true");
    node.slurm_job(10, "2").prolog().exits(0);
    let lines = || {
        let text = fs::read_to_string(node.path("dcgm-exporter/0")).unwrap();
        assert!(text.starts_with("10\n") && text.ends_with('\n'), "{text:?}");
        let mut jobs = Vec::from_iter(text.lines().map(|line| line.parse::<u32>().unwrap()));
        jobs.sort();
        jobs
    };
    let together = |commands: Vec<String>| {
        let mut hooks = Vec::from_iter(commands.iter().map(|words| node.start(words)));
        wait_until("the hooks end", || {
            lines();
            hooks.iter_mut().all(|hook| hook.try_wait().unwrap().is_some())
        });
        hooks.into_iter().for_each(|hook| drop(finish(hook).exits(0)));
    };
    let prolog = |job| format!("prolog --job {job} --gpus 0,{}", job % 3 + 1);
    together((11..17).map(prolog).collect());
    assert_eq!(lines(), Vec::from_iter(10..17));
    together((11..17).map(|job| format!("epilog --job {job}")).chain([prolog(18)]).collect());
    assert_eq!(listing(&node, "dcgm-exporter"), ["0=10\n18\n", "1=18\n", "2=", "3="]);
}

#[test]
fn hooks_that_only_observe_write_the_files_too() {
    let node = node_with_maps("observe = true");
    // The second job runs in spite of a request that would have been refused.
    let jobs = [node.slurm_job(1, "0").asking(S), node.slurm_job(2, "2").asking("typo")];
    jobs.iter().for_each(|job| drop(job.prolog().exits(0)));
    assert_jobs(&node, [&[2], &[], &[1], &[]]);
    jobs.iter().for_each(|job| drop(job.epilog().exits(0)));
    assert_jobs(&node, IDLE);
    assert_eq!(node.calls(SET), 0);
}
