//! What `doctor` says of Slurm's files.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::harness::*;
use crate::harness::doctor::{minors, numbers};
use crate::node::*;

#[test]
fn a_missing_or_broken_hook_line_is_an_error() {
    let node = installed();
    with(&node, "").exits(0).says("for Slurm 23.11").says("Warnings: 0.");
    with(&node, "TaskProlog=").exits(1).says("TaskProlog is not set").says("add TaskProlog=/");
    with(&node, "Epilog=@/gone").exits(1).says("Epilog cannot run").says("mend the path");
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
    run_job_through(&node, "hook", "0");
    with(&node, "Prolog=@/hook\nProlog=@/other").exits(0).says("runs only the last");
    node.script("slurmd", "echo slurm 24.05.1");
    with(&node, "Prolog=@/hook\nProlog=@/other").exits(0).says("Warnings: 0.");
}

#[test]
fn a_pattern_must_name_a_file_and_should_not_hide_gpumode_among_epilogs() {
    let node = installed();
    make_folder(&node.path("epilog.d"));
    with(&node, "Epilog=@/epilog.d/*").exits(1).says("Epilog names no file");
    symlink(BINARY, node.path("epilog.d/00-gpumode")).unwrap();
    let alone = with(&node, "Epilog=@/epilog.d/*").exits(0).says("Epilog runs /");
    assert!(!alone.stdout.contains("among other scripts"));
    node.script("epilog.d/50-site", "true");
    with(&node, "Epilog=@/epilog.d/*").exits(0).says("among other scripts");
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

#[test]
fn autodetect_nvml_as_the_only_source_needs_slurmds_plugin() {
    let (node, warning) = (installed(), "slurmd has no gpu_nvml plugin");
    configure(&node, "", "AutoDetect=nvml");
    doctor(&node, "--node n1").exits(0).says("Warnings: 0.");
    std::fs::remove_file(node.path("plugins/gpu_nvml.so")).unwrap();
    doctor(&node, "--node n1").exits(0).says(warning).says("Warnings: 1.");
    configure(&node, "", &format!("AutoDetect=nvml\n{FILES}"));
    doctor(&node, "--node n1").exits(0).says("Warnings: 0.");
}

#[test]
fn several_gpu_types_need_the_controller() {
    let (node, problem) = (installed(), "has only one type checked, set and counted");
    let (ceiling, spared) = ("policy.user.root.max_power = 300", "slurm.spare_controller = true");
    node.configure(&format!("{ceiling}\n{spared}"));
    assert!(!with(&node, "").stdout.contains(problem));

    let [squeue, scontrol] = ["squeue", "scontrol"].map(|name| node.script(name, "exit 1"));
    let gres_conf = "Name=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=b File=/dev/nvidia[2-3]";
    let examined = |more: &str| {
        node.configure(&format!(
            "slurm.squeue = {squeue:?}\nfeatures.scontrol = {scontrol:?}\n{more}"
        ));
        let lines = "NodeName=n1 Gres=gpu:a:2,gpu:b:2\nSchedulerParameters=nohold_on_prolog_fail";
        configure(&node, lines, gres_conf);
        doctor(&node, "--node n1").exits(0)
    };
    assert!(!examined(ceiling).stdout.contains(problem));
    examined(spared).says(problem).says("Warnings: 0.");
    examined(&format!("{ceiling}\n{spared}"))
        .says("max_power misses the others")
        .says("turn slurm.spare_controller off");
    std::fs::remove_file(&squeue).unwrap();
    examined("").says(problem).says("set slurm.squeue");
}

#[test]
fn a_health_check_that_is_missing_or_skips_drained_nodes_is_a_warning() {
    let node = installed();
    let warns = |lines, text| drop(with(&node, lines).exits(0).says(text).says("Warnings: 1."));
    warns("HealthCheckProgram=", "HealthCheckProgram is not set");
    warns("HealthCheckInterval=", "set HealthCheckInterval=300");
    warns("HealthCheckNodeState=NONDRAINED_IDLE,CYCLE", "skips a drained node");
    warns("HealthCheckTimeout=10", "limit for a health check is 10 s");
    with(&node, "HealthCheckProgram=@/gone").exits(1).says("HealthCheckProgram cannot run");
    with(&node, &format!("HealthCheckProgram={BINARY}")).says("HealthCheckProgram runs /");
    for states in ["cycle", "ANY,CYCLE", "IDLE,MIXED"] {
        with(&node, &format!("HealthCheckNodeState={states}")).says("Warnings: 0.");
    }
    for setting in ["health.gate = 'warn'", "slurm.drain_reason = false"] {
        node.configure(setting);
        assert!(!with(&node, "HealthCheckProgram=").exits(0).stdout.contains("HealthCheck"));
    }
}

#[test]
fn reboots_need_a_reboot_program_and_drains_need_scontrol() {
    let node = installed();
    node.configure("slurm.reboots_at_once = 2");
    with(&node, "").exits(0).says("Slurm has no RebootProgram").says("Warnings: 1.");
    with(&node, "RebootProgram=/usr/sbin/reboot").says("Warnings: 0.");
    std::fs::remove_file(node.path("scontrol")).unwrap();
    with(&node, "").exits(0).says("can neither drain nor resume").says("set features.scontrol");
    node.configure("slurm.reboots_at_once = 2\nhealth.gate = 'warn'");
    with(&node, "").exits(0).says("slurm.reboots_at_once has no effect");
}

#[test]
fn a_job_that_gpumode_cannot_requeue_needs_slurms_own_settings() {
    let (node, no_hold) = (installed(), "SchedulerParameters=defer,nohold_on_prolog_fail");
    let forced = "JobRequeue=0\nPrologFlags=ForceRequeueOnFail";
    with(&node, "JobRequeue=0").exits(0).says("add ForceRequeueOnFail");
    with(&node, forced).says("add nohold_on_prolog_fail").says("Warnings: 1.");
    with(&node, &format!("{forced}\n{no_hold}")).says("Warnings: 0.");
    for setting in [SPARE_CONTROLLER, "slurm.drain_reason = false"] {
        node.configure(setting);
        with(&node, "").says("add nohold_on_prolog_fail").says("Warnings: 1.");
        with(&node, no_hold).says("Warnings: 0.");
    }
}
