//! `cargo bench`: gpumode beside the least that a hook could do, on the same simulated library.
//!
//! It needs no root. GPUMODE chooses another binary than the one just built, such as the release.

#[allow(dead_code, reason = "this uses a part of it")]
#[path = "../tests/support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use nix::unistd::{getgid, getuid};
use serde_json::{Value, json};
use support::*;

const ALL: &str = "0,1,2,3,4,5,6,7";
const HISTORY_LINES: usize = 1_000_000;
/// As sites write one around nvidia-smi.
const SHELL_PROLOG: &str =
    r#"IFS=,; for gpu in $SLURM_JOB_GPUS; do "$0" "$1" "$2" "$gpu" || exit; done"#;

/// The slow reads of a real card, by the start of their names in `probe`, with NVML's functions.
/// Each other read that a hook makes took under 0.03 ms there, which is too short for a sleep.
const SLOW_READS: [(&str, &str); 10] = [
    ("start_driver", INIT),
    ("stop_driver", "nvmlShutdown"),
    ("by_index", "nvmlDeviceGetHandleByIndex_v2"),
    // Whichever call comes first opens the card, and in `probe` that is the one by index.
    ("by_index", "nvmlDeviceGetHandleByPciBusId_v2"),
    ("mig_enabled", "nvmlDeviceGetMigMode"),
    ("is_accounting", "nvmlDeviceGetAccountingMode"),
    ("energy", "nvmlDeviceGetTotalEnergyConsumption"),
    ("ecc_errors", "nvmlDeviceGetTotalEccErrors"),
    ("fields", "nvmlDeviceGetFieldValues"),
    ("temperature", "nvmlDeviceGetTemperature"),
];

/// Which of health and usage are on.
#[derive(Clone, Copy, PartialEq)]
enum Features {
    Neither,
    Gate,
    Everything,
}

struct Bench {
    gpus: Gpus,
    syslog: Syslog,
    binary: PathBuf,
}

fn main() {
    succeed(Command::new(env!("CARGO")).args([
        "build",
        "--quiet",
        "--release",
        "--example",
        "nvidia_ml",
    ]));
    // In memory, as /run is.
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let bench = Bench::new(folder.path());

    println!("Medians of runs taken in turn.\n");
    bench.gpus.quirk(INIT, None, json!({"delay_ms": 100}));
    bench.fill_kernel_log(10_000);
    bench.turn_on(Features::Gate);
    bench.against_the_floor("the gate on, a driver that takes 100 ms to start", 31, Some(1.05));
    bench.turn_on(Features::Everything);
    bench.against_the_floor("everything on, the same driver", 31, Some(1.05));
    assert!(fs::read_to_string(bench.path("slurm-1.out")).unwrap().contains("8 GPUs"));
    bench.against_shell_scripts();
    bench.eight_against_one();
    bench.gpus.mend();
    bench.fill_kernel_log(0);
    bench.with_the_delays_of_an_h100();
    bench.gpus.mend();
    bench.turn_on(Features::Neither);
    bench.against_the_floor("health and usage off, a driver that answers at once", 300, Some(3.0));
    bench.turn_on(Features::Everything);
    bench.against_the_floor("everything on, the same driver", 300, None);
    bench.without_gpus();
    bench.gpus_opened();
    bench.beside_a_long_history();
    bench.past_the_limits();
    println!(
        "the binary: {} bytes (target: at most 5,000,000)",
        bench.binary.metadata().unwrap().len()
    );
}

impl Bench {
    fn new(folder: &Path) -> Self {
        let gpus = Gpus::create(folder, &[0, 1, 2, 3, 4, 5, 6, 7], E);
        write(&folder.join("slurm-1.out"), "");
        write(&folder.join("slurm.conf"), "NodeName=n1 Gres=gpu:8\n");
        write(&folder.join("gres.conf"), "Name=gpu File=/dev/nvidia[0-7]\n");
        for program in ["floor", "peak", "query"] {
            let source = repository(&format!("benches/{program}.c"));
            succeed(
                Command::new("cc")
                    .args(["-O2", "-Wall", "-Wextra", "-Werror", "-o"])
                    .arg(tool(program))
                    .arg(source)
                    .arg("-ldl"),
            );
        }
        // A copy, as an installed one is. The linker's own file takes more page faults to start.
        let binary = tool("gpumode");
        fs::copy(std::env::var_os("GPUMODE").unwrap_or(BINARY.into()), &binary).unwrap();
        Self { gpus, syslog: Syslog::listen(&folder.join("log")), binary }
    }

    fn turn_on(&self, features: Features) {
        let folder = self.gpus.folder.display();
        let mut config = format!(
            "spool_dir = '{folder}/spool'\nnvml_library = '{folder}/{LIBRARY}'\n\
             syslog_socket = '{folder}/log'\nhistory_file = '{folder}/history.jsonl'\n"
        );
        let gate = if features == Features::Neither { "off" } else { "fail" };
        config += &format!("[health]\ngate = '{gate}'\nkernel_log = '{folder}/kmsg'\n");
        if features == Features::Everything {
            config += &format!(
                "[usage]\naccounting = true\nsummary = true\n\
                 dcgm_exporter_dir = '{folder}/dcgm'\njobstats_dir = '{folder}/jobstats'\n"
            );
        }
        write(&self.path("config.toml"), config);
    }

    fn path(&self, name: &str) -> PathBuf {
        self.gpus.folder.join(name)
    }

    /// Any program, in a Slurm hook's environment.
    fn as_hook(&self, program: impl AsRef<OsStr>, stage: &str, gpus: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("SLURM_SCRIPT_CONTEXT", format!("{stage}_slurmd"));
        command.envs([
            ("SLURM_JOB_ID", "1"),
            ("SLURM_JOB_USER", "alice"),
            ("SLURMD_NODENAME", "n1"),
        ]);
        command
            .env("SLURM_CONF", self.path("slurm.conf"))
            .env("SLURM_JOB_COMMENT", "gpu_mode=shared");
        // With these, the epilog adds its report to the job's output.
        command
            .env("SLURM_JOB_UID", getuid().to_string())
            .env("SLURM_JOB_GID", getgid().to_string())
            .env("SLURM_JOB_STDOUT", self.path("slurm-%j.out"));
        command.envs((!gpus.is_empty()).then_some(("SLURM_JOB_GPUS", gpus))).stdout(Stdio::null());
        command
    }

    fn job(&self, gpus: &str) -> Vec<Command> {
        let hook = |stage| {
            let mut hook = self.as_hook(&self.binary, stage, gpus);
            hook.arg("--config").arg(self.path("config.toml"));
            hook
        };
        vec![hook("prolog"), hook("epilog")]
    }

    /// The median milliseconds of each contender.
    fn race<const N: usize>(&self, rounds: usize, mut contenders: [Vec<Command>; N]) -> [f64; N] {
        // The simulator's log of calls is no part of a driver. A folder in its place turns it off.
        let log = self.path("calls.log");
        let _ = fs::remove_file(&log);
        fs::create_dir(&log).unwrap();
        let mut times = [(); N].map(|()| Vec::new());
        for _ in 0..rounds {
            for (commands, times) in contenders.iter_mut().zip(&mut times) {
                let start = Instant::now();
                commands.iter_mut().for_each(succeed);
                times.push(start.elapsed().as_secs_f64() * 1000.0);
                self.syslog.lines();
            }
        }
        fs::remove_dir(&log).unwrap();
        times.map(|mut times| *times.select_nth_unstable_by(rounds / 2, f64::total_cmp).1)
    }

    /// Both stages of a hook that is not gpumode. `words` gets the stage and the mode to set.
    fn both_stages(
        &self,
        program: &Path,
        words: impl Fn(&mut Command, &str, &str),
    ) -> Vec<Command> {
        let command = |(stage, mode)| {
            let mut command = self.as_hook(program, stage, ALL);
            words(&mut command, stage, mode);
            command
        };
        [("prolog", "0"), ("epilog", "3")].map(command).into()
    }

    fn floor(&self, gpus: &str) -> Vec<Command> {
        self.both_stages(&tool("floor"), |floor, _, mode| {
            floor.arg(self.path(LIBRARY)).arg(mode).args(gpus.split(','));
        })
    }

    fn against_the_floor(&self, case: &str, rounds: usize, target: Option<f64>) {
        let [floor, ours] = self.race(rounds, [self.floor(ALL), self.job(ALL)]);
        let target = target.map(|most| format!(" (target: at most {most})")).unwrap_or_default();
        println!("prolog + epilog, 8 GPUs, {case}:");
        println!("  floor {floor:.2} ms, gpumode {ours:.2} ms: {:.3} x{target}", ours / floor);
    }

    fn against_shell_scripts(&self) {
        let (shell, library) = (Path::new("/bin/sh"), self.path(LIBRARY));
        let modes = self.both_stages(shell, |shell, _, mode| {
            shell.args(["-c", SHELL_PROLOG]).arg(tool("floor")).arg(&library).arg(mode);
        });
        let checks = self.both_stages(shell, |shell, stage, _| {
            shell.arg(repository("benches/site-hook.sh")).arg(tool("")).arg(&library);
            shell.arg(self.path("kmsg")).arg(stage).args(ALL.split(','));
        });
        let [floor, modes, checks] = self.race(3, [self.floor(ALL), modes, checks]);
        println!("  a shell loop that sets the modes {modes:.0} ms: {:.1} x", modes / floor);
        println!("  a script with health and usage too {checks:.0} ms: {:.1} x", checks / floor);
    }

    fn fill_kernel_log(&self, records: usize) {
        let record = |number| {
            format!(
                "6,{number},{number}000,-;eth0: renamed from veth{number:07x}, link becomes ready\n"
            )
        };
        write(&self.path("kmsg"), String::from_iter((0..records).map(record)));
    }

    /// Adds 2 ms to each call that a job makes, on top of the driver's slow start.
    fn eight_against_one(&self) {
        self.job(ALL).iter_mut().for_each(succeed);
        let log = fs::read_to_string(self.path("calls.log")).unwrap();
        let calls = BTreeSet::from_iter(log.lines().filter_map(|line| line.split(' ').next()));
        calls.into_iter().for_each(|call| self.gpus.quirk(call, None, json!({"delay_ms": 2})));
        let [one, eight] = self.race(15, [self.job("0"), self.job(ALL)]);
        println!("the same driver, with 2 ms added to each call:");
        println!(
            "  1 GPU {one:.2} ms, 8 GPUs {eight:.2} ms: {:.3} x (target: at most 1.2)",
            eight / one
        );
    }

    /// With one GPU, since the capture cannot tell whether a real driver serves several at once.
    fn with_the_delays_of_an_h100(&self) {
        let probe = fs::read(repository("tests/captures/nvml/h100.probe.json")).unwrap();
        let probe: Value = serde_json::from_slice(&probe).unwrap();
        for (name, call) in SLOW_READS {
            let reads = probe["reads"].as_array().unwrap().iter();
            let named = reads.filter(|read| read["read"].as_str().unwrap().starts_with(name));
            let times = Vec::from_iter(named.map(|read| read["microseconds"].as_f64().unwrap()));
            let mean = times.iter().sum::<f64>() / times.len() as f64;
            self.gpus.quirk(call, None, json!({"delay_ms": mean / 1000.0}));
        }
        let [floor, ours] = self.race(51, [self.floor("0"), self.job("0")]);
        println!("prolog + epilog, 1 GPU, everything on, each read as slow as a real H100's:");
        println!("  floor {floor:.2} ms, gpumode {ours:.2} ms: {:.2} x", ours / floor);
    }

    fn without_gpus(&self) {
        let nothing = ["prolog", "epilog"].map(|stage| self.as_hook("/bin/true", stage, "")).into();
        let [nothing, ours] = self.race(1000, [nothing, self.job("")]);
        println!("prolog + epilog of a job without GPUs:");
        println!(
            "  /bin/true twice {nothing:.2} ms, gpumode {ours:.2} ms: {:.2} x (target: at most 2)",
            ours / nothing
        );
        for (job, gpus) in [("that job", ""), ("a job with 1 GPU", "0"), ("one with 8", ALL)] {
            write(&self.path("calls.log"), "");
            self.job(gpus).iter_mut().for_each(succeed);
            println!("  calls into NVML for {job}: {}", self.gpus.calls(""));
        }
    }

    /// Through the built-in simulator, which stands in for /proc/driver/nvidia too.
    fn gpus_opened(&self) {
        println!(
            "GPUs opened for a 1-GPU job, on a node whose minor numbers are not in NVML's order:"
        );
        for (gres, visible) in [
            ("Name=gpu File=/dev/nvidia[0-7]", "5"),
            ("AutoDetect=nvml", "5"),
            ("AutoDetect=nvidia", "5"),
            ("AutoDetect=nvml", &uuid(5)),
        ] {
            let folder = tempfile::tempdir_in(&self.gpus.folder).unwrap();
            let gpus = Gpus::create(folder.path(), &[4, 5, 6, 7, 0, 1, 2, 3], E);
            write(&folder.path().join("gres.conf"), gres);
            for mut hook in self.job("5") {
                hook.env("SLURM_CONF", folder.path().join("slurm.conf"))
                    .env("CUDA_VISIBLE_DEVICES", visible);
                succeed(hook.arg("--simulate").arg(folder.path()));
            }
            let opened =
                (0..8).filter(|gpu| gpus.calls(&format!("nvmlDeviceGetUUID {gpu}")) > 0).count();
            println!("  {gres}, named as {visible:.12}: {opened}");
        }
    }

    fn peak_kib(&self, command: &Command) -> String {
        let mut peak = Command::new(tool("peak"));
        peak.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let ran =
            Ran::from(peak.arg(command.get_program()).args(command.get_args()).output().unwrap());
        ran.exits(0).stdout.trim().to_owned()
    }

    fn beside_a_long_history(&self) {
        let peaks: Vec<String> = self.job(ALL).iter().map(|hook| self.peak_kib(hook)).collect();
        println!(
            "peak memory of the prolog and the epilog: {} KiB (target: at most 10 MB)",
            peaks.join(" and ")
        );

        let config = fs::read_to_string(self.path("config.toml")).unwrap();
        write(&self.path("long.toml"), config.replace("history.jsonl", "long.jsonl"));
        let line = fs::read(repository("tests/fixtures/history-v1.jsonl")).unwrap();
        write(&self.path("long.jsonl"), "");
        let mut file =
            BufWriter::new(fs::File::options().append(true).open(self.path("long.jsonl")).unwrap());
        (0..HISTORY_LINES).for_each(|_| file.write_all(&line).unwrap());
        drop(file);
        let with = |config: &str, mut command: Command| {
            command.arg("--config").arg(self.path(config));
            command
        };
        let long = ["prolog", "epilog"]
            .map(|stage| with("long.toml", self.as_hook(&self.binary, stage, ALL)));
        let [short, long] = self.race(200, [self.job(ALL), long.into()]);
        println!(
            "prolog + epilog beside a short history {short:.2} ms, and one of {HISTORY_LINES} lines {long:.2} ms"
        );
        for config in ["config.toml", "long.toml"] {
            let (mut history, start) = (with(config, Command::new(&self.binary)), Instant::now());
            let peak = self.peak_kib(history.arg("history"));
            let which = if config == "long.toml" { "long" } else { "short" };
            println!(
                "  `history` prints the {which} one in {:.2} s and {peak} KiB",
                start.elapsed().as_secs_f64()
            );
        }
    }

    fn past_the_limits(&self) {
        let (long, huge) = ("gpu_mode=shared ".repeat(8000), self.path("huge.toml"));
        write(&huge, "# a comment\n".repeat(3_000_000));
        println!("refusing input that is past its limit:");
        for (what, words) in [
            ("a request of 128 KB", &["validate", "--request", &long][..]),
            ("a list of 4,000,000,000 GPUs", &["set", "--clear", "--gpus", "0-4000000000"]),
            ("a configuration of 36 MB", &["validate", "--config", huge.to_str().unwrap()]),
        ] {
            let start = Instant::now();
            let ran = Command::new(&self.binary)
                .args(words)
                .arg("--simulate")
                .arg(&self.gpus.folder)
                .output()
                .unwrap();
            assert!(!ran.status.success());
            println!("  {what}: {:.1} ms", start.elapsed().as_secs_f64() * 1000.0);
        }
    }
}

/// Not in the node's folder, where programs may not be allowed to run.
fn tool(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

fn succeed(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}
