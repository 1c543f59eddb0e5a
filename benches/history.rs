//! `cargo bench --bench history`: totals over many nodes' files, beside `jq empty` on the same files.
//!
//! It needs jq, a C compiler and 1 GB in `target/tmp`. GPUMODE chooses another binary than the one
//! just built, such as the release.

mod common;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use common::*;

const FILES: u64 = 200;
const ENTRIES: u64 = 1_000_000;
/// The smaller run takes a tenth of a second, so a single ratio can be off by half.
const ROUNDS: usize = 11;
const DECEMBER_2026: u64 = 1_796_083_200;

fn main() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();

    println!("Medians of {ROUNDS} runs taken in turn, with the files in the page cache.");
    for (title, actions) in [
        ("a prolog and an epilog for each job", &["prolog", "epilog"][..]),
        ("the hardest case, an epilog of another job in every entry", &["epilog"]),
    ] {
        let histories = tempfile::tempdir_in(folder.path()).unwrap();
        let [few, many] = [ENTRIES / 10, ENTRIES].map(|entries| {
            let files = write_files(histories.path(), entries, actions);
            check_totals(totals(&files), entries / actions.len() as u64, 1);
            files
        });
        let mut jq = Command::new("jq");
        jq.arg("empty").args(&many);
        let [tenth, ours, jq] = race(ROUNDS, [totals(&few), totals(&many), jq]);
        let megabytes =
            many.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() / 1_000_000;
        println!("\n{ENTRIES} entries in {FILES} files, {megabytes} MB, with {title}:");
        for (place, clock) in ["wall", "CPU"].into_iter().enumerate() {
            let (tenth, ours, jq) = (tenth[place], ours[place], jq[place]);
            println!(
                "  {clock} time: gpumode {ours:.2} s, jq {jq:.2} s, a tenth of the entries {tenth:.3} s"
            );
            println!("    {:.3} x jq (target: at most 0.2)", ours / jq);
            println!("    {:.2} x the tenth (target: at most 11)", ours / tenth);
        }
        println!("  peak memory: {:.0} MB (target: under 100)", peak_megabytes(&totals(&many)));
    }
}

fn totals(files: &[PathBuf]) -> Command {
    let mut command = Command::new(binary());
    command.args(["history", "--totals", "--by", "account", "--json", "--file"]).args(files);
    command
}

/// Each job has one GPU for an hour, since jobs with more are quicker to count.
fn write_files(folder: &Path, entries: u64, actions: &[&str]) -> Vec<PathBuf> {
    let write_file = |node: u64| {
        let path = folder.join(format!("{entries}-gpu{node:03}.jsonl"));
        let mut file = BufWriter::new(File::create(&path).unwrap());
        for turn in 0..entries / FILES / actions.len() as u64 {
            let id = 1_000_000 + turn * FILES + node;
            let job = Job { id, node, turn, time: DECEMBER_2026 + turn * 500, seconds: 3600 };
            for action in actions {
                writeln!(file, "{}", job.entry(action)).unwrap();
            }
        }
        file.flush().unwrap();
        path
    };
    (0..FILES).map(write_file).collect()
}
