//! Jobs whose epilogs left no entry count in the totals, once, as untimed.

use std::fs;

use serde_json::{Value, json};

use crate::mig_jobs::{instance, split};
use crate::node::*;

const DAY: u64 = 24 * 3600;
const NOTHING: [u64; 3] = [0; 3];

/// The jobs, how often one was untimed on a GPU, and the whole GPU hours.
fn total(node: &Node, words: &str) -> [u64; 3] {
    let printed = node.simulate(&format!("history --totals --json {words}")).exits(0).stdout;
    let rows = Vec::from_iter(printed.lines().map(|line| line.parse::<Value>().unwrap()));
    let sum = |field| rows.iter().filter_map(|row| row[field].as_f64()).sum::<f64>() as u64;
    ["jobs", "untimed", "gpu_hours"].map(sum)
}

/// The same from copies, which the spool says nothing of.
fn total_of_files(node: &Node, names: &[&str], words: &str) -> [u64; 3] {
    let paths = Vec::from_iter(names.iter().map(|name| node.path(name).display().to_string()));
    total(node, &format!("{words} --file {}", paths.join(" ")))
}

fn total_of_copy(node: &Node) -> [u64; 3] {
    total_of_files(node, &["history.jsonl"], "")
}

fn start(node: &Node, job: u32, gpus: &str) {
    node.simulate(&format!("prolog --job {job} --user alice --gpus {gpus}")).exits(0);
}

fn end(node: &Node, job: u32) {
    node.simulate(&format!("epilog --job {job}")).exits(0);
}

/// Runs the epilog, and returns the lines that it would have added if it had not been killed.
fn end_unlogged(node: &Node, job: u32) -> Vec<u8> {
    let before = fs::read(node.path("history.jsonl")).unwrap();
    end(node, job);
    let added = fs::read(node.path("history.jsonl")).unwrap().split_off(before.len());
    write(&node.path("history.jsonl"), before);
    added
}

fn reboot(node: &Node) {
    fs::remove_dir_all(node.path("spool")).unwrap();
    node.edit(|state| state["boot_id"] = json!(format!("after {}", state["boot_id"])));
}

#[test]
fn a_reboot_loses_no_job_on_whole_cards_shared_cards_or_instances() {
    let node = split("shared_gpus = true");
    for (job, gpus) in [(1, "0"), (1, "0"), (2, "0"), (3, &format!("0,{}", instance(1, 0)))] {
        start(&node, job, gpus);
    }
    assert_eq!([total(&node, ""), total_of_copy(&node)], [NOTHING; 2]);
    reboot(&node);
    assert_eq!(total(&node, ""), [3, 4, 0]);
    assert_eq!(
        [total(&node, "--job 3"), total(&node, "--gpu /dev/nvidia1")],
        [[1, 2, 0], [1, 1, 0]]
    );
    assert_eq!(total(&node, "--user bob"), NOTHING);
    node.simulate("usage --job 3").exits(0).says("2 GPUs").says("epilog did not run");

    // A scheduler may run the epilog after the reboot, and then run the job again.
    end(&node, 1);
    start(&node, 1, "3");
    assert_eq!([total(&node, ""), total_of_copy(&node)], [[3, 4, 0]; 2]);
    node.pass_time(3600);
    end(&node, 1);
    assert_eq!([total(&node, ""), total_of_copy(&node)], [[3, 4, 1]; 2]);
}

#[test]
fn a_card_without_a_compute_mode_loses_no_job() {
    let node = Node::new();
    node.quirk("nvmlDeviceGetComputeMode", None, json!({"fail": "not_supported"}));
    start(&node, 1, "0");
    node.pass_time(3600);
    end(&node, 1);
    assert_eq!(total(&node, ""), [1, 0, 1]);
}

#[test]
fn a_copy_shows_a_killed_epilog_once_the_card_has_no_older_job_and_never_a_running_job() {
    for gpus in [["0"; 4].map(str::to_owned), [0, 1, 0, 1].map(|place| instance(1, place))] {
        let node = split("shared_gpus = true");
        start(&node, 1, &gpus[0]);
        start(&node, 2, &gpus[1]);
        end_unlogged(&node, 2);
        node.pass_time(3600);
        start(&node, 3, &gpus[2]);
        start(&node, 9, "3");
        assert_eq!([total(&node, ""), total_of_copy(&node)], [[1, 1, 0], NOTHING]);
        end(&node, 1);
        start(&node, 4, &gpus[3]);
        assert_eq!([total(&node, ""), total_of_copy(&node)], [[2, 1, 1]; 2]);
    }
}

#[test]
fn an_epilogs_entry_that_comes_after_the_next_prologs_counts_alone() {
    let node = Node::new();
    start(&node, 1, "0");
    node.pass_time(3600);
    let slow = end_unlogged(&node, 1);
    start(&node, 2, "0");
    write(
        &node.path("history.jsonl"),
        [fs::read(node.path("history.jsonl")).unwrap(), slow].concat(),
    );
    assert_eq!([total(&node, ""), total_of_copy(&node)], [[1, 0, 1]; 2]);
}

#[test]
fn a_lost_job_counts_in_one_period_however_the_files_are_cut_copied_and_ordered() {
    let node = Node::new();
    // Job 1 ends after two days, job 2 is lost then, and job 3 runs on from the fourth day.
    start(&node, 1, "0");
    start(&node, 2, "1");
    node.pass_time(2 * DAY);
    end(&node, 1);
    reboot(&node);
    node.pass_time(2 * DAY);
    start(&node, 3, "0");
    node.pass_time(2 * DAY);
    let periods =
        [("--until 5d", NOTHING), ("--since 5d --until 3d", [1, 0, 48]), ("--since 3d", [1, 1, 0])];

    let whole = fs::read_to_string(node.path("history.jsonl")).unwrap();
    let lines = Vec::from_iter(whole.split_inclusive('\n'));
    write(&node.path("whole"), &whole);
    write(
        &node.path("through-jq"),
        String::from_iter(node.history().iter().map(|it| format!("{it}\n"))),
    );
    for cut in 1..lines.len() {
        let (older, newer) = (lines[..cut].concat(), lines[cut..].concat());
        write(&node.path("history.jsonl.1"), &older);
        write(&node.path("history.jsonl"), &newer);
        write(&node.path("newest-first"), newer + &older);
        let overlapping = ["whole", "history.jsonl.1", "history.jsonl", "through-jq"];
        for (period, expected) in periods {
            assert_eq!(total(&node, period), expected, "{cut} {period}");
            for files in [&overlapping[..], &overlapping[3..]] {
                assert_eq!(total_of_files(&node, files, period), expected, "{cut} {period}");
            }
        }
        for job in [1, 3] {
            assert_eq!(total_of_files(&node, &["newest-first"], &format!("--job {job}"))[1], 0);
        }
    }
}

#[test]
fn another_nodes_jobs_and_an_unreadable_record_make_no_running_job_lost() {
    let node = Node::new();
    node.slurm_job(1, "0").simulated_prolog().exits(0);
    let other = Node::new();
    other.edit(|state| state["boot_id"] = "another".into());
    other.slurm_job(2, "0").with("SLURMD_NODENAME", "n2").simulated_prolog().exits(0);
    let others = other.path("history.jsonl");
    assert_eq!(total_of_files(&node, &["history.jsonl", others.to_str().unwrap()], ""), NOTHING);

    write(&node.record_path(0), r#"{"version": 99}"#);
    assert_eq!(total(&node, ""), NOTHING);
}

#[test]
fn totals_say_when_their_period_begins_before_the_oldest_entry() {
    let node = Node::new();
    node.run("history --totals --since 1d").exits(0).says("no entry was found");
    node.prolog(1, "0", "").exits(0);
    node.pass_time(2 * DAY);
    node.epilog(1).exits(0);
    let oldest = node.history()[0]["time"].as_str().unwrap().to_owned();
    let ran = node.run("history --totals --json --since 3d").exits(0);
    assert_eq!(ran.says("begins before the oldest entry").says(&oldest).json()["jobs"], 1);
    for words in ["--since 1d", "--since 1d --user bob", ""] {
        assert_eq!(node.run(&format!("history --totals {words}")).stderr, "");
    }
}
