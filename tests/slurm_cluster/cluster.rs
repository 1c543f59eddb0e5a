//! Starts tests/cluster/slurm.sh, and runs commands and jobs in it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::json;
use tempfile::TempDir;

pub use crate::support::*;

/// NVML's order on both nodes, so that taking a number for the wrong kind picks the wrong card.
pub const MINORS: [u32; 4] = [2, 3, 0, 1];

#[derive(Clone, Copy)]
pub struct Setup {
    pub gres: &'static str,
    pub gres_conf: &'static str,
    pub prolog_flags: &'static str,
    pub constrain_devices: bool,
    pub credential_seconds: u32,
    /// Runs before the cluster starts, in its folder.
    pub prepare: fn(&Path),
}

pub const USUAL: Setup = Setup {
    gres: "gpu:4",
    gres_conf: "Name=gpu File=/dev/nvidia[0-3]",
    prolog_flags: "Alloc",
    constrain_devices: false,
    credential_seconds: 120,
    prepare: |_| {},
};

impl Setup {
    fn site_conf(&self, folder: &Path) -> String {
        let hooks = fs::read_to_string(repository("hooks/slurm/slurm.conf")).unwrap();
        let mut conf = hooks.replace("/usr/bin", folder.to_str().unwrap());
        for (node, port) in [("n1", 16818), ("n2", 16819)] {
            let features = "a100,gpu_shared,gpu_exclusive,gpu_prohibited";
            let address = format!("NodeHostname=localhost NodeAddr=127.0.0.1 Port={port}");
            conf += &format!("NodeName={node} {address} Gres={} Features={features}\n", self.gres);
        }
        // Only those in use: on 22.05, loading shard or mps garbles MultipleFiles lines.
        let mut kinds = vec!["gpu", "shard", "mps"];
        kinds.retain(|kind| self.gres.contains(kind));
        conf += &format!("GresTypes={}\n", kinds.join(","));
        let (folder, seconds) = (folder.display(), self.credential_seconds);
        conf += &format!("AuthInfo=socket={folder}/munge/socket,cred_expire={seconds}\n");
        if !self.prolog_flags.is_empty() {
            conf += &format!("PrologFlags={}\n", self.prolog_flags);
        }
        conf + match self.constrain_devices {
            true => "ProctrackType=proctrack/cgroup\nTaskPlugin=task/cgroup\n",
            false => "ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\n",
        }
    }
}

pub struct Cluster {
    pub n1: Gpus,
    pub n2: Gpus,
    pub syslog: Syslog,
    script: Child,
    folder: TempDir,
    /// The cgroup trees are the host's, so only one cluster may use them at a time.
    _cgroups: Option<File>,
}

impl Setup {
    pub fn start(self) -> Cluster {
        assert!(nix::unistd::geteuid().is_root(), "the cluster suite needs root");
        let cgroups = self.constrain_devices.then(|| {
            assert!(Path::new("/sys/fs/cgroup/devices").exists(), "this test needs cgroup v1");
            let lock = File::create("/run/gpumode-test-cgroups.lock").unwrap();
            lock.lock().unwrap();
            lock
        });
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        let path = folder.path();
        chmod(path, 0o755);
        make_folder(&path.join("etc"));
        write(&path.join("etc/site.conf"), self.site_conf(path));
        write(&path.join("etc/gres.conf"), format!("{}\n", self.gres_conf));
        fs::copy(BINARY, path.join("gpumode")).unwrap();
        chmod(&path.join("gpumode"), 0o755);
        let [n1, n2] = ["n1", "n2"].map(|node| {
            let gpus = Gpus::create(&path.join(node), &MINORS, E);
            write(&gpus.folder.join("obey-cgroup"), "");
            gpus
        });
        (self.prepare)(path);

        let syslog = Syslog::listen(&path.join("syslog.socket"));
        let script = script(path).arg("run").stdin(Stdio::piped()).spawn().unwrap();
        let mut cluster = Cluster { n1, n2, syslog, script, folder, _cgroups: cgroups };
        wait_until("the daemons have started", || {
            assert_eq!(cluster.script.try_wait().unwrap(), None, "the cluster did not start");
            cluster.path("run/ready").exists()
        });
        wait_until("both nodes are idle", || cluster.node_states() == ["idle", "idle"]);
        cluster
    }
}

fn script(folder: &Path) -> Command {
    let mut command = Command::new("bash");
    command.arg(repository("tests/cluster/slurm.sh")).arg(folder).stdin(Stdio::null());
    command
}

impl Cluster {
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs shell text as `root`, as `user`, or as the user on `n1` or `n2`.
    pub fn shell(&self, who: &str, text: &str) -> Ran {
        let text = format!("PATH=$PATH:{}; {text}", self.folder.path().display());
        script(self.folder.path())
            .args([who, "timeout", "120", "sh", "-c", &text])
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

    /// Submits a job that runs `first`, and then waits until it is cancelled or finished.
    pub fn submit(&self, options: &str, first: &str) -> Job<'_> {
        let body = format!(
            "{first}\n: >started-$SLURM_JOB_ID\nuntil [ -e finish-$SLURM_JOB_ID ]; do sleep 0.1; done"
        );
        write(&self.path("home/job.sh"), format!("#!/bin/sh\n{body}\n"));
        let id = self.user(&format!("sbatch --parsable {options} job.sh")).exits(0).stdout;
        self.job(id.trim())
    }

    pub fn job(&self, id: &str) -> Job<'_> {
        Job { cluster: self, id: id.to_owned() }
    }

    /// The same, and waits until it has run `first`.
    pub fn start(&self, options: &str, first: &str) -> Job<'_> {
        let job = self.submit(options, first);
        job.await_start();
        job
    }

    pub fn node_states(&self) -> Vec<String> {
        // A node that the backfill scheduler has had plans for is idle too.
        let states = self.root("sinfo -hN -p main -o %t").stdout.replace("plnd", "idle");
        states.lines().map(str::to_owned).collect()
    }

    /// Waits for every job and epilog to end. Then no node is drained, and no GPU or record is
    /// other than it began.
    #[track_caller]
    pub fn assert_settles(&self) {
        wait_until("the queue is empty", || self.root("squeue -h").exits(0).stdout.is_empty());
        assert_eq!(self.node_states(), ["idle", "idle"]);
        for (name, gpus) in [("n1", &self.n1), ("n2", &self.n2)] {
            assert_eq!(gpus.modes(), [E; 4], "{name}");
            let status = self.shell(name, "gpumode status --json").exits(0).json();
            assert!(
                status["gpus"].as_array().unwrap().iter().all(|gpu| gpu["holders"] == json!([]))
            );
            assert_eq!(self.shell(name, "ls /run/gpumode/notes").stdout, "");
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.syslog.lines().join("\n"));
            for log in ["slurmctld", "slurmd-n1", "slurmd-n2"] {
                let text = fs::read_to_string(self.path(&format!("log/{log}.log")));
                eprintln!("--- {log}\n{}", text.unwrap_or_default());
            }
        }
        // This closes the script's standard input, which ends the cluster.
        let _ = self.script.wait();
    }
}

pub struct Job<'c> {
    cluster: &'c Cluster,
    pub id: String,
}

impl Job<'_> {
    pub fn await_start(&self) {
        let started = self.cluster.path(&format!("home/started-{}", self.id));
        wait_until("the job has started", || fs::remove_file(&started).is_ok());
    }

    /// Lets it end, and waits for its epilogs.
    pub fn finish(&self) {
        write(&self.cluster.path(&format!("home/finish-{}", self.id)), "");
        assert_eq!(self.await_end(), "COMPLETED");
    }

    /// Its final state.
    pub fn await_end(&self) -> String {
        let mut state = String::new();
        wait_until("the job has ended", || {
            let listed = self.cluster.root("squeue -h -t all -o '%A %T'").stdout;
            let own = listed.lines().find_map(|line| line.strip_prefix(&format!("{} ", self.id)));
            state = own.unwrap_or_default().to_owned();
            ["COMPLETED", "FAILED", "CANCELLED"].contains(&&*state)
        });
        state
    }

    pub fn output(&self) -> String {
        fs::read_to_string(self.cluster.path(&format!("home/slurm-{}.out", self.id))).unwrap()
    }
}
