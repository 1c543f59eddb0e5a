//! The scripts that ship with gpumode.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::node::*;

fn write_script(node: &Node, name: &str, words: &str, status: i32) {
    node.script(name, &format!("echo {words}; exit {status}"));
}

/// Runs one of hooks/slurm for a job on GPU 0. The site's own scripts are in the node's folder.
fn run_shipped(node: &Node, hook: &str, mode: &str) -> Ran {
    let gpumode = format!("'{BINARY}' --config '{}'", node.path("site.toml").display());
    let script = fs::read_to_string(repository(&format!("hooks/slurm/{hook}.sh"))).unwrap();
    let script = script
        .replace("/usr/bin/gpumode", &gpumode)
        .replace("/etc/slurm", &format!("'{}'", node.folder.display()));
    run(Command::new("/bin/sh")
        .args(["-c", &script])
        .envs(node.slurm_job(1, "0").asking(mode).variables))
}

/// The same, with a site's script that exits as told.
fn run_hook(node: &Node, hook: &str, mode: &str, site_status: i32) -> Ran {
    write_script(node, &format!("site-{hook}"), "site script ran", site_status);
    run_shipped(node, hook, mode)
}

#[test]
fn a_site_script_may_be_absent_but_a_broken_link_to_one_is_an_error() {
    let node = Node::new();
    for (hook, mode) in [("prolog", S), ("task-prolog", S), ("epilog", E)] {
        run_shipped(&node, hook, S).says_nothing();
        assert_eq!(node.modes()[0], mode);
        symlink("gone", node.path(&format!("site-{hook}"))).unwrap();
        run_shipped(&node, hook, S).exits(127).says(&format!("site-{hook}"));
    }
    node.assert_pristine();
}

#[test]
fn a_folder_of_site_scripts_runs_in_slurms_order_and_no_epilog_skips_another() {
    let node = Node::new();
    for (hook, status) in [("prolog", 0), ("epilog", 7)] {
        make_folder(&node.path(&format!("site-{hook}")));
        run_shipped(&node, hook, S).says_nothing();
        write_script(&node, &format!("site-{hook}/10 first"), "10", 0);
        write_script(&node, &format!("site-{hook}/20-second"), "20", status);
    }
    assert_eq!(run_shipped(&node, "prolog", S).exits(0).stdout, "20\n10\n");
    node.set(0, "state", "lost");
    assert_eq!(run_shipped(&node, "epilog", S).exits(7).says("lost").stdout, "20\n10\n");
    node.set(0, "state", "ok");
    run_shipped(&node, "epilog", S).exits(7);
    node.assert_pristine();
}

#[test]
fn a_failing_site_epilog_does_not_skip_the_restore() {
    let node = Node::new();
    run_hook(&node, "prolog", S, 0).exits(0).says("site script ran");
    assert_eq!(node.modes()[0], S);
    run_hook(&node, "epilog", S, 7).exits(7);
    node.assert_pristine();
}

#[test]
fn a_failing_restore_does_not_skip_the_site_epilog() {
    let node = Node::new();
    run_hook(&node, "prolog", S, 0).exits(0);
    node.set(0, "state", "lost");
    run_hook(&node, "epilog", S, 0).exits(1).says("site script ran");
}

#[test]
fn after_a_failing_site_prolog_there_is_nothing_to_restore() {
    let node = Node::new();
    run_hook(&node, "prolog", S, 7).exits(7);
    node.assert_pristine();
}

#[test]
fn a_refusal_gets_through_a_site_task_prolog() {
    let node = Node::new();
    run_hook(&node, "task-prolog", "typo", 0).exits(0).says("site script ran");
    run_hook(&node, "prolog", "typo", 0).exits(0);
    run_hook(&node, "task-prolog", "typo", 0).exits(1).says("print gpumode: request refused");
}

#[test]
fn the_demo_leaves_the_node_as_it_began_catches_a_sick_card_and_ends_on_a_site() {
    let (mut demo, page) = (Command::new("bash"), tempfile::NamedTempFile::new().unwrap());
    let ran = run(demo.arg(repository("examples/demo.sh")).arg(page.path()).env("GPUMODE", BINARY));
    let ran = ran
        .exits(0)
        .says("101 (alice)")
        .says("102 (bob)")
        .says("(exit status 3)")
        .says("\"baseline\"");
    let steps: Vec<&str> =
        ran.stdout.split("===").map(|step| step.split_once("\n\n").unwrap_or_default().1).collect();
    assert!(steps[1].contains("(empty)"));
    let [.., after_the_jobs, _history, sick_card, report, fleet, waste, _] = steps[..] else {
        panic!("{steps:?}")
    };
    assert!(after_the_jobs.ends_with(steps[1]));
    for text in ["Xid 48", "(exit status 1)", "GPUMODE CRITICAL", "sick"] {
        assert!(sick_card.contains(text), "{text}");
    }
    assert!(waste.lines().nth(2).unwrap().starts_with("genomics"), "{waste}");
    assert!(std::fs::read_to_string(page.path()).unwrap().contains("1 sick card"));

    let readme = std::fs::read_to_string(repository("README.md")).unwrap();
    for step in [report, fleet] {
        let printed = step.lines().filter(|line| !line.starts_with("(exit status"));
        let indented =
            Vec::from_iter(printed.map(|line| format!("    {line}").trim_end().to_owned()));
        assert!(readme.contains(indented.join("\n").trim_end()), "the README lacks {step}");
    }
}

#[test]
#[ignore = "needs Python and a C compiler"]
fn the_benchmark_for_real_gpus_only_reads() {
    let node = Node::new();
    node.script("nvidia-smi", &format!("echo \"$@\" >>'{}'", node.path("asked").display()));
    let mut benchmark = Command::new(repository("benches/real_gpu.py"));
    benchmark.env("PATH", format!("{}:/usr/bin:/bin", node.folder.display()));
    benchmark.args(["--gpumode", BINARY, "--rounds", "1", "--library"]).arg(node.path(LIBRARY));
    run(&mut benchmark).exits(0).says("gpumode, health and usage on: ");

    assert_eq!(node.calls("nvmlDeviceGetTotalEnergyConsumption 0"), 4);
    assert_eq!(node.calls("nvmlDevice"), node.calls("nvmlDeviceGet"));
    let asked = fs::read_to_string(node.path("asked")).unwrap();
    assert!(asked.lines().all(|line| line.starts_with("-i 0 --query-")), "{asked}");
}
