//! `cargo bench --bench site`: the questions that a login node answers, over a generated year.
//!
//! It needs root, jq, strace, a C compiler, and 8 GB in the temporary folder and in memory. GPUMODE
//! chooses another binary than the one just built, such as the release.

mod common;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::UNIX_EPOCH;

use common::*;
use serde_json::{Value, json};

const YEAR: u64 = 365 * 24 * 3600;
const HOURS_OF_A_JOB: u64 = 10;
const ACCOUNT: &str = "61500";
/// Only this user gets a copy of their entries. All the copies would double the time of grep.
const OWNER: u64 = 7;
const ROUNDS: usize = 5;

struct Site {
    folder: PathBuf,
    nodes: u64,
    jobs_of_a_node: u64,
    now: u64,
}

fn main() {
    println!("Medians of {ROUNDS} runs taken in turn, with the files in the page cache.");
    for (nodes, jobs_of_a_node) in [(100, 5000), (1000, 5000), (10_000, 500)] {
        let folder = tempfile::tempdir().unwrap();
        let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
        let site = Site { folder: folder.path().to_owned(), nodes, jobs_of_a_node, now };
        site.generate();
        println!("\n{nodes} nodes, {} entries:", nodes * jobs_of_a_node * 2);
        site.beside_grep();
        site.totals();
        site.other_questions();
    }
}

impl Site {
    fn job(&self, node: u64, turn: u64) -> Job {
        let time = self.now - YEAR + (turn + 1) * YEAR / self.jobs_of_a_node;
        let id = 1_000_000 + turn * self.nodes + node;
        Job { id, node, turn, time, seconds: HOURS_OF_A_JOB * 3600 }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.join("site/v1").join(name)
    }

    fn generate(&self) {
        for node in 0..self.nodes {
            let mut files =
                BTreeMap::from([(format!("nodes/gpu{node:03}.json"), self.file_of(node))]);
            for job in (0..self.jobs_of_a_node).map(|turn| self.job(node, turn)) {
                let time = in_utc(job.time);
                let (year, month) = (&time[..4], &time[..7]);
                // A job is running when each month begins.
                let carried = files.entry(format!("entries/{month}/gpu{node:03}.carried"));
                carried.or_insert_with(|| job.entry("prolog") + "\n");
                let mut add = |name, text: &str| *files.entry(name).or_default() += text;
                let lines = format!("{}\n{}\n", job.entry("prolog"), job.entry("epilog"));
                add(format!("entries/{month}/gpu{node:03}.jsonl"), &lines);
                // Each hook's delivery lists the job.
                let listed = format!("{month} {}\n", job.id).repeat(2);
                add(format!("jobs/{year}/gpu{node:03}.txt"), &listed);
                if job.user() == OWNER {
                    add(format!("owners/{year}/{}/gpu{node:03}.jsonl", 60_000 + OWNER), &lines);
                }
            }
            for (name, text) in files {
                fs::create_dir_all(self.path(&name).parent().unwrap()).unwrap();
                fs::write(self.path(&name), text).unwrap();
            }
        }
        let rights = format!(
            "chown -R {ACCOUNT}:{ACCOUNT} site && cd site/v1 && chmod 750 nodes entries jobs &&
             chmod 700 owners/*/* && chown -R {} owners/*/*",
            60_000 + OWNER
        );
        output(Command::new("sh").args(["-c", &rights]).current_dir(&self.folder));
        fs::set_permissions(&self.folder, PermissionsExt::from_mode(0o755)).unwrap();
        let config = format!("site_dir = {:?}\n", self.folder.join("site"));
        fs::write(self.folder.join("config.toml"), config).unwrap();
        fs::copy(binary(), self.folder.join("gpumode")).unwrap();
    }

    fn file_of(&self, node: u64) -> String {
        let serial = |minor| format!("165{node:08}{minor:02}");
        let card = |minor| {
            let (gpu, pci) = (uuid(node, minor), format!("00000000:{:02X}:00.0", 0x1a + minor));
            json!({"gpu": gpu, "pci": pci, "serial": serial(minor), "state": "held", "recent_faults": 0})
        };
        let cards_ever = BTreeMap::from_iter((0..8).map(|it| (uuid(node, it), serial(it))));
        let verdict = json!({"time": self.now, "cards": Value::from_iter((0..8).map(card))});
        json!({"node": format!("gpu{node:03}"), "verdict": verdict, "cards_ever": cards_ever})
            .to_string()
    }

    fn gpumode(&self, words: &str) -> Command {
        let mut command = Command::new(self.folder.join("gpumode"));
        command.arg("--config").arg(self.folder.join("config.toml")).args(words.split(' '));
        command
    }

    fn as_owner(&self, words: &str) -> Command {
        let (mut command, own) = (Command::new("setpriv"), self.gpumode(words));
        command.args(["--reuid", "--regid"].map(|option| format!("{option}={}", 60_000 + OWNER)));
        command.arg("--clear-groups").arg(own.get_program()).args(own.get_args());
        command
    }

    /// A shared file system charges for each file and folder that is opened.
    fn opened_by(&self, command: &Command) -> usize {
        let (mut strace, log) = (Command::new("strace"), self.folder.join("opened"));
        strace.args(["-fqzy", "-e", "trace=open,openat", "-o"]).arg(&log);
        output(strace.arg(command.get_program()).args(command.get_args()));
        let inside = format!("<{}/", self.folder.join("site").display());
        let is_inside =
            |line: &&str| line.rsplit(" = ").next().is_some_and(|it| it.contains(&inside));
        fs::read_to_string(log).unwrap().lines().filter(is_inside).count()
    }

    fn beside_grep(&self) {
        let mut jobs = (self.nodes / 2..self.nodes).flat_map(|node| {
            (self.jobs_of_a_node / 2..self.jobs_of_a_node).map(move |turn| self.job(node, turn))
        });
        let id = jobs.find(|job| job.user() == OWNER).unwrap().id;
        let mut grep = Command::new("grep");
        grep.args(["-rF", &format!("\"{id}\"")]).arg(self.folder.join("site"));
        let usage = format!("usage --job {id}");
        let mut contenders =
            [grep, self.as_owner(&usage), self.gpumode(&usage), self.gpumode("fleet")];
        let answers = [&id.to_string(), "1 GPU for 10 h", "1 GPU for 10 h", "GPUMODE OK"];
        for (command, answer) in contenders.iter_mut().zip(answers) {
            assert!(output(command).contains(answer), "{command:?}");
        }
        let opened = contenders.each_ref().map(|command| self.opened_by(command));
        let times = race(ROUNDS, contenders).map(|[wall, _]| wall);
        let names =
            ["grep -r", "usage --job, as the owner", "usage --job, as an operator", "fleet"];
        for ((name, time), opened) in names.iter().zip(times).zip(opened) {
            let speed = times[0] / time;
            println!(
                "  {name}: {time:.3} s, {opened} opened, {speed:.1} x grep (target: at least 5)"
            );
        }
    }

    fn totals(&self) {
        let months = listed(&self.path("entries"));
        let [month, next] = [6, 7].map(|it| months[it].file_name().unwrap().display().to_string());
        let totals =
            format!("history --site --totals --by account --since {month}-01 --until {next}-01");
        let mut jq = Command::new("jq");
        jq.arg("empty").args(listed(&months[6]));
        let opened = self.opened_by(&self.gpumode(&totals));
        let [[ours, _], [jq, _]] = race(ROUNDS, [self.gpumode(&totals), jq]);
        println!(
            "  a month's totals: {ours:.2} s, {opened} opened, {:.3} x jq (target: at most 0.15)",
            ours / jq
        );

        for by in ["account", "user", "node", "gpu"] {
            let year = || self.gpumode(&format!("history --site --totals --json --by {by}"));
            check_totals(year(), self.nodes * self.jobs_of_a_node, HOURS_OF_A_JOB);
            let ([[time, _]], peak) = (race(1, [year()]), peak_megabytes(&year()));
            println!("  the year's by {by}: {time:.1} s, {peak:.0} MB (target: under 150)");
        }
    }

    fn other_questions(&self) {
        let (card, user) = (uuid(self.nodes / 2, 0), format!("user{OWNER}"));
        let mut questions = Vec::from(
            [
                format!("usage --since 7d --user {user}"),
                format!("fleet --gpu {card}"),
                "fleet --html".to_owned(),
                "history --site --since 1d".to_owned(),
                format!("history --site --since 30d --gpu {card}"),
                "history --site --since 30d --totals --by job".to_owned(),
            ]
            .map(|words| (self.gpumode(&words), words)),
        );
        let own = format!("usage --since 7d --user {user}");
        questions.push((self.as_owner(&own), "usage --since 7d, as the owner".to_owned()));
        for (command, words) in questions {
            let [[time, _]] = race(ROUNDS, [command]);
            println!("  {words}: {time:.3} s");
        }
    }
}

fn listed(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    paths.sort();
    paths
}
