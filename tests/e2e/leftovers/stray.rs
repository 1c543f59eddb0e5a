//! Real processes on the simulated GPUs, and cgroups to put them in.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::node::*;

/// A user's process on a GPU. It runs until its input ends.
pub struct Stray {
    child: Child,
    pub pid: u32,
}

impl Stray {
    /// `first` is shell text that the process runs before it opens its GPUs.
    pub fn on(node: &Node, gpus: &[usize], first: &str) -> Self {
        Self::running(node, gpus, &format!("{first} exec OPEN; echo $$; read never"))
    }

    /// In `script`, `OPEN` opens the GPUs' device files. The script prints the id of the process.
    pub fn running(node: &Node, gpus: &[usize], script: &str) -> Self {
        // Start times have a coarse clock, by which the process must be younger than the last hook.
        let ticks =
            || fs::read_to_string("/proc/uptime").unwrap().split(' ').next().map(String::from);
        let before = ticks();
        wait_until("the clock has ticked", || ticks() != before);

        gpus.iter().for_each(|gpu| write(&node.path(&format!("nvidia{gpu}")), ""));
        let opens: String = gpus.iter().map(|gpu| format!(" {}<nvidia{gpu}", gpu + 3)).collect();
        let mut shell = as_user("sh");
        shell.args(["-c", &script.replace("OPEN", &opens)]).current_dir(&node.folder);
        let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let pid: u32 = first_line(&mut child).trim().parse().unwrap();
        gpus.iter().for_each(|gpu| node.set(*gpu, "processes", json!([pid])));
        Self { child, pid }
    }

    /// A process on GPU 0 whose first thread has ended. Its program is the node's file `zombie`.
    pub fn zombie(node: &Node) -> Self {
        let mut compile = Command::new("cc");
        compile.args(["-pthread", "-o"]).arg(node.path("zombie"));
        run(compile.arg(repository("tests/e2e/leftovers/zombie.c"))).exits(0);
        chmod(&node.path("zombie"), 0o755);
        let stray = Self::running(node, &[0], "echo $$; exec ./zombie OPEN");
        let status = || fs::read_to_string(format!("/proc/{}/status", stray.pid)).unwrap();
        wait_until("its first thread has ended", || status().contains("State:\tZ"));
        stray
    }

    pub fn ended_by(&mut self) -> Option<i32> {
        self.child.try_wait().unwrap().and_then(|status| status.signal())
    }

    pub fn name(&self) -> String {
        format!("process {} (\"sh\") of user ", self.pid)
    }
}

impl Drop for Stray {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn first_line(child: &mut Child) -> String {
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    line
}

/// How to mount a hierarchy of cgroup v1 that has no controller.
pub const V1: &str = "cgroup -o none,name=gpumode";
pub const V2: &str = "cgroup2";
pub const FREEZER: &str = "cgroup -o freezer";

/// A slice of the test's own, as Slurm's `CgroupSlice` would name one. Its hierarchy is mounted only in
/// a private namespace. When this is dropped, its processes are killed and it is removed.
pub struct Slice(Child);

impl Slice {
    /// Puts each process into the cgroup at its path. Under `FREEZER` they are frozen too.
    pub fn with(node: &Node, hierarchy: &str, places: &[(&str, &Stray)]) -> Self {
        let moves = String::from_iter(places.iter().map(|(path, stray)| {
            format!("mkdir -p {path}; echo {} >{path}/cgroup.procs;", stray.pid)
        }));
        let script = format!(
            r#"mkdir -p cgroup; mount -t {hierarchy} none cgroup
            slice=$(mktemp -d "$PWD/cgroup/gpumodeXXXXXX.slice"); cd "$slice"
            set_state() {{
                while [ -e freezer.state ] && ! grep -q $1 freezer.state; do echo $1 >freezer.state; done
            }}
            remove() {{
                set_state THAWED
                until find "$slice" -depth -type d -delete 2>/dev/null; do
                    find "$slice" -name tasks -o -name cgroup.threads | xargs cat |
                        xargs -r sh -c 'kill -9 "$@" || :' -
                    sleep 0.05
                done
            }}
            trap remove EXIT
            {moves} set_state FROZEN; echo ready; read never || :"#
        );
        let mut shell = Command::new("unshare");
        shell.args(["--mount", "sh", "-ec", &script]).current_dir(&node.folder);
        let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        assert_eq!(first_line(&mut child), "ready\n");
        Self(child)
    }
}

impl Drop for Slice {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
