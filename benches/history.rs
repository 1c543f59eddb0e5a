//! `cargo bench --bench history`: totals over many nodes' files, beside `jq empty` on the same files.
//!
//! It needs jq, a C compiler and 1 GB in `target/tmp`. GPUMODE chooses another binary than the one
//! just built, such as the release.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, UNIX_EPOCH};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde_json::Value;

const FILES: u64 = 200;
const ENTRIES: u64 = 1_000_000;
/// The smaller run takes a tenth of a second, so a single ratio can be off by half.
const ROUNDS: usize = 11;
const DECEMBER_2026: u64 = 1_796_083_200;

fn main() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let peak = folder.path().join("peak");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/peak.c");
    output(Command::new("cc").arg("-o").arg(&peak).arg(source));

    println!("Medians of {ROUNDS} runs taken in turn, with the files in the page cache.");
    for (title, actions) in [
        ("a prolog and an epilog for each job", &["prolog", "epilog"][..]),
        ("the hardest case, an epilog of another job in every entry", &["epilog"]),
    ] {
        let histories = tempfile::tempdir_in(folder.path()).unwrap();
        let [few, many] = [ENTRIES / 10, ENTRIES].map(|entries| {
            let files = write_files(histories.path(), entries, actions);
            check_totals(&files, entries / actions.len() as u64);
            files
        });
        let mut jq = Command::new("jq");
        jq.arg("empty").args(&many);
        let [tenth, ours, jq] = race([totals(&few), totals(&many), jq]);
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
        let kib = output(Command::new(&peak).arg(binary()).args(totals(&many).get_args()));
        println!("  peak memory: {} KiB (target: under 100 MB)", kib.trim());
    }
}

fn binary() -> OsString {
    std::env::var_os("GPUMODE").unwrap_or(env!("CARGO_BIN_EXE_gpumode").into())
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
            for action in actions {
                writeln!(file, "{}", entry(action, node, turn)).unwrap();
            }
        }
        file.flush().unwrap();
        path
    };
    (0..FILES).map(write_file).collect()
}

/// Returns a line with the fields, and in the order, that a hook writes.
fn entry(action: &str, node: u64, turn: u64) -> String {
    let (job, minor) = (1_000_000 + turn * FILES + node, turn % 8);
    let time = UNIX_EPOCH + Duration::from_secs(DECEMBER_2026 + turn * 500);
    let time = humantime::format_rfc3339_seconds(time);
    let (user, account, bus, busy) = (job % 997, job % 997 % 60, 0x1a + minor, job % 100);
    let began = 1_000_000_000_000 + turn * 500_000_000;
    let hold = format!("'hold':'{node:08x}-{minor:08x}-{began}'");
    let hold = if action == "prolog" { format!("{hold},'over_before':{began}") } else { hold };
    let usage = match action {
        "prolog" => "null".to_owned(),
        _ => format!(
            "{{'seconds':3600.0,'energy_joules':9{turn:05}.125,'mean_watts':250.1,\
             'ecc_corrected':0,'ecc_uncorrected':0,'busy_percent':{busy}.5,\
             'processes':2,'peak_memory_bytes':21474836480,'peak_memory_at_most_bytes':32212254720,\
             'memory_bytes':85520809984,'lower_bounds':false,'slowed_seconds':12.5,\
             'capped_seconds':12.5,'xids':[],'unknown':{{}}}}"
        ),
    };
    let line = format!(
        "{{'version':1,'time':'{time}','node':'gpu{node:03}','action':'{action}',\
         'scheduler':'slurm','job':'{job}','step':null,'user':'user{user}',\
         'account':'project{account}','queue':'main',\
         'gpu':'GPU-{node:06x}{minor:02x}-0000-4000-8000-000000000000','minor':{minor},\
         'pci':'00000000:{bus:02X}:00.0','before':{{'mode':'exclusive','power_watts':300,'mps':false}},\
         'after':{{'mode':'shared','power_watts':700,'mps':false}},'outcome':'done','message':null,\
         {hold},'usage':{usage}}}"
    );
    line.replace('\'', "\"")
}

/// A fast answer counts only if it is right.
fn check_totals(files: &[PathBuf], jobs: u64) {
    let printed = output(&mut totals(files));
    for field in ["jobs", "gpu_hours"] {
        let number = |line| serde_json::from_str::<Value>(line).unwrap()[field].as_f64().unwrap();
        assert_eq!(printed.lines().map(number).sum::<f64>(), jobs as f64, "{field}");
    }
}

/// Returns each contender's median seconds, by the wall clock and of CPU time.
fn race<const N: usize>(mut contenders: [Command; N]) -> [[f64; 2]; N] {
    let mut times = [(); N].map(|()| [Vec::new(), Vec::new()]);
    for _ in 0..ROUNDS {
        for (command, [wall, cpu]) in contenders.iter_mut().zip(&mut times) {
            let (start, cpu_before) = (Instant::now(), childrens_cpu_seconds());
            output(command);
            wall.push(start.elapsed().as_secs_f64());
            cpu.push(childrens_cpu_seconds() - cpu_before);
        }
    }
    let median = |mut times: Vec<f64>| *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1;
    times.map(|clocks| clocks.map(median))
}

fn childrens_cpu_seconds() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

fn output(command: &mut Command) -> String {
    let ran = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(ran.status.success(), "{:?} failed", command.get_program());
    String::from_utf8(ran.stdout).unwrap()
}
