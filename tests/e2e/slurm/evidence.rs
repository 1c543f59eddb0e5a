//! Where a hook line names a script, `doctor` believes only a real run of gpumode.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::time::{Duration, SystemTime};

use super::harness::*;
use crate::harness::doctor::gpumode;
use crate::node::*;

const UNSEEN: &str = "has not been seen to run";

/// A node whose hooks are a script with this body. In `body`, `#` is gpumode and `@` is the node's
/// folder. The folder `parts` has a script that runs gpumode, and so has `dotted`.
fn wired_through(body: &str) -> Node {
    let node = newly_installed();
    for (folder, name) in [("parts", "50-gpu"), ("dotted", "50-gpu.sh")] {
        make_folder(&node.path(folder));
        node.script(&format!("{folder}/{name}"), &gpumode(&node));
    }
    let body = body.replace('#', &gpumode(&node));
    node.script("hook", &body.replace('@', node.folder.to_str().unwrap()));
    node
}

/// The levels of the findings on `Prolog`, `Epilog` and `TaskProlog`.
fn levels(node: &Node) -> [String; 3] {
    let diagnosis = doctor(node, "--node n1 --json").exits(0).json();
    let findings = diagnosis["parts"][2]["findings"].as_array().unwrap();
    ["Prolog ", "Epilog ", "TaskProlog "].map(|key| {
        let about =
            findings.iter().filter(|found| found["text"].as_str().unwrap().starts_with(key));
        about.map(|found| found["level"].as_str().unwrap()).collect()
    })
}

#[test]
fn a_call_that_is_never_reached_is_never_ok() {
    for body in ["exit 0\n#", "if false; then #; fi", "run-parts @/dotted", "echo #"] {
        let node = wired_through(body);
        run_job_through(&node, "hook", "0");
        assert_eq!(levels(&node), ["warning", "warning", "note"], "{body}");
        doctor(&node, "--node n1").says(UNSEEN).says("run a job with a GPU on this node");
    }
}

#[test]
fn a_node_without_gpus_is_not_asked_for_a_gpu_job() {
    let node = wired_through("exec #");
    node.edit(|state| state["gpus"] = serde_json::json!([]));
    configure(&node, "NodeName=n1", "");
    assert_eq!(levels(&node), ["note"; 3]);
    assert!(!doctor(&node, "--node n1").stdout.contains("run a job with a GPU"));
}

#[test]
fn any_dispatcher_is_ok_after_a_real_run_and_not_before() {
    for body in [
        "exec #",
        "run-parts @/parts",
        "for part in $(ls @/parts); do @/parts/$part || exit; done",
        "find @/dotted -type f | sort | xargs -n 1 sh",
        "here=$(dirname \"$0\"); . \"$here\"/parts/50-gpu",
    ] {
        let node = wired_through(body);
        assert_eq!(levels(&node), ["warning", "warning", "note"], "{body}");
        run_job_through(&node, "hook", "0");
        assert_eq!(levels(&node), ["ok", "ok", "note"], "{body}");
        doctor(&node, "--node n1").says("prolog last ran at 2").says("Warnings: 0.");
    }
}

#[test]
fn doctor_runs_no_script_and_each_hook_needs_its_own_run() {
    let node = wired_through(": >@/ran\n[ $SLURM_SCRIPT_CONTEXT = epilog_slurmd ] || #");
    doctor(&node, "--node n1").says(UNSEEN);
    assert!(!node.path("ran").exists());
    run_job_through(&node, "hook", "0");
    assert_eq!(levels(&node), ["ok", "warning", "note"]);
}

#[test]
fn a_script_that_has_changed_since_needs_another_run() {
    let node = installed();
    // The kernel's own time for a write may lag behind the clock by a tick.
    File::open(node.path("hook")).unwrap().set_modified(SystemTime::now()).unwrap();
    assert_eq!(levels(&node), ["warning", "warning", "note"]);
    doctor(&node, "--node n1").says("before that script was changed");
    run_job_through(&node, "hook", "0");
    assert_eq!(levels(&node), ["ok", "ok", "note"]);
}

#[test]
fn a_dry_run_and_another_schedulers_hooks_are_no_evidence() {
    let node = wired_through("[ $SLURM_SCRIPT_CONTEXT = epilog_slurmd ] || # prolog --dry-run");
    run_job_through(&node, "hook", "0");
    node.prolog(1, "0", S).exits(0);
    node.epilog(1).exits(0);
    assert_eq!(levels(&node), ["warning", "warning", "note"]);
}

#[test]
fn a_job_without_gpus_writes_nothing_to_the_spool() {
    let node = newly_installed();
    run_job_through(&node, "hook", "");
    assert!(!node.path("spool").exists());

    run_job_through(&node, "hook", "0");
    let listing = || {
        let mut find = std::process::Command::new("find");
        run(find.arg(node.path("spool")).args(["-printf", "%p %s %T@\n"])).exits(0).stdout
    };
    let before = listing();
    assert!(before.contains("tallies/slurm.prolog"));
    run_job_through(&node, "hook", "");
    assert_eq!(listing(), before);
}

/// Waits until files get later times than the last run, since the kernel's time for them lags.
fn let_the_last_run_pass(node: &Node) {
    let modified = |name| node.path(name).metadata().unwrap().modified().unwrap();
    wait_until("a new file is younger than the stamp", || {
        write(&node.path("clock"), "tick");
        modified("clock") > modified("spool/tallies/slurm.epilog")
    });
}

#[test]
fn an_older_script_that_takes_the_hooks_place_is_not_ok() {
    for newcomer in ["older", "link"] {
        let node = newly_installed();
        let older = node.script("older", "true");
        run_job_through(&node, "hook", "0");
        let_the_last_run_pass(&node);
        symlink(older, node.path("link")).unwrap();
        fs::rename(node.path(newcomer), node.path("hook")).unwrap();
        assert_eq!(levels(&node), ["warning", "warning", "note"], "{newcomer}");
    }
}

#[test]
fn pointing_slurm_at_an_older_script_is_not_ok() {
    for file in ["slurm.conf", "hooks.conf"] {
        let node = newly_installed();
        node.script("older", "true");
        write(&node.path("hooks.conf"), format!("Prolog={}\n", node.path("hook").display()));
        configure(&node, "Prolog=\nEpilog=@/hook\nInclude hooks.conf", FILES);
        run_job_through(&node, "hook", "0");
        assert_eq!(levels(&node), ["ok", "ok", "note"]);
        let_the_last_run_pass(&node);
        let conf = fs::read_to_string(node.path(file)).unwrap();
        write(&node.path(file), conf.replace("/hook\n", "/older\n"));
        assert_eq!(levels(&node), ["warning", "warning", "note"], "{file}");
        doctor(&node, "--node n1").says(&format!("{file} was changed"));
    }
}

#[test]
fn the_scripts_that_remain_in_a_patterns_folder_are_not_ok() {
    let node = wired_through("exec #");
    node.script("parts/10-site", "true");
    configure(&node, "Prolog=@/parts/*", FILES);
    run_job_through(&node, "parts/50-gpu", "0");
    assert_eq!(levels(&node), ["ok", "ok", "note"]);
    let_the_last_run_pass(&node);
    fs::remove_file(node.path("parts/50-gpu")).unwrap();
    assert_eq!(levels(&node), ["warning", "ok", "note"]);
}

#[test]
fn a_health_check_script_is_ok_only_while_slurms_runs_of_it_apply_the_verdict() {
    let (node, unseen) = (installed(), "has not run gpumode check --apply");
    for words in ["check", "check --apply --dry-run", "features --apply"] {
        node.script("health", &format!("{} {words}; true", gpumode(&node)));
        doctor(&node, "--node n1").exits(0).says(unseen).says("Warnings: 1.");
    }
    node.run("check --apply --scheduler slurm");
    doctor(&node, "--node n1").says(unseen);

    node.script("health", &format!("{} check --apply", gpumode(&node)));
    doctor(&node, "--node n1").says("gpumode's check last ran at 2").says("Warnings: 0.");
    let an_hour_ago = SystemTime::now() - Duration::from_secs(3600);
    File::open(node.path("spool/tallies/slurm.check")).unwrap().set_modified(an_hour_ago).unwrap();
    doctor(&node, "--node n1").says(unseen);
}
