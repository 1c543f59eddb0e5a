//! `setup` says how to make the folder, and `doctor` tries it.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::process::Command;

use super::harness::*;
use crate::node::*;

const DOCTOR: &str = "doctor --scheduler manual";
const SOUND: &str = "Errors: 0. Warnings: 0.";
const ONE_WARNING: &str = "Errors: 0. Warnings: 1.";

#[test]
fn doctor_tries_the_folder_and_leaves_nothing_there() {
    assert!(!Node::new().run(DOCTOR).stdout.contains("site's folder"));
    let site = Site::new();
    let node = site.node(1);
    let files = || run(Command::new("find").arg(&site.folder)).stdout;
    for job in [1, 2] {
        let before = files();
        node.run(DOCTOR).exits(0).says("this node can write to").says(SOUND);
        assert_eq!(files(), before);
        node.run_job(&node.job(job, "0"));
    }
}

#[test]
fn doctor_names_what_is_wrong_with_the_folder_and_never_makes_it() {
    let site = Site::new();
    let node = site.node(1);
    for (mode, words) in [(0o555, "permission denied"), (0o777, "chmod go-w")] {
        chmod(&site.folder, mode);
        node.run(DOCTOR).exits(0).says(words).says(ONE_WARNING);
    }
    fs::remove_dir(&site.folder).unwrap();
    node.run(DOCTOR).exits(0).says("No such file").says("gpumode setup prints").says(ONE_WARNING);
    assert!(!site.folder.exists());
}

#[test]
fn a_folder_that_hangs_costs_doctor_one_finding() {
    let node = Node::new();
    node.configure(&format!("site_dir = {:?}\ntimeout_seconds = 3", node.path("stalled")));
    let ran = run(node.command(DOCTOR).env("LD_PRELOAD", node.stalling_library()));
    ran.exits(1).says("no answer from the file system of").says("Errors: 1. Warnings: 0.");
}

#[test]
#[ignore = "needs root"]
fn the_folder_that_setup_describes_satisfies_doctor_under_every_scheduler() {
    for scheduler in ["slurm", "pbs", "torque", "gridengine"] {
        let site = Site::new();
        let node = site.node(1);
        fs::remove_dir(&site.folder).unwrap();
        let steps = node.run(&format!("setup {scheduler}")).exits(0).stdout;
        let lines = steps.lines().filter(|line| line.contains("/shared/gpumode"));
        let lines = lines.map(|it| it.replace("/shared/gpumode", site.folder.to_str().unwrap()));
        let [make, setting] = Vec::from_iter(lines).try_into().unwrap();
        let make = make.replace("-o gpumode -g gpumode", &format!("-o {ACCOUNT} -g 61501"));
        run(Command::new("sh").args(["-c", &make])).says_nothing();
        node.configure(&setting);
        let ran = node.run(DOCTOR).says("the account 61500 and the group 61501 see everyone's");
        ran.says("users get copies").says(SOUND);
        node.run_job(&node.job(1, "0"));
        assert_eq!(site.folder.join("v1/nodes/n1.json").metadata().unwrap().gid(), 61501);
    }
}

#[test]
#[ignore = "needs root"]
fn doctor_sees_a_folder_that_is_roots_or_is_closed_to_users() {
    let site = Site::new();
    let node = site.node(1);
    run(&mut node.command_as_user(DOCTOR)).says("only root can try");
    chmod(&site.folder, 0o750);
    node.run(DOCTOR).says("users get no copies").says("permission denied").says(ONE_WARNING);
    assert_eq!(fs::read_dir(&site.folder).unwrap().count(), 0);
    chown(&site.folder, Some(0), None).unwrap();
    node.run(DOCTOR).says("belongs to root").says(ONE_WARNING);
}

#[test]
#[ignore = "needs root and libfuse3"]
fn doctor_takes_a_server_that_squashes_root_but_not_one_that_squashes_all() {
    let all_squash = "a file that uid 1 makes belongs to uid 61500";
    for (everyone, words) in [(String::new(), SOUND), (ACCOUNT.to_string(), all_squash)] {
        let site = Site::new();
        let node = site.node(1);
        site.through_file_server(&node, &everyone, &format!("gpumode {DOCTOR}"))
            .exits(0)
            .says(words);
        assert_eq!(fs::read_dir(&site.folder).unwrap().count(), 0);
    }
}
