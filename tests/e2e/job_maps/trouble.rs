//! Folders that cannot be written or trusted, and files that are not gpumode's.

use std::os::unix::fs::symlink;

use super::*;

fn doctor(node: &Node) -> Ran {
    node.run("doctor --scheduler manual")
}

#[test]
fn a_folder_that_others_can_write_is_refused_and_costs_only_its_own_files() {
    let node = node_with_maps("");
    make_folder(&node.path("jobstats"));
    for mode in [0o777, 0o1777] {
        chmod(&node.path("jobstats"), mode);
        let job = node.slurm_job(1, "0").asking(S);
        job.prolog().exits(0).says("refusing usage.jobstats_dir");
        job.task_prolog().says_nothing();
        assert_eq!(listing(&node, "dcgm-exporter"), ["2=1\n"]);
        assert!(node.files_in("jobstats").is_empty());
        doctor(&node).says("usage.jobstats_dir is not safe for root");
        job.epilog().exits(0);
    }
    assert!(node.syslog.lines().iter().any(|line| line.contains("the job maps are out of date")));
}

#[test]
fn a_file_that_cannot_be_written_fails_no_job_and_doctor_and_recover_see_to_it() {
    let node = node_with_maps("");
    write(&node.path("jobstats"), "");
    make_folder(&node.path("dcgm-exporter"));
    make_folder(&node.path("dcgm-exporter/2"));
    node.slurm_job(1, "0,1").prolog().exits(0).says("dcgm-exporter/2: Is a directory");
    assert_eq!(listing(&node, "dcgm-exporter"), ["3=1\n"]);
    doctor(&node).says("jobstats is no folder").says("job maps that are out of date: 2");
    fs::remove_file(node.path("jobstats")).unwrap();
    fs::remove_dir(node.path("dcgm-exporter/2")).unwrap();
    node.run("recover").exits(0);
    assert_jobs(&node, [&[], &[], &[1], &[1]]);
    doctor(&node).says("the job maps for jobstats go to").says("for dcgm-exporter go to");
}

#[test]
fn a_lock_that_is_never_released_fails_no_job() {
    let node = node_with_maps("timeout_seconds = 8");
    node.slurm_job(1, "0").prolog().exits(0);
    let lock = fs::File::open(node.path("spool/locks/job-maps")).unwrap();
    lock.lock().unwrap();
    node.slurm_job(1, "0").epilog().exits(0).says("did not answer in time");
    node.assert_pristine();
}

#[test]
fn links_and_fifos_are_replaced_and_never_written_through() {
    let node = node_with_maps("");
    make_folder(&node.path("dcgm-exporter"));
    write(&node.path("precious"), "kept");
    for name in ["2", ".gpumode.draft", ".gpumode-dcgm-exporter.json"] {
        symlink(node.path("precious"), node.path("dcgm-exporter").join(name)).unwrap();
    }
    run(std::process::Command::new("mkfifo").arg(node.path("dcgm-exporter/3"))).exits(0);
    node.slurm_job(1, "0,1").prolog().says_nothing();
    assert_jobs(&node, [&[], &[], &[1], &[1]]);
    assert_eq!(fs::read_to_string(node.path("precious")).unwrap(), "kept");
}

#[test]
fn another_programs_files_stay_even_under_a_name_that_gpumode_once_used() {
    let node = node_with_maps("");
    node.slurm_job(1, "0").prolog().exits(0);
    node.slurm_job(1, "0").epilog().exits(0);
    let own = format!("jobstats/{}", uuid(0));
    let paths = ["dcgm-exporter/2", "dcgm-exporter/README", "jobstats/1", &own];
    paths.iter().for_each(|path| write(&node.path(path), "9\n"));
    node.run("recover --all").exits(0);
    assert!(paths.iter().all(|path| fs::read(node.path(path)).unwrap() == b"9\n"));
    doctor(&node).says("gpumode did not write: 2\n").says("gpumode did not write: 1, GPU-a0");
}
