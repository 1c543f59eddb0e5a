//! `qgpumode` and `qgpureset` through a real sshd and a real sudo.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::sandbox::Sandbox;
use crate::support::*;

struct Hosts {
    head: Gpus,
    n2: Gpus,
    sandbox: Sandbox,
}

impl Hosts {
    fn start() -> Self {
        let mut sandbox = Sandbox::new("ssh.sh");
        let [head, n2] = ["n1", "n2"].map(|node| sandbox.add_node(node));
        for name in ["qgpumode", "qgpureset"] {
            symlink("gpumode", sandbox.path(name)).unwrap();
        }
        write(&sandbox.path("etc/sudoers"), sandbox.shipped("sudo/gpumode"));
        sandbox.boot();
        let hosts = Self { head, n2, sandbox };
        hosts.configure("");
        hosts
    }

    fn configure(&self, more: &str) {
        let folder = self.sandbox.folder().display();
        write(
            &self.sandbox.path("n1/config.toml"),
            format!(
                "[remote]\nssh = ['ssh', '-F', '{folder}/etc/ssh_config']\nfolder = '{folder}'\n{more}"
            ),
        );
    }
}

#[test]
#[ignore = "needs root, sshd and sudo"]
fn root_changes_the_other_hosts_gpu_and_hears_of_its_failures() {
    let hosts = Hosts::start();
    let root = |text| hosts.sandbox.root(text);
    root("qgpumode -H n2 -g 00000000:1B:00.0 -m 2").says_nothing();
    assert_eq!(hosts.n2.modes(), [E, P, E, E]);
    hosts.n2.set(0, "ecc", json!({"volatile": [1, 1]}));
    root("qgpureset -H n2 -g 0 -v").says_nothing();
    assert_eq!(hosts.n2.calls("nvmlDeviceClearEccErrorCounts 0"), 1);

    let ran = root("qgpumode -H n2 -g 9 -m 0").exits(2).says("qgpumode: n2: ").says("no such GPU");
    assert_eq!(ran.stderr.lines().count(), 1, "{ran:?}");
    // The same sshd under a name whose key is unknown: outside batch mode, ssh would ask.
    root("qgpumode -H n3 -g 0 -m 0").exits(2).says("Host key verification failed");
    assert_eq!(hosts.head.calls(""), 0);
}

#[test]
#[ignore = "needs root, sshd and sudo"]
fn a_host_that_does_not_answer_is_given_up() {
    let hosts = Hosts::start();
    hosts.configure("timeout_seconds = 2");
    hosts.sandbox.root("kill -STOP $(cat ../run/sshd.pid)").exits(0);
    hosts.sandbox.root("qgpumode -H n2 -g 0 -m 0").exits(2).says("n2: no answer within");
    wait_until("ssh has ended", || hosts.sandbox.root("pgrep -x ssh").status == Some(1));
    assert_eq!(hosts.n2.modes(), [E; 4]);
}

#[test]
#[ignore = "needs root, sshd and sudo"]
fn through_sudo_an_operator_gets_gpu_modes_and_nothing_more() {
    let hosts = Hosts::start();
    let alice = |text: &str| hosts.sandbox.user(text);
    hosts.sandbox.root("visudo -c").exits(0).says("gpumode: parsed OK");
    alice("qgpumode -H n2 -g 0 -m 0").exits(2).says("qgpumode: n2: ");
    assert_eq!(hosts.n2.modes(), [E; 4]);

    hosts.configure("prefix = ['sudo', '-n']");
    alice("qgpumode -H n2 -g 0 -m 0").says_nothing();
    alice("qgpureset -H n2 -g all -p").says_nothing();
    assert_eq!(hosts.n2.modes(), [S, E, E, E]);

    let folder = hosts.sandbox.folder().display();
    for (words, status, said) in [
        ("qgpumode --local -g 0 -m 0 --simulate planted", 2, "may not follow --local"),
        ("qgpumode --local -g 0 -m 0 --config=planted", 2, "may not follow --local"),
        ("qgpureset --local -g 0 -v -H n2", 2, "usage:"),
        ("qgpumode --simulate planted --local -g 0 -m 0", 1, "password is required"),
        ("gpumode --local -g 0", 1, "password is required"),
        ("gpumode recover --all", 1, "password is required"),
    ] {
        alice(&format!("sudo -n {folder}/{words}")).exits(status).says(said);
    }
    assert!(!hosts.sandbox.path("home/planted").exists());
    assert_eq!(hosts.head.calls(""), 0);
}
