//! The line that each run leaves in syslog.

use std::io::Read;
use std::os::unix::net::{UnixDatagram, UnixListener};

use crate::node::*;

/// The priority and the message of the only line.
#[track_caller]
fn only_line(node: &Node) -> (String, String) {
    let lines = node.syslog.lines();
    assert_eq!(lines.len(), 1, "{lines:?}");
    let (head, message) = lines[0].split_once("]: ").unwrap();
    (head.split_once("gpumode").unwrap().0.to_owned(), message.to_owned())
}

#[test]
fn each_run_logs_its_job_user_gpus_and_change_or_cause() {
    let node = Node::new();
    node.set(1, "mode", S);
    let [first, second] = [uuid(0), uuid(1)];
    let expect = |priority: &str, message: &str| {
        assert_eq!(only_line(&node), (priority.into(), message.into()))
    };

    let job = node.slurm_job(7, "0,1").asking(S);
    job.prolog();
    expect(
        "<30>",
        &format!(
            "prolog scheduler=slurm job=7 user=alice outcome=done gpus={first}:exclusive->shared,{second}:shared"
        ),
    );
    job.epilog();
    expect(
        "<30>",
        &format!(
            "epilog scheduler=slurm job=7 user=alice outcome=done gpus={first}:shared->exclusive,{second}:shared"
        ),
    );
    node.slurm_job(8, "").prolog();
    expect("<30>", "prolog scheduler=slurm job=8 user=alice outcome=done gpus=none");
    node.prolog(9, "0", "x");
    expect(
        "<29>",
        "prolog scheduler=manual job=9 user=alice outcome=refused gpus=0 | request refused: --request: \"x\" is not a GPU mode; gpu_mode may be shared, exclusive or prohibited",
    );
    node.prolog(9, "4", S);
    expect(
        "<27>",
        "prolog scheduler=manual job=9 user=alice outcome=fault gpus=4 | cannot open GPU 4: no such GPU on this node (gpumode status lists them)",
    );
    node.run("epilog --bogus");
    expect("<27>", "epilog outcome=fault gpus=none | bad command line: unexpected argument found");
    node.run("recover --all");
    expect("<30>", "recover jobs=all outcome=done gpus=none");
}

#[test]
fn users_text_is_escaped_and_cut() {
    let node = Node::new();
    let job = node.slurm_job(1, "0").with("SLURM_JOB_USER", "eve outcome=done\n<0>forged");
    job.asking(&format!("\u{1b}[2J%n{}", "x".repeat(5000))).prolog().exits(0);
    let (_, line) = only_line(&node);
    assert!(line.contains(r#" user="eve outcome=done\n<0>forged" outcome=refused "#), "{line}");
    assert!(line.contains(&format!(r#""\u{{1b}}[2J%n{}..." is not"#, "x".repeat(53))), "{line}");
}

#[test]
fn a_log_daemon_that_is_stalled_or_gone_fails_no_job() {
    let node = Node::new();
    let filler = || {
        let socket = UnixDatagram::unbound().unwrap();
        socket.set_nonblocking(true).unwrap();
        let sent = std::iter::repeat_with(|| socket.send_to(b"x", node.path("syslog.socket")));
        sent.take_while(Result::is_ok).count()
    };
    while filler() > 0 {}
    node.prolog(1, "0", S).says_nothing();
    std::fs::remove_file(node.path("syslog.socket")).unwrap();
    node.epilog(1).says_nothing();
    node.assert_pristine();
}

#[test]
fn a_log_daemon_on_a_stream_socket_is_reached_too() {
    let node = Node::new();
    let listener = UnixListener::bind(node.path("stream.socket")).unwrap();
    listener.set_nonblocking(true).unwrap();
    node.reconfigure("syslog.socket", "stream.socket");
    node.epilog(1).says_nothing();
    let mut line = String::new();
    listener.accept().unwrap().0.read_to_string(&mut line).unwrap();
    assert!(line.contains("epilog scheduler=manual job=1"));
}
