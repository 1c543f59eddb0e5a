use std::os::unix::fs::symlink;

use serde_json::json;

use crate::harness::doctor::{gpumode, minors, numbers};
use crate::node::*;

const FILES: &str = "Name=gpu File=/dev/nvidia[0-3]";

/// Slurm 23.11 with NVML, whose hooks are one script for the node's configuration.
fn installed() -> Node {
    let node = Node::with_minors(&[2, 3, 0, 1]);
    make_folder(&node.path("plugins"));
    write(&node.path("plugins/gres_gpu.so"), "");
    write(&node.path("plugins/gpu_nvml.so"), "");
    node.script("slurmd", "echo slurm 23.11.4");
    node.script("hook", &format!("exec {} \"$@\"", gpumode(&node)));
    configure(&node, "", FILES);
    node
}

/// In `lines`, `@` is the node's folder. They replace the usual line for the same key.
fn configure(node: &Node, lines: &str, gres_conf: &str) {
    let usual =
        ["Prolog=@/hook", "Epilog=@/hook", "TaskProlog=@/hook", "NodeName=n[1-2] Gres=gpu:4"];
    let is_kept =
        |line: &&str| !lines.lines().any(|other| other.split('=').next() == line.split('=').next());
    let usual = usual.into_iter().filter(is_kept).collect::<Vec<_>>().join("\n");
    let conf = format!("ClusterName=Test\nPluginDir=@/plugins\n{usual}\n{lines}\n");
    node.slurm_files(&conf.replace('@', node.folder.to_str().unwrap()), gres_conf);
}

fn doctor(node: &Node, words: &str) -> Ran {
    let mut command = node.command(&format!("doctor {words}"));
    run(command.env("PATH", &node.folder).env("SLURM_CONF", node.path("slurm.conf")))
}

fn with(node: &Node, lines: &str) -> Ran {
    configure(node, lines, FILES);
    doctor(node, "--node n1")
}

#[test]
fn a_missing_or_broken_hook_line_is_an_error() {
    let node = installed();
    with(&node, "").exits(0).says("for Slurm 23.11").says("Warnings: 0.");
    with(&node, "TaskProlog=").exits(1).says("TaskProlog is not set").says("add TaskProlog=/");
    with(&node, "Epilog=@/gone").exits(1).says("cannot run").says("GPUs are not put back");
    with(&node, "Prolog=\"@/hook prolog\"").exits(1).says("Prolog has arguments");
    with(&node, "TaskProlog=@/hoo*").exits(1).says("TaskProlog cannot run");
    with(&node, "PrologEpilogTimeout=15").exits(0).says("raise it to 30");
    with(&node, "Include missing.conf").exits(1).says("missing.conf");
    chmod(&node.path("hook"), 0o744);
    with(&node, "").exits(1).says("TaskProlog cannot run").says("chmod a+rx");
    chmod(&node.path("hook"), 0o777);
    with(&node, "").exits(1).says("chmod go-w");
}

#[test]
fn only_newer_releases_run_several_lines() {
    let node = installed();
    node.script("other", "true");
    with(&node, "Prolog=@/hook\nProlog=@/other").exits(1).says("runs only the last");
    node.script("slurmd", "echo slurm 24.05.1");
    with(&node, "Prolog=@/hook\nProlog=@/other").exits(0).says("Warnings: 0.");
}

#[test]
fn a_sites_scripts_are_read_and_never_run() {
    let node = installed();
    make_folder(&node.path("parts"));
    node.script("parts/50-gpu", &format!("{} prolog", gpumode(&node)));
    for (body, status, said) in [
        ("G=#\n\"$G\" \\\n prolog || exit", 0, "Prolog runs"),
        ("if [ -x # ]; then timeout 30 # prolog; fi", 0, "Prolog runs"),
        ("D=@/parts\nfor each in \"${D}\"/*; do $each; done", 0, "parts/50-gpu"),
        ("run-parts @/parts", 0, "parts/50-gpu"),
        ("@/site\n. @/parts/50-gpu", 0, "parts/50-gpu"),
        ("@/hook prolog", 0, "Prolog runs"),
        ("% # prolog\necho # prolog", 1, "Prolog does not run gpumode"),
        ("@/hook epilog", 1, "runs gpumode epilog, but not gpumode prolog"),
        ("# prolog || true", 1, "drops gpumode's exit status"),
        ("# prolog\nexit 0", 1, "drops gpumode's exit status"),
        ("@/parts/50-gpu\necho done", 1, "drops gpumode's exit status"),
        ("out=$(# prolog 2>&1) || { logger x || true; exit 1; }", 0, "Prolog runs"),
        ("mkdir -p /var/log/x/gpumode\n# prolog", 0, "Prolog runs"),
        ("rotate /var/log/x/gpumode\nretry # prolog", 0, "Prolog runs"),
        ("timeout 5 /bin/chmod 755 #", 1, "Prolog does not run gpumode"),
        ("# prolog --scheduler pbs", 1, "make it slurm"),
        ("# prolog --dry-run", 0, "has --dry-run"),
        ("# prolog", 0, "not the configuration being examined"),
        ("/nowhere/gpumode prolog", 1, "cannot run /nowhere/gpumode"),
    ] {
        let body = format!(": >@/ran\n{body}").replace('#', BINARY).replace('%', "#");
        node.script("site", &body.replace('@', node.folder.to_str().unwrap()));
        with(&node, "Prolog=@/site").exits(status).says(said);
    }
    assert!(!node.path("ran").exists());
}

#[test]
fn a_task_prolog_must_not_go_on_after_a_refusal() {
    let node = installed();
    let call = format!("{} task-prolog", gpumode(&node));
    let script = node.script("site", &format!("{call}\necho export A=1"));
    with(&node, "TaskProlog=@/site").exits(1).says("TaskProlog drops gpumode's exit status");
    for sound in [format!("#!/bin/sh -e\n{call}"), format!("#!/bin/sh\n{call} || exit")] {
        std::fs::write(&script, sound + "\necho export A=1\n").unwrap();
        with(&node, "TaskProlog=@/site").exits(0).says("Warnings: 0.");
    }
}

#[test]
fn in_a_pattern_the_restore_must_come_first() {
    let node = installed();
    make_folder(&node.path("epilog.d"));
    node.script("epilog.d/50-site", "true");
    with(&node, "Epilog=@/epilog.d/*").exits(1).says("Epilog does not run gpumode");
    symlink(BINARY, node.path("epilog.d/00-first")).unwrap();
    with(&node, "Epilog=@/epilog.d/*").exits(0).says("50-site before gpumode");
    std::fs::rename(node.path("epilog.d/00-first"), node.path("epilog.d/zz-last")).unwrap();
    assert!(!with(&node, "Epilog=@/epilog.d/*").exits(0).stdout.contains("before gpumode"));
}

#[test]
fn the_plugin_must_be_ours_and_of_this_release() {
    let node = installed();
    make_folder(&node.path("stack.d"));
    write(&node.path("plugstack.conf"), "include plugstack.conf\ninclude stack.d/*.conf # all\n");
    let stacked = |line: &str, plugin: &str| {
        write(&node.path("stack.d/gpu.conf"), line);
        write(&node.path("plugins/gpu_cmode.so"), plugin);
        with(&node, "")
    };
    let (line, ours) = (
        format!(
            "optional gpu_cmode.so gpumode={BINARY} config={}",
            node.path("site.toml").display()
        ),
        "\0gpumode-spank-slurm-23.11\0",
    );
    stacked(&line, ours).exits(0).says("built for Slurm 23.11").says("Warnings: 0.");
    stacked(&line, &ours.replace(".11", ".02")).exits(1).says("23.02, but this is 23.11");
    stacked(&line, "\0ELF").exits(0).says("is not gpumode's");
    stacked(&line.replace("optional", "required"), ours).exits(0).says("make it optional");
    stacked("optional gpu_cmode.so gpumode=/nowhere", ours).exits(1).says("gpumode=/nowhere");
    stacked("optional /nowhere/gpu_cmode.so", ours).exits(1).says("cannot read the SPANK plugin");
    stacked(&format!("{line}\noptional lua.so gpu_cmode.lua"), ours).exits(1).says("2 plugins");
}

#[test]
fn the_table_has_the_cards_that_a_prolog_changes() {
    let node = installed();
    let unordered = "Name=gpu File=/dev/nvidia[3,1,0,2]";
    for (gres_conf, order, expected) in [
        (unordered, "auto", [3, 1, 0, 2]),
        ("AutoDetect=nvml", "auto", [2, 3, 0, 1]),
        ("AutoDetect=nvidia", "auto", [0, 1, 2, 3]),
        (unordered, "1,0,3,2", [3, 2, 1, 0]),
    ] {
        configure(&node, "", gres_conf);
        node.configure(&format!("slurm.gpu_order = '{order}'"));
        assert_eq!(minors(&doctor(&node, "--node n1 --json").exits(0).json()), expected);
        assert_eq!(node.slurm_job(1, "1").cards(), [expected[1] as u32]);
    }
}

#[test]
fn a_slurmd_without_nvml_keeps_the_files_order() {
    let node = installed();
    configure(&node, "", &format!("AutoDetect=nvml\n{FILES}"));
    assert_eq!(minors(&doctor(&node, "--node n1 --json").json()), [2, 3, 0, 1]);
    std::fs::remove_file(node.path("plugins/gpu_nvml.so")).unwrap();
    assert_eq!(minors(&doctor(&node, "--node n1 --json").json()), [0, 1, 2, 3]);
}

#[test]
fn other_vendors_cards_and_mig_instances_keep_their_places() {
    let node = installed();
    let row = |number: &str, minor| (number.to_owned(), minor);
    configure(&node, "NodeName=n1 Gres=gpu:2", "Name=gpu File=/dev/dri/card0,/dev/nvidia3");
    assert_eq!(numbers(&doctor(&node, "--node n1 --json").json()), [row("1", Some(3))]);
    node.set(0, "mig", json!(["1g.5gb"]));
    configure(&node, "", "AutoDetect=nvml");
    assert_eq!(numbers(&doctor(&node, "--node n1 --json").json())[3], row("3", None));
}

#[test]
fn files_that_do_not_match_the_node_are_an_error() {
    let node = installed();
    with(&node, "NodeName=n1 Gres=gpu:5").exits(1).says("gives this node only 4");
    configure(&node, "", "Name=gpu File=/dev/nvidia[1-4]");
    doctor(&node, "--node n1").exits(1).says("GPU 3 is /dev/nvidia4, which the driver does not");
}

#[test]
fn the_node_is_found_by_its_hosts_name() {
    let node = installed();
    configure(&node, "NodeName=n[1-2] NodeHostname=box[7-8] Gres=gpu:4", FILES);
    doctor(&node, "--node box8.example").exits(0).says("node n2 has 4 GPUs");
    doctor(&node, "--node box9").exits(0).says("has no node \"box9\"");
}
