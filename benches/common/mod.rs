//! What the benchmarks of the history and of the site's folder share.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, UNIX_EPOCH};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde_json::Value;

/// A job on one GPU, since jobs with more are quicker to count.
pub struct Job {
    pub id: u64,
    pub node: u64,
    /// How many jobs the node has had before this one.
    pub turn: u64,
    /// The time of its entries, in seconds since 1970.
    pub time: u64,
    pub seconds: u64,
}

impl Job {
    pub fn user(&self) -> u64 {
        self.id % 997
    }

    /// Returns a line with the fields, and in the order, that a hook writes.
    pub fn entry(&self, action: &str) -> String {
        let Self { id, node, turn, time, seconds } = *self;
        let (user, minor, time) = (self.user(), turn % 8, in_utc(time));
        let (account, bus, gpu) = (user % 60, 0x1a + minor, uuid(node, minor));
        let busy = 99 - id % (20 + account);
        let began = 1_000_000_000_000 + turn * 500_000_000;
        let hold = format!("'hold':'{node:08x}-{minor:08x}-{began}'");
        let hold = if action == "prolog" { format!("{hold},'over_before':{began}") } else { hold };
        let usage = match action {
            "prolog" => "null".to_owned(),
            _ => format!(
                "{{'seconds':{seconds}.0,'energy_joules':{}.125,'mean_watts':250.1,\
                 'ecc_corrected':0,'ecc_uncorrected':0,'busy_percent':{busy}.5,\
                 'busy_at_most_percent':{busy}.9,'processes':2,'peak_memory_bytes':21474836480,\
                 'peak_memory_at_most_bytes':32212254720,'memory_bytes':85520809984,\
                 'lower_bounds':false,'slowed_seconds':12.5,'capped_seconds':12.5,\
                 'braked_seconds':0.0,'at_highest_cap':false,'xids':[],'unknown':{{}}}}",
                seconds * 250 + turn
            ),
        };
        let line = format!(
            "{{'version':1,'time':'{time}','node':'gpu{node:03}','action':'{action}',\
             'scheduler':'slurm','job':'{id}','step':null,'user':'user{user}','uid':{},\
             'account':'project{account}','queue':'main','gpu':'{gpu}','minor':{minor},\
             'pci':'00000000:{bus:02X}:00.0','serial':'165{node:08}{minor:02}',\
             'before':{{'mode':'exclusive','power_watts':300,'mps':false}},\
             'after':{{'mode':'shared','power_watts':700,'mps':false}},'outcome':'done','message':null,\
             'findings':[],{hold},'usage':{usage}}}",
            60_000 + user
        );
        line.replace('\'', "\"")
    }
}

pub fn uuid(node: u64, minor: u64) -> String {
    format!("GPU-{node:06x}{minor:02x}-0000-4000-8000-000000000000")
}

pub fn in_utc(seconds: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string()
}

pub fn binary() -> OsString {
    std::env::var_os("GPUMODE").unwrap_or(env!("CARGO_BIN_EXE_gpumode").into())
}

/// A fast answer counts only if it is right. `totals` prints JSON.
pub fn check_totals(mut totals: Command, jobs: u64, hours_each: u64) {
    let printed = output(&mut totals);
    for (field, sum) in [("jobs", jobs), ("gpu_hours", jobs * hours_each)] {
        let number = |line| serde_json::from_str::<Value>(line).unwrap()[field].as_f64().unwrap();
        assert_eq!(printed.lines().map(number).sum::<f64>(), sum as f64, "{field}");
    }
}

pub fn peak_megabytes(command: &Command) -> f64 {
    let peak = Path::new(env!("CARGO_TARGET_TMPDIR")).join("peak");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/peak.c");
    output(Command::new("cc").arg("-o").arg(&peak).arg(source));
    let kib = output(Command::new(peak).arg(command.get_program()).args(command.get_args()));
    kib.trim().parse::<f64>().unwrap() * 1024.0 / 1e6
}

/// Returns each contender's median seconds, by the wall clock and of CPU time.
pub fn race<const N: usize>(rounds: usize, mut contenders: [Command; N]) -> [[f64; 2]; N] {
    let mut times = [(); N].map(|()| [Vec::new(), Vec::new()]);
    for _ in 0..rounds {
        for (command, [wall, cpu]) in contenders.iter_mut().zip(&mut times) {
            let (start, cpu_before) = (Instant::now(), childrens_cpu_seconds());
            output(command);
            wall.push(start.elapsed().as_secs_f64());
            cpu.push(childrens_cpu_seconds() - cpu_before);
        }
    }
    let median = |mut times: Vec<f64>| *times.select_nth_unstable_by(rounds / 2, f64::total_cmp).1;
    times.map(|clocks| clocks.map(median))
}

fn childrens_cpu_seconds() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

pub fn output(command: &mut Command) -> String {
    let ran = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(ran.status.success(), "{:?} failed", command.get_program());
    String::from_utf8(ran.stdout).unwrap()
}
