//! A script stands in for ssh.

use std::fs;

use super::{assert_fails, call, command};
use crate::node::*;

const WORDS: &str = "qgpumode -H node7 -g 3b:00.0,0-1 -m 3";

fn with_ssh(body: &str, settings: &str) -> Node {
    let node = Node::new();
    let record = format!("printf '%s\\n' \"$@\" >{}", node.path("arguments").display());
    let ssh = node.script("ssh", &format!("PATH=/usr/bin:/bin\n{record}\n{body}"));
    node.configure(&format!("[remote]\nssh = ['{}', '-l', 'ops']\n{settings}", ssh.display()));
    node
}

#[test]
fn ssh_runs_in_batch_mode_with_words_of_our_own() {
    let node = with_ssh("echo a banner >&2", "prefix = ['sudo', '-n']");
    call(&node, WORDS).says_nothing();
    assert_eq!(
        fs::read_to_string(node.path("arguments")).unwrap(),
        "-l\nops\n-o\nBatchMode=yes\n-T\n--\nnode7\n\
         sudo -n /usr/bin/qgpumode --local -g 00000000:3B:00.0,0,1 -m exclusive\n"
    );
    assert_eq!(node.calls(""), 0);
}

#[test]
fn configured_words_survive_the_other_hosts_shell() {
    let settings = "prefix = ['printf', '<%s>']\nfolder = \"/it's here\"\nconfig = '/a $b;c'";
    let node = with_ssh("shift 7; sh -c \"$1\"; exit 1", settings);
    let ran = call(&node, "qgpureset -H node7 -g all -v");
    assert_fails(ran, "</it's here/qgpureset><--config></a $b;c><--local><-g><all><-v>");
}

#[test]
fn what_could_be_an_option_or_shell_text_never_reaches_ssh() {
    let node = with_ssh("", "");
    for text in ["-oProxyCommand=x", "a;b", "a b", "$(a)", "a\nb", "GPU-a'b", "MIG-`a`", "a@b", ""]
    {
        for (others, option) in
            [("-g 0 -m 0", "-H"), ("-H node7 -m 0", "-g"), ("-H node7 -g 0", "-m")]
        {
            let ran =
                run(command(&node, &format!("qgpumode {others}")).arg(format!("{option}={text}")));
            assert_fails(ran, &format!("illegal {option} value"));
        }
    }
    let simulated = format!("{WORDS} --simulate {}", node.folder.display());
    assert_fails(call(&node, &simulated), "only reached by -H localhost");
    assert!(!node.path("arguments").exists());
}

#[test]
fn each_failure_names_the_host_and_the_cause() {
    for (body, cause) in [
        ("echo banner; echo 'qgpumode: no such GPU' >&2; exit 2", "qgpumode: node7: no such GPU\n"),
        (
            "echo 'Permission denied' >&2; exit 255",
            "Permission denied\nqgpumode: node7: ssh failed",
        ),
        ("exit 127", "/usr/bin/qgpumode was not found there"),
        ("yes | head -c 1000000; printf '\\033[2J'; exit 1", "node7: \\u{1b}[2J"),
    ] {
        assert_fails(call(&with_ssh(body, ""), WORDS), cause);
    }
    let node = Node::new();
    node.configure("remote.ssh = ['/nowhere/ssh']");
    assert_fails(call(&node, WORDS), "cannot run /nowhere/ssh");
    node.configure("remote.ssh = []");
    assert_fails(call(&node, WORDS), "give a program's name");
}

#[test]
fn an_ssh_that_hangs_or_babbles_is_ended_at_the_deadline() {
    for program in ["sleep 600", "yes"] {
        let node = with_ssh(&format!("echo $$ >\"$0.pid\"; exec {program}"), "timeout_seconds = 2");
        assert_fails(call(&node, WORDS), "no answer within remote.timeout_seconds (2)");
        let pid = fs::read_to_string(node.path("ssh.pid")).unwrap();
        let command_line = format!("/proc/{}/cmdline", pid.trim());
        wait_until("ssh has ended", || fs::read(&command_line).unwrap_or_default().is_empty());
    }
}

#[test]
fn a_master_that_ssh_leaves_behind_is_not_waited_for() {
    let node = with_ssh("while [ -e \"$0\" ]; do sleep 0.1; done &", "timeout_seconds = 3600");
    call(&node, WORDS).says_nothing();
}
