//! The manual scheduler, usage errors and `--simulate`.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use crate::node::*;

#[test]
fn a_gpu_can_be_named_in_every_way() {
    let node = Node::with_minors(&[2, 3, 0, 1]);
    for (list, minors) in [
        ("1", &[3][..]),
        ("0-1,3", &[1, 2, 3]),
        ("/dev/nvidia1", &[1]),
        ("/dev/nvidia[0-1]", &[0, 1]),
        (&uuid(2), &[2]),
        ("gpu-A3B2", &[3]),
        ("0000:1c:00.0", &[0]),
        ("2,/dev/nvidia0,GPU-a0", &[0]),
        ("ALL", &[0, 1, 2, 3]),
    ] {
        node.prolog(1, list, S).says_nothing();
        assert_eq!(node.minors_in(S), minors, "{list}");
        node.epilog(1).says_nothing();
    }
}

#[test]
fn one_doubtful_name_and_no_gpu_changes() {
    let node = Node::new();
    for (list, cause) in [
        ("0,4", "GPU 4: no such GPU"),
        ("0,/dev/nvidia9", "/dev/nvidia9: no such GPU"),
        ("0,GPU-a", "the start of several"),
        ("0,GPU-f", "no such GPU"),
        ("0,ff:00.0", "no such GPU"),
        ("0,one", r#""one" does not name a GPU"#),
        ("0-999999999", "at most 1024"),
    ] {
        node.prolog(1, list, S).exits(1).says(cause);
    }
    node.run("prolog --job 1 --request shared").exits(1).says("give --gpus");
    assert_eq!(node.calls(SET), 0);
}

#[test]
fn an_empty_list_is_a_job_without_gpus() {
    let node = Node::new();
    node.run("prolog --job 1 --gpus= --request gpu_mode=typo").says_nothing();
    assert_eq!(node.calls(""), 0);
}

#[test]
fn a_job_id_cannot_be_a_path() {
    let node = Node::new();
    for id in ["../x", "a/b", &"9".repeat(129)] {
        node.run(&format!("prolog --gpus 0 --job {id}")).exits(1).says("is not a job id");
    }
    node.run("prolog --gpus 0 --job 13[2].head-node").says_nothing();
}

#[test]
fn no_request_is_a_usage_error() {
    let node = Node::new();
    for request in [&b"--gpu_cmode=shared"[..], b"gpu_mode=shared \xff", b"--help gpu_mode=shared"]
    {
        run(node.command("prolog --job 1 --gpus 0 --request").arg(OsStr::from_bytes(request)))
            .exits(0);
        assert_eq!(node.modes()[0], S);
        node.epilog(1).exits(0);
    }
}

#[test]
fn a_usage_error_exits_2_except_in_a_hook() {
    let node = Node::new();
    for words in ["", "stauts", "status --bogus", "recover --all --job 1"] {
        node.run(words).exits(2).says("Usage");
    }
    for words in ["prolog --bogus", "--bogus epilog", "prolog --scheduler lsf", "epilog"] {
        node.run(words).exits(1);
    }
    let job = node.slurm_job(1, "0");
    job.hook("prolog_slurmd", "--bogus").exits(0).says("bad command line");
    node.run("check").exits(1).says("bad command line");
    node.configure("on_doubt = 'fail'");
    job.hook("prolog_slurmd", "--bogus").exits(1);
    job.hook("prolog_task", "--bogus").exits(0);
    // A job inherits the task prolog's context.
    job.hook("prolog_task", "status --bogus").exits(2);
    node.run("prolog --help").exits(0).says("Examples");
}

#[test]
fn a_simulation_makes_its_own_node_and_stays_in_its_folder() {
    let node = Node::new();
    let folder = node.path("new/node");
    let simulate = |words| run(node.command(words).arg("--simulate").arg(&folder));
    simulate("prolog --job 1 --gpus 3 --request prohibited").says_nothing();
    assert_eq!(Gpus { folder: folder.clone() }.modes(), [S, S, S, P]);
    assert_eq!(node.files_in("new/node/spool").len(), 1);
    assert!(fs::read_to_string(folder.join("syslog")).unwrap().contains("job=1"));
    assert!(!node.path("spool").exists() && node.syslog.lines().is_empty() && node.calls("") == 0);
}

#[test]
fn a_simulation_reads_the_configuration_in_its_folder() {
    let node = Node::new();
    write(&node.path("config.toml"), "policy.default_mode = 'shared'");
    run(Command::new(BINARY)
        .args(["prolog", "--job=1", "--gpus=0", "--simulate"])
        .arg(&node.folder))
    .says_nothing();
    assert_eq!(node.modes()[0], S);
    write(&node.path("node.json"), "{");
    node.simulate("status").exits(1).says("node.json");
}

#[test]
fn both_doors_lead_to_the_same_node() {
    let node = Node::with_minors(&[1, 0]);
    node.set(1, "mig", ["7g.40gb"].as_slice());
    assert_eq!(node.simulate("status --json").json(), node.run("status --json").json());
}

#[test]
fn help_groups_the_commands_by_their_readers() {
    let help = Node::new().run("--help").exits(0).stdout;
    let group = |heading: &str| {
        let lines = help.lines().skip_while(|line| *line != heading).skip(1);
        Vec::from_iter(lines.map_while(|line| line.split_whitespace().next())).join(" ")
    };
    assert_eq!(group("For users:"), "usage status validate job-env");
    assert_eq!(group("For operators:"), "fleet check history set recover metrics");
    assert_eq!(group("For setting up:"), "setup doctor probe features");
    let folded = "\n  prolog, epilog, task-prolog, sweep, step, jsv, submit-filter, load-sensor\n";
    assert!(help.contains(folded), "{help}");
}
