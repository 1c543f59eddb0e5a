//! `cargo bench`: gpumode beside the least that a hook could do and a careful site's script,
//! on the same simulated library.
//!
//! It needs no root. GPUMODE chooses another binary than the one just built, such as the release.

#[allow(dead_code, reason = "this uses a part of it")]
#[path = "../tests/support/mod.rs"]
mod support;

use std::ffi::OsStr;
use std::fs;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd::{getgid, getuid};
use serde_json::{Value, json};
use support::*;

const ALL: &str = "0,1,2,3,4,5,6,7";
const HISTORY_LINES: usize = 1_000_000;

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
    bench.configure("");
    bench.many_shards_at_once("the default settings");
    bench.turn_everything_on();
    bench.many_shards_at_once("everything on");
    bench.fill_kernel_log(2_000);
    bench.with_the_delays_of_an_h100();
    assert!(fs::read_to_string(bench.path("slurm-1.out")).unwrap().contains("8 GPUs"));
    bench.with_a_site_folder();
    bench.gpus.mend();
    bench.fill_kernel_log(0);
    bench.on_a_driver_that_answers_at_once();
    bench.without_gpus();
    bench.gpus_opened();
    bench.beside_a_long_history();
    bench.past_the_limits();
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

    fn turn_everything_on(&self) {
        let folder = self.gpus.folder.display();
        self.configure(&format!(
            "[usage]\naccounting = true\nsummary = true\n\
             dcgm_exporter_dir = '{folder}/dcgm'\njobstats_dir = '{folder}/jobstats'\n"
        ));
    }

    fn configure(&self, more: &str) {
        let folder = self.gpus.folder.display();
        let config = format!(
            "spool_dir = '{folder}/spool'\nnvml_library = '{folder}/{LIBRARY}'\n\
             syslog_socket = '{folder}/log'\nhistory_file = '{folder}/history.jsonl'\nstate_dir = '{folder}/state'\n\
             health.kernel_log = '{folder}/kmsg'\n{more}"
        );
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

    fn careful_script(&self, gpus: &str) -> Vec<Command> {
        self.both_stages(Path::new("/bin/sh"), |shell, stage, _| {
            shell.arg(repository("benches/careful-hook.sh")).arg(tool("")).arg(self.path(LIBRARY));
            shell.arg(self.path("kmsg")).arg(stage).args(gpus.split(','));
        })
    }

    fn on_a_driver_that_answers_at_once(&self) {
        let [floor, ours] = self.race(300, [self.floor(ALL), self.job(ALL)]);
        println!("prolog + epilog, 8 GPUs, a driver that answers at once:");
        println!("  floor {floor:.2} ms, gpumode {ours:.2} ms");
    }

    fn many_shards_at_once(&self, settings: &str) {
        let files = ["slurm.conf", "gres.conf"].map(|name| self.path(name));
        let usual = files.each_ref().map(|file| fs::read_to_string(file).unwrap());
        let spool = self.path("slurmd");
        write(
            &files[0],
            format!("SlurmdSpoolDir={}\nNodeName=n1 Gres=gpu:8,shard:4000", spool.display()),
        );
        write(&files[1], format!("{}Name=shard Count=4000", usual[1]));
        println!("the epilogs of many shard jobs on one card, all at once, with {settings}:");
        let [few, many] = [50, 500].map(|count| {
            let mut rounds = [(); 5].map(|()| self.end_shard_jobs(count));
            rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
            let (processor, slowest) = rounds[2];
            println!("  {count} jobs: {processor:.2} s of processor time, and the last ends after {slowest:.2} s");
            processor
        });
        println!("  {:.1} x (target: at most 15)", many / few);
        files.iter().zip(usual).for_each(|(file, text)| write(file, text));
    }

    /// Returns the epilogs' processor time, and the time until the last has ended, in seconds.
    fn end_shard_jobs(&self, count: u32) -> (f64, f64) {
        make_folder(&self.path("slurmd"));
        let mut epilogs = Vec::new();
        for id in 1000..1000 + count {
            write(&self.path(&format!("slurm-{id}.out")), "");
            let mut hooks = self.job("0");
            for hook in &mut hooks {
                hook.env("SLURM_JOB_ID", id.to_string());
            }
            succeed(&mut hooks[0]);
            self.syslog.lines();
            // Each job has a step, so that no hook asks the controller about it.
            write(&self.path(&format!("slurmd/n1_{id}.0")), "");
            epilogs.extend(hooks.pop());
        }
        let processor_time = || {
            let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
            (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
        };
        // Holding the card's lock keeps the first epilogs from ending before the last has begun.
        let lock = fs::File::open(self.path(&format!("spool/locks/{}", uuid(0)))).unwrap();
        lock.lock().unwrap();
        let (before, start) = (processor_time(), Instant::now());
        let mut running = Vec::from_iter(epilogs.iter_mut().map(|epilog| epilog.spawn().unwrap()));
        drop(lock);
        wait_until("every epilog has ended", || {
            self.syslog.lines();
            running.retain_mut(|epilog| {
                epilog.try_wait().unwrap().inspect(|end| assert!(end.success())).is_none()
            });
            running.is_empty()
        });
        assert_eq!(self.gpus.modes()[0], E);
        fs::remove_dir_all(self.path("slurmd")).unwrap();
        (processor_time() - before, start.elapsed().as_secs_f64())
    }

    fn fill_kernel_log(&self, records: usize) {
        let record = |number| {
            format!(
                "6,{number},{number}000,-;eth0: renamed from veth{number:07x}, link becomes ready\n"
            )
        };
        write(&self.path("kmsg"), String::from_iter((0..records).map(record)));
    }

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
        let (careful_one, careful_eight) = (self.careful_script("0"), self.careful_script(ALL));
        let [floor, one, eight, careful_one, careful_eight] = self
            .race(31, [self.floor("0"), self.job("0"), self.job(ALL), careful_one, careful_eight]);
        println!("prolog + epilog, each read as slow as a real H100's:");
        println!(
            "  1 GPU {one:.1} ms, floor {floor:.1} ms: {:.2} x (target: at most 1.7)",
            one / floor
        );
        println!("  8 GPUs {eight:.1} ms: {:.2} x one GPU (target: at most 1.25)", eight / one);
        println!(
            "  a careful script, 1 GPU {careful_one:.1} ms: {:.2} x gpumode",
            careful_one / one
        );
        println!(
            "  the script, 8 GPUs {careful_eight:.1} ms: {:.2} x gpumode (goal: at least 2)",
            careful_eight / eight
        );
    }

    /// A delivery is detached, so what an epilog pays for is starting it.
    fn with_a_site_folder(&self) {
        let (site, mut config) =
            (self.path("site"), fs::read_to_string(self.path("config.toml")).unwrap());
        make_folder(&site);
        if getuid().is_root() {
            chmod(&self.gpus.folder, 0o755);
            std::os::unix::fs::chown(&site, Some(61500), Some(61500)).unwrap();
        }
        config.insert_str(0, &format!("site_dir = {site:?}\n"));
        write(&self.path("delivering.toml"), config);
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..51 {
            for (config, times) in ["config.toml", "delivering.toml"].iter().zip(&mut times) {
                let [_, epilog] = ["prolog", "epilog"].map(|stage| {
                    let (mut hook, start) =
                        (self.as_hook(&self.binary, stage, "0"), Instant::now());
                    succeed(hook.arg("--config").arg(self.path(config)));
                    let time = start.elapsed().as_secs_f64() * 1000.0;
                    wait_until("the site has it all", || {
                        !self.path("spool/health/site-behind").exists()
                    });
                    time
                });
                times.push(epilog);
                self.syslog.lines();
            }
        }
        assert!(site.join("v1/entries").exists());
        let [alone, delivering] =
            times.map(|mut it| *it.select_nth_unstable_by(25, f64::total_cmp).1);
        println!(
            "  an epilog {alone:.1} ms, with site_dir {delivering:.1} ms: {:.1}% more (target: at most 5)",
            (delivering / alone - 1.0) * 100.0
        );
    }

    fn without_gpus(&self) {
        let nothing = ["prolog", "epilog"].map(|stage| self.as_hook("/bin/true", stage, "")).into();
        let [nothing, ours] = self.race(1000, [nothing, self.job("")]);
        println!("prolog + epilog of a job without GPUs:");
        println!(
            "  /bin/true twice {nothing:.2} ms, gpumode {ours:.2} ms: {:.2} x (target: at most 3)",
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
