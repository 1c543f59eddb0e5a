//! The mom's files are laid out as OpenPBS's source writes them.

use std::fs;

use serde_json::json;

use crate::node::*;

const EARLY: &str =
    "event=execjob_begin,execjob_end,exechost_periodic,execjob_abort\norder=50\nalarm=90\n";
const LATE: &str = "event=execjob_begin,execjob_launch\norder=150\n";

fn installed() -> Node {
    let node = Node::new();
    make_folder(&node.path("mom_priv/hooks"));
    write(&node.path("pbs.conf"), format!("PBS_HOME={}\nPBS_MOM_HOME=\n", node.folder.display()));
    let script = fs::read_to_string(repository("hooks/pbs/gpumode_hook.py")).unwrap();
    let command = json!({"command": [BINARY, "--config", node.path("site.toml")]}).to_string();
    for (name, attributes) in [("gpumode_early", EARLY), ("gpumode", LATE)] {
        put(&node, &format!("{name}.HK"), attributes);
        put(&node, &format!("{name}.PY"), &script);
        put(&node, &format!("{name}.CF"), &command);
    }
    put(&node, "pbs_cgroups.HK", "order=100\n");
    put(&node, "pbs_cgroups.CF", r#"{"cgroup": {"devices": {"enabled": true}}}"#);
    node
}

fn put(node: &Node, file: &str, content: &str) {
    write(&node.path(&format!("mom_priv/hooks/{file}")), content);
}

fn doctor(node: &Node) -> Ran {
    run(node.command("doctor").env("PBS_CONF_FILE", node.path("pbs.conf")))
}

#[test]
fn hooks_as_shipped_are_sound() {
    doctor(&installed()).exits(0).says("hook gpumode_early runs").says("Warnings: 0.");
}

#[test]
fn the_usage_report_needs_the_epilogue_event() {
    let node = installed();
    node.configure("usage.summary = true");
    doctor(&node).exits(0).says("set hook gpumode_early event += execjob_epilogue");
    put(&node, "gpumode_early.HK", &EARLY.replace("_end,", "_end,execjob_epilogue,"));
    doctor(&node).exits(0).says("Warnings: 0.");
}

#[test]
fn each_slip_in_the_hooks_is_found() {
    for (file, content, status, said) in [
        ("gpumode.PY", "", 1, "the mom has no hook gpumode\n"),
        ("gpumode.HK", &format!("{LATE}enabled=false"), 1, "set hook gpumode enabled = true"),
        ("gpumode.HK", "event=execjob_begin", 1, "does not run after pbs_cgroups"),
        ("gpumode.HK", &format!("{LATE}alarm=5"), 0, "alarm of hook gpumode is 5 s"),
        ("gpumode_early.HK", &EARLY.replace(",execjob_abort", ""), 1, "not run at execjob_abort"),
        ("gpumode_early.HK", &EARLY.replace("=90", "=30"), 0, "set hook gpumode_early alarm = 90"),
        ("gpumode_early.PY", "--scheduler=pbs", 0, "gpumode_early is an older one"),
        ("gpumode.CF", "{", 1, "is not usable"),
        ("gpumode.CF", r#"{"command": ["/nowhere"]}"#, 1, "cannot run /nowhere"),
        ("pbs_cgroups.HK", "order=100\nevent=execjob_postsuspend", 0, "a suspended job's GPUs"),
        ("pbs_cgroups.HK", "order=40", 1, "does not run before pbs_cgroups"),
        ("pbs_cgroups.HK", "enabled=false", 0, "only a vnode's gpu_id"),
    ] {
        let node = installed();
        put(&node, file, content);
        doctor(&node).exits(status).says(said);
    }
}

#[test]
fn a_vnode_for_each_gpu_needs_no_cgroups_hook() {
    for (last, said) in [
        ("n[3]: resources_available.gpu_id = gpu3", "Warnings: 0."),
        ("n[3]: resources_available.gpu_id = gpu2", "only a vnode's gpu_id"),
        ("# n[3]: resources_available.gpu_id = gpu3", "only a vnode's gpu_id"),
    ] {
        let node = installed();
        put(&node, "pbs_cgroups.HK", "enabled=false");
        make_folder(&node.path("mom_priv/config.d"));
        let first = [0, 1, 2].map(|n| format!("n[{n}]: resources_available.gpu_id = gpu{n}\n"));
        let definitions = format!("$configversion 2\n{}{last}\n", first.concat());
        write(&node.path("mom_priv/config.d/gpus"), definitions);
        doctor(&node).exits(0).says(said);
    }
}

#[test]
fn the_server_is_asked_for_its_queues_and_its_default() {
    let node = installed();
    make_folder(&node.path("bin"));
    node.script(
        "bin/qstat",
        "case $1 in -B) echo '    default_queue = workq' ;;
         -Q) echo 'Queue: workq'; echo '    queue_type = Execution' ;; esac",
    );
    write(&node.path("pbs.conf"), format!("PBS_HOME={0}\nPBS_EXEC={0}\n", node.folder.display()));
    node.configure("[policy]\nqueue.workq.allowed_modes = []\nqueue.wrokq = {}\naccount.a = {}");
    doctor(&node).says("wrokq] applies to no job").says("no barrier").says("Warnings: 2.");
    let mut validate = node.command("validate shared");
    run(validate.env("PBS_CONF_FILE", node.path("pbs.conf"))).exits(3).says("queue.workq]");
}

#[test]
fn a_gpu_id_that_only_the_server_has_counts() {
    let node = installed();
    put(&node, "pbs_cgroups.HK", "enabled=false");
    make_folder(&node.path("bin"));
    node.script("bin/pbsnodes", r"printf 'n\n     resources_available.gpu_id = gpu%s\n' 0 1 2 3");
    write(&node.path("pbs.conf"), format!("PBS_HOME={0}\nPBS_EXEC={0}\n", node.folder.display()));
    doctor(&node).exits(0).says("have a gpu_id for each GPU").says("Warnings: 0.");
}
