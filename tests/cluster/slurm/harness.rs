//! A Slurm cluster, mostly of two nodes, and its jobs.

use std::fs;
use std::ops::Deref;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::recording;
use crate::sandbox::Sandbox;
use crate::support::*;

/// The Slurm under test, such as `(24, 11)`.
///
/// A test that needs a later release has `since_24_11` or the like in its name, or in its module's
/// name. on-slurm.sh then lists the test as skipped on an earlier release. `before_24_11` is the
/// reverse.
pub fn release() -> (u32, u32) {
    let printed = Ran::from(Command::new("slurmd").arg("-V").output().unwrap()).exits(0).stdout;
    let mut numbers = printed.split([' ', '.']).filter_map(|word| word.parse().ok());
    (numbers.next().unwrap(), numbers.next().unwrap())
}

/// As Slurm writes it, such as `22.05`.
pub fn release_name() -> String {
    let (year, month) = release();
    format!("{year}.{month:02}")
}

#[derive(Clone, Copy)]
pub struct Setup {
    /// From 2 to 9.
    pub nodes: usize,
    pub gres: &'static str,
    /// If empty, there is no such file.
    pub gres_conf: &'static str,
    pub prolog_flags: &'static str,
    pub constrain_devices: bool,
    pub credential_seconds: u32,
    /// More lines for slurm.conf.
    pub more_conf: &'static str,
    /// slurm.conf names no node, and each slurmd registers itself.
    pub dynamic_nodes: bool,
    /// The hooks' environments are kept, for `Job::environments`.
    pub record_hooks: bool,
    /// Runs before the cluster starts, in its folder.
    pub prepare: fn(&Path),
}

pub const USUAL: Setup = Setup {
    nodes: 2,
    gres: "gpu:4",
    gres_conf: "Name=gpu File=/dev/nvidia[0-3]",
    prolog_flags: "Alloc",
    constrain_devices: false,
    credential_seconds: 120,
    more_conf: "",
    dynamic_nodes: false,
    record_hooks: false,
    prepare: |_| {},
};

impl Setup {
    fn node_names(&self) -> impl Iterator<Item = String> {
        (1..=self.nodes).map(|number| format!("n{number}"))
    }

    fn cgroup_conf(&self) -> &'static str {
        match self.constrain_devices || release() < (23, 11) {
            true => "CgroupPlugin=cgroup/v1\nConstrainDevices=yes\n",
            false => "CgroupPlugin=disabled\n",
        }
    }

    fn site_conf(&self, sandbox: &Sandbox) -> String {
        let mut conf = sandbox.shipped("slurm/slurm.conf");
        if self.record_hooks {
            conf = recording::wrap_hooks(sandbox, conf);
        }
        for (node, port) in self.node_names().zip(16818..) {
            let features = "a100,gpu_shared,gpu_exclusive,gpu_prohibited";
            let address = format!("NodeHostname=localhost NodeAddr=127.0.0.1 Port={port}");
            let gres = if self.gres.is_empty() { "" } else { &format!("Gres={}", self.gres) };
            if self.dynamic_nodes {
                let settings = format!("Port={port} CPUs=8 {gres} Features={features}");
                write(&sandbox.path(&format!("etc/{node}.dynamic")), settings);
            } else {
                conf += &format!("NodeName={node} {address} {gres} Features={features}\n");
            }
        }
        if self.dynamic_nodes {
            conf += "MaxNodeCount=2\n";
        }
        conf += &format!("{}\n", self.more_conf);
        // Only those in use: on 22.05, loading shard or mps garbles MultipleFiles lines.
        let mut kinds = vec!["gpu", "shard", "mps"];
        kinds.retain(|kind| *kind == "gpu" || self.gres.contains(kind));
        conf += &format!("GresTypes={}\n", kinds.join(","));
        let (folder, seconds) = (sandbox.folder().display(), self.credential_seconds);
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

/// For `Setup::prepare`: rewrites the part of slurm.conf that has the nodes and the hooks.
pub fn edit_site_conf(folder: &Path, change: impl FnOnce(String) -> String) {
    let path = folder.join("etc/site.conf");
    write(&path, change(fs::read_to_string(&path).unwrap()));
}

pub fn write_script(path: &Path, body: &str) {
    write(path, format!("#!/bin/sh\n{body}\n"));
    chmod(path, 0o755);
}

pub struct Cluster {
    pub n1: Gpus,
    pub n2: Gpus,
    /// Under `RunInJob`, Slurm 24.11 now and then starts an epilog as the job's owner.
    epilogs_may_lack_root: bool,
    sandbox: Sandbox,
}

impl Setup {
    pub fn start(self) -> Cluster {
        let mut sandbox = Sandbox::new("slurm.sh");
        write(&sandbox.path("etc/cgroup.conf"), self.cgroup_conf());
        write(&sandbox.path("etc/site.conf"), self.site_conf(&sandbox));
        if !self.gres_conf.is_empty() {
            write(&sandbox.path("etc/gres.conf"), format!("{}\n", self.gres_conf));
        }
        self.node_names().for_each(|node| drop(sandbox.add_node(&node)));
        let [n1, n2] = ["n1", "n2"].map(|node| Gpus { folder: sandbox.path(node) });
        (self.prepare)(sandbox.folder());
        sandbox.boot();
        let epilogs_may_lack_root = self.prolog_flags.contains("RunInJob") && release() < (26, 5);
        let cluster = Cluster { n1, n2, epilogs_may_lack_root, sandbox };
        wait_until("all nodes are idle", || cluster.node_states() == vec!["idle"; self.nodes]);
        // Each slurmd has run a health check before it registered, and the tests count only their own calls.
        for node in [&cluster.n1, &cluster.n2] {
            write(&node.folder.join("calls.log"), "");
        }
        cluster
    }
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Cluster {
    /// Submits a job that runs `first`, and then waits until it is cancelled or finished.
    pub fn submit(&self, options: &str, first: &str) -> Job<'_> {
        self.write_job("$SLURM_JOB_ID", first);
        let id = self.user(&format!("sbatch --parsable {options} job.sh")).exits(0).stdout;
        self.job(id.trim())
    }

    pub fn job(&self, id: &str) -> Job<'_> {
        Job { cluster: self, id: id.to_owned() }
    }

    /// Submits a job, and waits until it has run `first`.
    pub fn start(&self, options: &str, first: &str) -> Job<'_> {
        let job = self.submit(options, first);
        job.await_start();
        job
    }

    /// Runs shell text as root on n1.
    pub fn on_n1(&self, text: &str) -> Ran {
        write(&self.path("on-n1.sh"), text);
        self.root("nsenter -t $(cat ../run/slurmd-n1.pid) -m env -C $PWD sh ../on-n1.sh")
    }

    /// Runs shell text as root on a node that is up.
    pub fn on(&self, node: &str, text: &str) -> Ran {
        self.root(&format!("nsenter -t $(cat ../run/slurmd-{node}.pid) -m {text}"))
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
            if self.epilogs_may_lack_root {
                let enter = format!("nsenter -t $(cat ../run/slurmd-{name}.pid) -m");
                self.root(&format!("{enter} gpumode recover")).exits(0);
            }
            assert_eq!(gpus.modes(), [E; 4], "{name}");
            let status = self.shell(name, "gpumode status --json").exits(0).json();
            assert!(
                status["gpus"].as_array().unwrap().iter().all(|gpu| gpu["holders"] == json!([]))
            );
            assert_eq!(self.shell(name, "ls /run/gpumode/notes").stdout, "");
        }
    }
}

pub struct Job<'c> {
    pub cluster: &'c Cluster,
    pub id: String,
}

impl Job<'_> {
    pub fn await_start(&self) {
        self.cluster.await_start(&self.id);
    }

    /// Whether it has started, and was not stopped first.
    pub fn await_start_or_end(&self) -> bool {
        let started = self.cluster.path(&format!("home/started-{}", self.id));
        let is_queued =
            || !self.cluster.root(&format!("squeue -h -j {}", self.id)).stdout.is_empty();
        wait_until("the job has started or ended", || started.exists() || !is_queued());
        fs::remove_file(started).is_ok()
    }

    /// Lets it end, and waits for its epilogs.
    pub fn finish(&self) {
        self.cluster.let_finish(&self.id);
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
