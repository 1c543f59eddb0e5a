//! What an epilog finds reaches the job's owner.

mod bad_files;
mod news;
mod report;

use std::fs;
use std::os::unix::fs::{chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::node::*;
use crate::{gridengine, mig_jobs, pbs, torque};

const EXPLAINED: &str = "had Xid 31 (a kernel used an address that it may not)";

/// What scontrol says of job 7, which is the last task of an array and so has the array's id.
const ARRAY: &str = "\
JobId=8 ArrayJobId=7 ArrayTaskId=11 JobName=my fit\n   BatchHost=n3\n\n\
JobId=7 ArrayJobId=7 ArrayTaskId=12 JobName=my fit\n   BatchHost=n2\n";

/// Returns the lines of configuration that the node now has.
fn watch(node: &Node) -> String {
    chmod(&node.folder, 0o755);
    write(&node.path("kmsg"), "");
    let scontrol = node.script("scontrol", r#"touch "$0.asked"; cat "$0.answer""#);
    let lines = format!("features.scontrol = '{}'", scontrol.display());
    node.configure(&lines);
    lines
}

/// The same, with `usage.summary` and `more`.
fn watch_and_report(node: &Node, more: &str) -> String {
    let lines = format!("{}\nusage.summary = true\n{more}", watch(node));
    node.configure(&lines);
    lines
}

fn own_name() -> String {
    nix::unistd::User::from_uid(nix::unistd::getuid()).unwrap().unwrap().name
}

fn xid_on_every_card(node: &Node, number: u32) {
    let record = |bus| format!("4,{bus},1,-;NVRM: Xid (PCI:0000:{bus:02x}:00): {number}, pid=7\n");
    write(&node.path("kmsg"), (0x1a..0x1e).map(record).collect::<String>());
}

fn users_file(node: &Node, name: impl AsRef<Path>) -> PathBuf {
    let file = node.folder.join(name);
    write(&file, "result\n");
    chown(&file, Some(user_id()), None).unwrap();
    file
}

/// Batch job 7, after its prolog.
fn started<'n>(node: &'n Node, stdout: &str) -> SlurmJob<'n> {
    let job = node.slurm_job(7, "0").of_real_user().asking(S).with("SLURM_JOB_STDIN", "/dev/null");
    let job = job.with("SLURM_JOB_WORK_DIR", &node.folder).with("SLURM_JOB_STDOUT", stdout);
    job.prolog().exits(0);
    job
}

#[track_caller]
fn assert_has_report(file: &Path) {
    let content = fs::read_to_string(file).unwrap();
    assert!(content.starts_with("result\n\nGPU usage of job "), "{file:?}: {content}");
    assert!(content.ends_with('\n') && content.matches("GPU usage").count() == 1, "{content}");
}
