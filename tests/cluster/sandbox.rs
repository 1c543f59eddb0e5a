//! Starts one of the scripts in this folder, and runs commands in its namespaces.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tempfile::TempDir;

use crate::support::*;

/// NVML's order on every node, so that taking a number for the wrong kind picks the wrong card.
pub const MINORS: [u32; 4] = [2, 3, 0, 1];

/// Reads the socket all the time, because a daemon that logs to a full socket blocks.
pub struct SystemLog(Arc<Mutex<(Syslog, Vec<String>)>>);

impl SystemLog {
    fn listen(path: &Path) -> Self {
        let shared = Arc::new(Mutex::new((Syslog::listen(path), Vec::new())));
        let weak = Arc::downgrade(&shared);
        std::thread::spawn(move || {
            while let Some(shared) = weak.upgrade() {
                std::thread::sleep(Duration::from_millis(50));
                let (socket, lines) = &mut *shared.lock().unwrap();
                lines.extend(socket.lines());
            }
        });
        Self(shared)
    }

    /// gpumode's lines since the last call.
    pub fn lines(&self) -> Vec<String> {
        let (socket, lines) = &mut *self.0.lock().unwrap();
        lines.drain(..).chain(socket.lines()).collect()
    }
}

pub struct Sandbox {
    pub syslog: SystemLog,
    script: &'static str,
    running: Option<Child>,
    folder: TempDir,
}

impl Sandbox {
    pub fn new(script: &'static str) -> Self {
        assert!(nix::unistd::geteuid().is_root(), "the cluster suites need root");
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        chmod(folder.path(), 0o755);
        let syslog = SystemLog::listen(&folder.path().join("syslog.socket"));
        let sandbox = Self { syslog, script, running: None, folder };
        make_folder(&sandbox.path("etc"));
        // In a process of its own, or another test's fork could keep the copy open and busy.
        let mut install = Command::new("install");
        let binary = std::env::var_os("GPUMODE").unwrap_or(BINARY.into());
        Ran::from(install.arg(binary).arg(sandbox.path("gpumode")).output().unwrap()).exits(0);
        for scheduler in ["slurm", "pbs", "torque", "gridengine"] {
            sandbox.instructions(scheduler);
        }
        sandbox
    }

    /// Has `setup` write its files to hooks/ here, and returns the lines that it says to type.
    pub fn instructions(&self, scheduler: &str) -> Vec<String> {
        let mut setup = Command::new(self.path("gpumode"));
        setup.args(["setup", scheduler, "--dir"]).arg(self.path("hooks"));
        let printed = Ran::from(setup.output().unwrap()).exits(0).stdout;
        printed.lines().filter_map(|line| line.strip_prefix("    ")).map(Into::into).collect()
    }

    /// A node's GPUs, in the folder that it sees as /etc/gpumode.
    pub fn add_node(&self, name: &str) -> Gpus {
        let gpus = Gpus::create(&self.path(name), &MINORS, E);
        write(&gpus.folder.join("obey-cgroup"), "");
        gpus
    }

    pub fn boot(&mut self) {
        let ready = self.path("run/ready");
        let child =
            self.running.insert(self.command().arg("run").stdin(Stdio::piped()).spawn().unwrap());
        wait_until("the daemons have started", || {
            assert_eq!(child.try_wait().unwrap(), None, "the cluster did not start");
            ready.exists()
        });
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    /// One of the files in hooks/, as `setup` wrote it for the binary here.
    pub fn shipped(&self, name: &str) -> String {
        fs::read_to_string(self.path("hooks").join(name)).unwrap_or_else(|_| {
            // One that is not embedded fails a test of its own, and need not fail these too.
            let text = fs::read_to_string(repository(&format!("hooks/{name}"))).unwrap();
            text.replace("/usr/bin", self.folder().to_str().unwrap())
        })
    }

    /// Runs shell text as `root`, as `user`, or under Slurm as the user on `n1` or `n2`.
    pub fn shell(&self, who: &str, text: &str) -> Ran {
        let text = format!("PATH=$PATH:{}; {text}", self.folder().display());
        self.command()
            .args([who, "timeout", "--signal=KILL", "120", "sh", "-c", &text])
            .output()
            .unwrap()
            .into()
    }

    pub fn user(&self, text: &str) -> Ran {
        self.shell("user", text)
    }

    pub fn root(&self, text: &str) -> Ran {
        self.shell("root", text)
    }

    /// Writes job.sh, which runs `first`, says so, and waits to be finished. `id` is shell text.
    pub fn write_job(&self, id: &str, first: &str) {
        let script = format!(
            "#!/bin/sh\n{first}\n: >~/started-{id}\nuntil [ -e ~/finish-{id} ]; do sleep 0.1; done\n"
        );
        write(&self.path("home/job.sh"), script);
    }

    pub fn await_start(&self, id: &str) {
        let started = self.path(&format!("home/started-{id}"));
        wait_until("the job has started", || fs::remove_file(&started).is_ok());
    }

    pub fn let_finish(&self, id: &str) {
        write(&self.path(&format!("home/finish-{id}")), "");
    }

    fn command(&self) -> Command {
        let mut command = Command::new("bash");
        command
            .arg(repository("tests/cluster").join(self.script))
            .arg(self.folder())
            .stdin(Stdio::null());
        command
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.syslog.lines().join("\n"));
            for log in fs::read_dir(self.path("log")).into_iter().flatten().flatten() {
                eprintln!(
                    "--- {:?}\n{}",
                    log.file_name(),
                    fs::read_to_string(log.path()).unwrap_or_default()
                );
            }
        }
        // This closes the script's standard input, which ends the cluster.
        let _ = self.running.as_mut().map(Child::wait);
    }
}
