//! A site of simulated nodes, each with its own spool and history.

use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::node::*;

/// The account that owns the folder when the tests run as root, and its group.
pub const ACCOUNT: u32 = 61500;

pub struct Site {
    pub folder: PathBuf,
    _temporary: TempDir,
}

/// A node under Slurm's name for it, with cards of its own.
pub struct Member {
    node: Node,
    pub name: String,
}

impl Site {
    pub fn new() -> Self {
        let temporary = tempfile::tempdir().unwrap();
        chmod(temporary.path(), 0o755);
        let site = Self { folder: temporary.path().join("site"), _temporary: temporary };
        site.make_folder();
        site
    }

    pub fn make_folder(&self) {
        make_folder(&self.folder);
        if nix::unistd::geteuid().is_root() {
            chown(&self.folder, Some(ACCOUNT), Some(ACCOUNT)).unwrap();
        }
    }

    pub fn settings(&self) -> String {
        format!("site_dir = {:?}\nslurm.drain_reason = false\n", self.folder)
    }

    /// The node is named `n` and its number.
    pub fn node(&self, number: u32) -> Member {
        let node = Node::new();
        chmod(&node.folder, 0o755);
        write(&node.path("kmsg"), "");
        for minor in 0..4 {
            node.set(
                minor as usize,
                "uuid",
                uuid(minor).replace("b2c3d4", &format!("{number:06}")),
            );
        }
        node.configure(&self.settings());
        Member { node, name: format!("n{number}") }
    }

    /// A host with the configuration, and no history.
    pub fn login_node(&self) -> Node {
        self.node(0).node
    }

    /// Runs shell text on the node, which has the folder from the stand-in for an NFS server. That
    /// squashes root, or maps all users to `everyone` unless that is empty.
    pub fn through_file_server(&self, node: &Node, everyone: &str, text: &str) -> Ran {
        build_file_server(&node.folder);
        let script = format!(
            r#"./file_server $SITE $SITE {everyone} &
            trap 'kill $!' EXIT
            until mountpoint -q $SITE; do kill -0 $!; sleep 0.05; done
            gpumode() {{ "$0" --config "$PWD/site.toml" "$@"; }}
            {text}"#
        );
        let mut shell = Command::new("unshare");
        shell.args(["--mount", "sh", "-ec", &script, BINARY]).env("SITE", &self.folder);
        run(shell.current_dir(&node.folder))
    }

    /// The lines that a node has delivered, of every month.
    pub fn lines_of(&self, node: &str) -> Vec<String> {
        let months = fs::read_dir(self.folder.join("v1/entries")).into_iter().flatten();
        let mut files =
            Vec::from_iter(months.map(|it| it.unwrap().path().join(format!("{node}.jsonl"))));
        files.sort();
        let text = String::from_iter(files.iter().filter_map(|file| fs::read_to_string(file).ok()));
        text.lines().map(str::to_owned).collect()
    }

    pub fn node_file(&self, node: &str) -> Value {
        serde_json::from_slice(
            &fs::read(self.folder.join(format!("v1/nodes/{node}.json"))).unwrap(),
        )
        .unwrap()
    }
}

impl std::ops::Deref for Member {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Member {
    pub fn job(&self, id: u32, gpus: &str) -> SlurmJob<'_> {
        let slurm_conf = format!("NodeName={} Gres=gpu:4", self.name);
        self.slurm_files(&slurm_conf, "Name=gpu File=/dev/nvidia[0-3]");
        self.slurm_job(id, gpus).with("SLURMD_NODENAME", &self.name).of_real_user()
    }

    /// Runs a job's two hooks, and waits for their deliveries.
    pub fn run_job(&self, job: &SlurmJob) {
        job.prolog().exits(0);
        job.epilog().exits(0);
        self.settle();
    }

    pub fn health_check(&self) {
        run(self.command("").env("SLURMD_NODENAME", &self.name)).exits(0);
        self.settle();
    }

    pub fn settle(&self) {
        settle(self);
    }

    pub fn lines(&self) -> Vec<String> {
        fs::read_to_string(self.path("history.jsonl")).unwrap().lines().map(str::to_owned).collect()
    }
}

/// Waits until the node's last delivery has ended, well or badly.
pub fn settle(node: &Node) {
    wait_until("the delivery has ended", || {
        let is_free =
            File::open(node.path("spool/health/site.lock")).is_ok_and(|it| it.try_lock().is_ok());
        let error = fs::read(node.path("spool/health/site-behind")).ok();
        is_free
            && !node.path("spool/health/site-due").exists()
            && error.is_none_or(|it| !it.is_empty())
    });
}
