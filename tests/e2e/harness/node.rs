//! One node to run gpumode on.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use serde_json::Value;
use tempfile::TempDir;

pub use crate::support::*;

/// For a node with several GPU types, whose prolog would otherwise run this host's squeue.
pub const SPARE_CONTROLLER: &str = "slurm.spare_controller = true";

const HOSTS_SLURM: [&str; 6] = [
    "/etc/slurm",
    "/etc/slurm-llnl",
    "/usr/local/etc",
    "/opt/slurm/etc",
    "/run/slurm/conf",
    "/var/spool/slurmd/conf-cache",
];

pub struct Node {
    gpus: Gpus,
    pub syslog: Syslog,
    _temporary: TempDir,
    shared_memory: OnceLock<TempDir>,
}

impl Deref for Node {
    type Target = Gpus;

    fn deref(&self) -> &Gpus {
        &self.gpus
    }
}

impl Node {
    /// Four GPUs in exclusive mode, numbered alike by NVML, the kernel and Slurm.
    pub fn new() -> Self {
        Self::with_minors(&[0, 1, 2, 3])
    }

    pub fn with_minors(minors: &[u32]) -> Self {
        let temporary = tempfile::tempdir().unwrap();
        let gpus = Gpus::create(temporary.path(), minors, E);
        let syslog = Syslog::listen(&temporary.path().join("syslog.socket"));
        let node = Self { gpus, syslog, _temporary: temporary, shared_memory: OnceLock::new() };
        node.configure("");
        node.slurm_files("", "Name=gpu File=/dev/nvidia[0-3]");
        node
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// `more` starts on line 7. The node's kernel log is the file `kmsg`, which a test may write.
    pub fn configure(&self, more: &str) {
        let folder = self.folder.display();
        let paths = format!(
            "spool_dir = '{folder}/spool'\nnvml_library = '{folder}/{LIBRARY}'\n\
             syslog_socket = '{folder}/syslog.socket'\nhistory_file = '{folder}/history.jsonl'\n\
             state_dir = '{folder}/state'\nhealth.kernel_log = '{folder}/kmsg'\n"
        );
        write(&self.path("site.toml"), paths + more);
    }

    /// Installs the stand-in for MPS, and returns its table for the configuration. The node's file
    /// `mps` is a link to `mps.folder`.
    pub fn mps_table(&self) -> String {
        let tmpfs = self.shared_memory.get_or_init(|| tempfile::tempdir_in("/dev/shm").unwrap());
        chmod(tmpfs.path(), 0o755);
        let (program, folder) = (install_mps(&self.folder), tmpfs.path().join("mps"));
        std::os::unix::fs::symlink(&folder, self.path("mps")).unwrap();
        format!("[mps]\nprogram = {program:?}\nfolder = {folder:?}")
    }

    /// Replaces some text of the configuration.
    pub fn reconfigure(&self, from: &str, to: &str) {
        let config = fs::read_to_string(self.path("site.toml")).unwrap();
        assert!(config.contains(from));
        write(&self.path("site.toml"), config.replace(from, to));
    }

    pub fn lose_last_good_configuration(&self) {
        fs::remove_dir_all(self.path("state/configurations")).unwrap();
        fs::remove_file(self.path(".site.toml.last-good")).unwrap();
    }

    pub fn slurm_files(&self, slurm_conf: &str, gres_conf: &str) {
        write(&self.path("slurm.conf"), slurm_conf);
        write(&self.path("gres.conf"), gres_conf);
    }

    /// Writes a shell script.
    pub fn script(&self, name: &str, body: &str) -> PathBuf {
        write(&self.path(name), format!("#!/bin/sh\n{body}\n"));
        chmod(&self.path(name), 0o755);
        self.path(name)
    }

    /// Takes a function out of the library, as an older driver lacks it.
    pub fn remove_function(&self, name: &str) {
        let mut library = fs::read(self.path(LIBRARY)).unwrap();
        let symbol = [b"\0", name.as_bytes(), b"\0"].concat();
        // The first is the dynamic symbol table's.
        let place = library.windows(symbol.len()).position(|window| window == symbol).unwrap();
        library[place + 1] = b'X';
        write(&self.path(LIBRARY), library);
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.env_clear().arg("--config").arg(self.path("site.toml"));
        // Only a simulation reads a made-up sysfs tree.
        if self.path("sys").exists() {
            command.arg("--simulate").arg(&self.folder);
        }
        command.args(words.split_whitespace());
        if self.path("firmware.so").exists() {
            command.env("LD_PRELOAD", self.path("firmware.so"));
        }
        // No test may drain or resume the host that runs it.
        if HOSTS_SLURM.iter().any(|folder| Path::new(folder).join("slurm.conf").exists()) {
            command.env("SLURM_CONF", self.path("slurm.conf"));
        }
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Ok(shifts) = fs::read_to_string(self.path("clocks")) {
            command.env("LD_PRELOAD", self.path("clocks.so")).env("SHIFTED_CLOCKS", shifts);
        }
        command
    }

    /// Later commands find that this much time has passed. Returns the node's time of day before
    /// that, in microseconds.
    pub fn pass_time(&self, seconds: u64) -> u64 {
        self.shift_clocks([seconds as i64; 2])
    }

    /// Later commands find that someone has set the time of day. Returns the same as `pass_time`.
    pub fn set_clock_by(&self, seconds: i64) -> u64 {
        self.shift_clocks([seconds, 0])
    }

    fn shift_clocks(&self, [of_day, since_boot]: [i64; 2]) -> u64 {
        let earlier = fs::read_to_string(self.path("clocks")).unwrap_or_else(|_| {
            let mut compile = Command::new("cc");
            compile.args(["-shared", "-fPIC", "-o"]).arg(self.path("clocks.so"));
            run(compile.arg(repository("tests/support/shifted_clocks.c"))).says_nothing();
            "0 0".to_owned()
        });
        let earlier = Vec::from_iter(earlier.split(' ').map(|it| it.parse::<i64>().unwrap()));
        write(&self.path("clocks"), format!("{} {}", earlier[0] + of_day, earlier[1] + since_boot));
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_micros() as i64;
        (now + earlier[0] * 1_000_000) as u64
    }

    /// With this library preloaded, a file named `stalled` never answers.
    pub fn stalling_library(&self) -> PathBuf {
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "-o"]).arg(self.path("stall.so"));
        run(compile.arg(repository("tests/support/stalled_files.c"))).exits(0);
        self.path("stall.so")
    }

    /// Runs a copy of the binary, since the user may be unable to reach the build's folder.
    pub fn command_as_user(&self, words: &str) -> Command {
        let copy = self.path("gpumode");
        // By another process: a file that this one has open for writing could not be run.
        run(Command::new("install").arg(BINARY).arg(&copy)).exits(0);
        let mut command = as_user(copy);
        let own = self.command(words);
        let variables = own.get_envs().filter_map(|(name, value)| Some((name, value?)));
        command.env_clear().args(own.get_args()).envs(variables);
        command
    }

    pub fn run(&self, words: &str) -> Ran {
        run(&mut self.command(words))
    }

    /// The same node, through the simulator that is built in.
    pub fn simulate(&self, words: &str) -> Ran {
        run(self.command(words).arg("--simulate").arg(&self.folder))
    }

    pub fn start(&self, words: &str) -> Child {
        self.command(words).spawn().unwrap()
    }

    /// With an empty `mode`, the job asks for nothing.
    pub fn prolog(&self, job: u32, gpus: &str, mode: &str) -> Ran {
        let request =
            if mode.is_empty() { String::new() } else { format!("--request gpu_mode={mode}") };
        self.run(&format!("prolog --job {job} --user alice --gpus {gpus} {request}"))
    }

    pub fn epilog(&self, job: u32) -> Ran {
        self.run(&format!("epilog --job {job}"))
    }

    pub fn record_path(&self, minor: u32) -> PathBuf {
        self.path(&format!("spool/{}.json", uuid(minor)))
    }

    pub fn record(&self, minor: u32) -> Value {
        serde_json::from_slice(&fs::read(self.record_path(minor)).unwrap()).unwrap()
    }

    pub fn history(&self) -> Vec<Value> {
        let lines = fs::read_to_string(self.path("history.jsonl")).unwrap_or_default();
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn files_in(&self, folder: &str) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.path(folder))
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path());
        paths.filter(|path| path.is_file()).collect()
    }

    /// Every GPU is as the node began, and the spool remembers nothing.
    #[track_caller]
    pub fn assert_pristine(&self) {
        assert!(self.modes().iter().all(|mode| mode == E), "{:?}", self.modes());
        assert!(self.watts().iter().all(|watts| *watts == 700), "{:?}", self.watts());
        assert_eq!(
            [self.files_in("spool"), self.files_in("spool/notes")].concat(),
            [] as [PathBuf; 0]
        );
    }

    /// A Slurm job on node n1, whose `SLURM_JOB_GPUS` is `gpus`.
    pub fn slurm_job(&self, id: u32, gpus: &str) -> SlurmJob<'_> {
        SlurmJob { node: self, variables: Vec::new() }
            .with("SLURM_CONF", self.path("slurm.conf"))
            .with("SLURM_CLUSTER_NAME", "Test")
            .with("SLURMD_NODENAME", "n1")
            .with("SLURM_JOB_ID", id.to_string())
            .with("SLURM_JOB_USER", "alice")
            .with("SLURM_JOB_UID", "61000")
            .with("SLURM_JOB_GID", "61000")
            .with("SLURM_JOB_PARTITION", "main")
            .with("SLURM_JOB_GPUS", gpus)
            .with("CUDA_VISIBLE_DEVICES", gpus)
    }
}

/// An ordinary user's uid that this process can act as: its own, unless it is root.
pub fn user_id() -> u32 {
    Some(nix::unistd::getuid().as_raw()).filter(|uid| *uid != 0).unwrap_or(61000)
}

pub fn as_user(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.uid(user_id());
    command
}

pub fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/status", pid.trim()))
        .is_ok_and(|status| status.contains("VmSize"))
}

pub fn run(command: &mut Command) -> Ran {
    command.output().unwrap().into()
}

/// The variables in a capture, one a line.
pub fn captured_environment(path: &str) -> Vec<(OsString, OsString)> {
    let capture = fs::read(repository(&format!("tests/captures/{path}"))).unwrap();
    let variables = capture.split(|byte| *byte == b'\n').filter_map(|line| {
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b'=')?);
        Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
    });
    variables.collect()
}

pub fn captured_json(path: &str) -> Value {
    serde_json::from_slice(&fs::read(repository(&format!("tests/captures/{path}.json"))).unwrap())
        .unwrap()
}

pub fn finish(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

pub struct SlurmJob<'n> {
    node: &'n Node,
    pub variables: Vec<(&'static str, OsString)>,
}

impl SlurmJob<'_> {
    /// An empty value unsets the variable.
    pub fn with(mut self, name: &'static str, value: impl AsRef<OsStr>) -> Self {
        self.variables.retain(|(other, _)| *other != name);
        if !value.as_ref().is_empty() {
            self.variables.push((name, value.as_ref().to_owned()));
        }
        self
    }

    /// As one of a user whose processes the test can start.
    pub fn of_real_user(self) -> Self {
        self.with("SLURM_JOB_UID", user_id().to_string())
    }

    pub fn asking(self, mode: &str) -> Self {
        self.with("SLURM_JOB_COMMENT", format!("gpu_mode={mode}"))
    }

    pub fn hook(&self, context: &str, words: &str) -> Ran {
        run(self
            .node
            .command(words)
            .envs(self.variables.clone())
            .env("SLURM_SCRIPT_CONTEXT", context))
    }

    pub fn prolog(&self) -> Ran {
        self.hook("prolog_slurmd", "")
    }

    pub fn simulated_prolog(&self) -> Ran {
        self.hook("prolog_slurmd", &format!("--simulate {}", self.node.folder.display()))
    }

    pub fn task_prolog(&self) -> Ran {
        self.hook("prolog_task", "")
    }

    pub fn epilog(&self) -> Ran {
        self.hook("epilog_slurmd", "")
    }

    /// Runs the job asking for shared mode, and returns the minor numbers of the GPUs that got it.
    #[track_caller]
    pub fn cards(self) -> Vec<u32> {
        let job = self.asking(S);
        job.prolog().exits(0);
        let minors = job.node.minors_in(S);
        job.epilog().exits(0);
        job.node.assert_pristine();
        minors
    }

    /// For this reason the job must be refused if it asks for a mode, and run if it does not.
    #[track_caller]
    pub fn meets_doubt(self, cause: &str) {
        let sets = self.node.calls(SET);
        self.prolog().exits(0).says(cause);
        self.task_prolog().says_nothing();
        self.epilog().exits(0);
        let job = self.asking(S);
        job.prolog().exits(0);
        job.task_prolog().exits(1).says("request refused").says(cause);
        job.epilog().exits(0);
        assert_eq!(job.node.calls(SET), sets);
        job.node.assert_pristine();
    }

    /// The prolog must fail for this reason, and change nothing.
    #[track_caller]
    pub fn faults_with(self, cause: &str) {
        let job = self.asking(S);
        let sets = job.node.calls(SET);
        job.prolog().exits(1).says(cause);
        assert_eq!(job.node.calls(SET), sets);
        job.epilog().exits(0);
        job.node.assert_pristine();
    }
}
