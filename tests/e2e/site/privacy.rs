//! Who may read and change what in the site's folder.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown, lchown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::harness::*;
use crate::node::*;

const ALICE: u32 = 61000;
const BOB: u32 = 61001;
const EVERYONE: u32 = 61100;

fn bobs_job(node: &Member, id: u32) {
    node.run_job(
        &node.job(id, "1").with("SLURM_JOB_USER", "bob").with("SLURM_JOB_UID", BOB.to_string()),
    );
}

fn run_as(node: &Node, (uid, gid): (u32, u32), words: &str) -> Ran {
    run(node.command_as_user(words).uid(uid).gid(gid))
}

fn year(site: &Site) -> PathBuf {
    fs::read_dir(site.folder.join("v1/owners")).unwrap().next().unwrap().unwrap().path()
}

fn all_that_alice_reads(site: &Site) -> String {
    let mut grep = Command::new("grep");
    run(grep.args(["-Rs", "-D", "skip", ""]).arg(&site.folder).uid(ALICE).gid(EVERYONE)).stdout
}

#[test]
#[ignore = "needs root"]
fn a_user_sees_their_own_jobs_and_the_accounts_group_sees_all() {
    let site = Site::new();
    let (node, login) = (site.node(1), site.login_node());
    node.run_job(&node.job(1, "0"));
    bobs_job(&node, 2);
    node.health_check();

    let alice = (ALICE, EVERYONE);
    run_as(&login, alice, "usage --job 1").exits(0).says("job 1 on n1");
    run_as(&login, alice, "usage --job 2").exits(1).says("no GPU on record");
    run_as(&login, alice, "fleet").exits(3).says("may see the whole fleet");
    run_as(&login, (ALICE, ACCOUNT), "fleet").exits(0).says("1 node, 4 GPUs");
    for words in ["history --site --json", "history --site --totals"] {
        assert!(!run_as(&login, alice, words).exits(0).stdout.contains("bob"), "{words}");
    }
    run_as(&login, alice, "usage --since 1h --user bob").exits(1).says("only your own jobs");
    let files = all_that_alice_reads(&site);
    assert!(files.contains("alice") && !files.contains("bob"), "{files}");
    for operator in [(ALICE, ACCOUNT), (ACCOUNT, EVERYONE), (0, 0)] {
        run_as(&login, operator, "usage --job 2").exits(0);
        run_as(&login, operator, "history --site --totals").says("alice").says("bob");
    }
    let mut find = Command::new("find");
    run(find.arg(&site.folder).args(["-uid", "0", "-o", "-perm", "/022", "!", "-perm", "-1000"]))
        .says_nothing();
}

#[test]
#[ignore = "needs root"]
fn nothing_that_a_user_prepares_gets_them_anothers_entries_or_keeps_those_from_their_owner() {
    type Prepare = fn(&Path, &Path);
    let preparations: [Prepare; 4] = [
        |name, _| {
            (make_folder(name), chmod(name, 0o777), chown(name, Some(ALICE), None).unwrap()).2
        },
        |name, own| (symlink(own, name).unwrap(), lchown(name, Some(ALICE), None).unwrap()).1,
        |name, _| (write(name, ""), chown(name, Some(ALICE), None).unwrap()).1,
        // This is a folder that Bob had left open, which Alice has moved here.
        |name, _| (make_folder(name), chmod(name, 0o777), chown(name, Some(BOB), None).unwrap()).2,
    ];
    for prepare in preparations {
        let site = Site::new();
        let node = site.node(1);
        node.run_job(&node.job(1, "0"));
        let own = year(&site).join(ALICE.to_string());
        chmod(&own, 0o777);
        prepare(&year(&site).join(BOB.to_string()), &own);
        bobs_job(&node, 2);
        bobs_job(&node, 3);
        assert!(!all_that_alice_reads(&site).contains("bob"));
        let bobs = run_as(&site.login_node(), (BOB, EVERYONE), "history --site --json");
        assert_eq!(bobs.stdout.lines().count(), 4, "{bobs:?}");
        assert_eq!(fs::read_dir(year(&site)).unwrap().count(), 3);
    }
}

#[test]
#[ignore = "needs root"]
fn a_user_who_spoils_their_own_copy_changes_no_figure_and_holds_up_no_node() {
    for spoil in [
        "rm n1.jsonl; mkfifo n1.jsonl",
        "ln -sf ../../../nodes/n1.json n1.jsonl",
        "chmod 0 n1.jsonl .",
        "cat n1.jsonl n1.jsonl >copy.jsonl",
    ] {
        let site = Site::new();
        let node = site.node(1);
        node.run_job(&node.job(1, "0"));
        let own = year(&site).join(ALICE.to_string());
        assert_eq!(own.join("n1.jsonl").metadata().unwrap().uid(), ALICE);
        run(as_user("sh").args(["-ec", spoil]).current_dir(own)).exits(0);
        node.run_job(&node.job(2, "0"));
        node.run("check").exits(0);
        assert_eq!(site.lines_of("n1"), node.lines());
        assert_eq!(site.login_node().run("history --site --totals --json").json()["jobs"], 2);
    }
}

#[test]
#[ignore = "needs root"]
fn a_folder_that_another_user_could_replace_or_change_gets_nothing() {
    for is_parent in [true, false] {
        let site = Site::new();
        chmod(if is_parent { site.folder.parent().unwrap() } else { &site.folder }, 0o1777);
        let node = site.node(1);
        node.run_job(&node.job(1, "0"));
        node.run("check").exits(1).says("can be written by other users");
        assert_eq!(fs::read_dir(&site.folder).unwrap().count(), 0);
    }
}

#[test]
#[ignore = "needs root"]
fn folders_that_a_user_could_have_made_in_a_sticky_one_get_nothing() {
    let site = Site::new();
    let (node, inner) = (site.node(1), site.folder.join("inner"));
    chmod(site.folder.parent().unwrap(), 0o1777);
    make_folder(&inner);
    chown(&inner, Some(ACCOUNT), Some(ACCOUNT)).unwrap();
    node.configure(&format!("site_dir = {inner:?}"));
    node.run_job(&node.job(1, "0"));
    node.run("check").exits(1).says("any of them could make the folder");
    assert_eq!(fs::read_dir(&inner).unwrap().count(), 0);
}

#[test]
#[ignore = "needs root"]
fn more_jobs_make_no_more_files() {
    let site = Site::new();
    let node = site.node(1);
    let files = || run(Command::new("find").arg(&site.folder)).stdout;
    node.run_job(&node.job(1, "0"));
    let after_one = files();
    (2..6).for_each(|id| node.run_job(&node.job(id, "0,1")));
    assert_eq!(files(), after_one);
}

#[test]
#[ignore = "needs root and libfuse3"]
fn a_server_that_can_give_no_user_a_folder_gets_the_entries_and_no_pile_of_folders() {
    let site = Site::new();
    let node = site.node(1);
    let jobs = format!(
        "for job in 1 2 3; do
            gpumode prolog --job $job --user {ALICE} --gpus 0; gpumode epilog --job $job
            timeout 60 sh -c 'while [ -e spool/health/site-behind ]; do sleep 0.05; done'
        done"
    );
    site.through_file_server(&node, &ACCOUNT.to_string(), &jobs).exits(0);
    assert_eq!(site.login_node().run("history --site --json").stdout.lines().count(), 6);
    assert_eq!(fs::read_dir(year(&site)).unwrap().count(), 1);
}
