//! Slurm's three hooks, and the ways a request reaches them.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::node::*;

const SPANK: &str = "SPANK_GPU_CMODE";
const EXTRA: &str = "SLURM_JOB_EXTRA";
const COMMENT: &str = "SLURM_JOB_COMMENT";
const CONSTRAINTS: &str = "SLURM_JOB_CONSTRAINTS";

#[test]
fn each_source_of_a_request_beats_the_weaker_ones() {
    let node = Node::new();
    let sources = [
        (CONSTRAINTS, "a100&gpu_shared", S),
        (COMMENT, "gpu_mode=prohibited", P),
        (EXTRA, "gpu_cmode=0", S),
        (SPANK, "Prohibited", P),
    ];
    let mut job = node.slurm_job(1, "0");
    for (variable, value, mode) in sources {
        job = job.with(variable, value);
        job.prolog().says_nothing();
        job.task_prolog().says_nothing();
        assert_eq!(node.modes()[0], mode, "{variable}");
    }
}

#[test]
fn a_refusal_leaves_the_node_in_service_and_stops_the_job() {
    let node = Node::new();
    for (variable, value, cause) in [
        (
            SPANK,
            "shared gpu_mode=exclusive",
            "--gpu_cmode: \"shared gpu_mode=exclusive\" is not a GPU mode",
        ),
        (EXTRA, "gpu_mode=shared;gpu_mode=3", "--extra: it asks for both shared and exclusive"),
        (COMMENT, "gpu_mode=sharde", "--comment: \"sharde\" is not a GPU mode"),
        (
            CONSTRAINTS,
            "gpu_shared&gpu_prohibited",
            "--constraint: it asks for both shared and prohibited",
        ),
    ] {
        let job = node.slurm_job(1, "0").with(SPANK, S).with(variable, value);
        job.prolog().exits(0);
        let told = format!(
            "print gpumode: request refused: {cause}; gpu_mode may be shared, exclusive or prohibited\n"
        );
        assert_eq!(job.task_prolog().exits(1).stdout, told);
        node.slurm_job(2, "1").task_prolog().says_nothing();
        job.epilog().says_nothing();
        node.assert_pristine();
    }
    assert_eq!(node.calls(SET), 0);
}

#[test]
fn a_refusal_that_cannot_be_passed_on_faults_with() {
    let node = Node::new();
    make_folder(&node.path("spool"));
    write(&node.path("spool/notes"), "in the way");
    node.slurm_job(1, "0").asking("typo").prolog().exits(1).says("notes");
}

#[test]
fn a_requeued_job_is_judged_afresh() {
    let node = Node::new();
    node.slurm_job(1, "0").asking("typo").prolog().exits(0);
    let again = node.slurm_job(1, "0").asking(S);
    again.prolog().says_nothing();
    again.task_prolog().says_nothing();
}

#[test]
fn a_comment_may_hold_any_bytes() {
    let node = Node::new();
    let comment = OsStr::from_bytes(b"caf\xe9 $(reboot)\ngpu_mode=shared\n\xff");
    node.slurm_job(1, "0").with(COMMENT, comment).prolog().says_nothing();
    assert_eq!(node.modes()[0], S);
}

#[test]
fn a_request_cannot_write_a_command_into_the_task_prologs_output() {
    let node = Node::new();
    let job = node.slurm_job(1, "0").with(SPANK, "x\nexport LD_PRELOAD=y");
    job.prolog().exits(0);
    assert_eq!(job.task_prolog().says(r"x\nexport").stdout.lines().count(), 1);
}

#[test]
fn a_notice_is_printed_once_a_node_and_stops_nothing() {
    let node = Node::new();
    let job = node.slurm_job(1, "0").asking("exclusive_thread");
    job.prolog().exits(0);
    let job = job.with("SLURM_LOCALID", "0");
    job.task_prolog().exits(0).says("print gpumode: --comment: exclusive_thread no longer exists");
    job.with("SLURM_LOCALID", "1").task_prolog().says_nothing();
}

#[test]
fn a_later_task_tells_of_a_refusal_only_if_the_first_task_has_not_ended_over_it() {
    use std::os::unix::process::CommandExt;

    let node = Node::new();
    node.slurm_job(1, "0").asking("typo").prolog().exits(0);
    node.configure("timeout_seconds = 2");
    let in_group = |group: u32| {
        std::process::Command::new("sleep").arg("600").process_group(group as i32).spawn().unwrap()
    };
    let mut first = in_group(0);
    let mut second = in_group(first.id());
    let task = node.slurm_job(1, "0").with("SLURM_LOCALID", "1");
    let task = task.with("SLURM_TASK_PID", second.id().to_string());
    let too_soon = task.task_prolog();
    first.kill().and_then(|()| first.wait()).unwrap();
    let afterwards = task.task_prolog();
    second.kill().and_then(|()| second.wait()).unwrap();
    too_soon.exits(1).says("request refused");
    assert_eq!(afterwards.exits(1).stdout, "");
}

#[test]
fn a_job_hears_when_a_later_one_has_overruled_it() {
    let node = Node::new();
    node.slurm_files("NodeName=n1 Gres=gpu:4,shard:8", "Name=gpu File=/dev/nvidia[0-3]");
    let (first, second) = (node.slurm_job(1, "0").asking(E), node.slurm_job(2, "0").asking(S));
    first.prolog().says_nothing();
    second.prolog().says_nothing();
    first.task_prolog().exits(0).says("is in shared mode, not exclusive");
    second.task_prolog().says_nothing();
    second.epilog().says_nothing();
    first.task_prolog().says_nothing();
}

#[test]
fn the_task_prolog_changes_nothing_and_logs_nothing() {
    let node = Node::new();
    node.slurm_job(1, "0").asking(S).task_prolog().says_nothing();
    assert!(node.calls("") == 0 && !node.path("spool").exists() && node.syslog.lines().is_empty());
}

#[test]
fn the_task_prolog_fails_no_job_over_a_problem_of_its_own() {
    let node = Node::new();
    let job = node.slurm_job(1, "0").asking("typo");
    job.prolog().exits(0);
    let note = node.files_in("spool/notes").remove(0);
    for id in ["", "../notes/slurm.1"] {
        node.slurm_job(1, "0").with("SLURM_JOB_ID", id).task_prolog().says_nothing();
    }
    node.slurm_job(1, "0").with("SLURM_JOB_UID", "5").task_prolog().says_nothing();
    chmod(&note, 0o666);
    job.task_prolog().says_nothing();
    write(&note, "{");
    job.task_prolog().says_nothing();
    node.configure("nonsense");
    job.task_prolog().says_nothing();
}

#[test]
fn a_job_without_gpus_cannot_fail_and_never_loads_nvml() {
    let node = Node::new();
    node.prolog(9, "0", S).exits(0);
    let calls = node.calls("");
    write(&node.record_path(0), "damaged");
    node.configure("nonsense");
    fs::remove_file(node.path("gres.conf")).unwrap();
    let job = node.slurm_job(1, "").asking("typo");
    job.prolog().says_nothing();
    job.task_prolog().says_nothing();
    job.epilog().says_nothing();
    assert_eq!(node.calls(""), calls);
}

#[test]
fn an_epilog_needs_nothing_but_the_spool() {
    let node = Node::new();
    node.slurm_job(1, "2").asking(S).prolog().exits(0);
    node.configure("policy.allowed_modes = []");
    fs::remove_file(node.path("gres.conf")).unwrap();
    node.slurm_job(1, "").asking("typo").epilog().says_nothing();
    node.assert_pristine();
}

#[test]
fn a_script_can_name_the_hook_itself() {
    let node = Node::new();
    let job = node.slurm_job(1, "0").asking(S);
    job.hook("", "prolog --dry-run").exits(0).says("/dev/nvidia0");
    job.hook("", "prolog").says_nothing();
    assert_eq!(node.modes()[0], S);
    job.hook("", "epilog --scheduler slurm").says_nothing();
    node.assert_pristine();
    job.hook("", "prolog --scheduler slurm --gpus 3")
        .exits(0)
        .says("--gpus is for --scheduler manual");
}

#[test]
fn slurms_names_in_a_grid_engine_hook_are_not_believed() {
    let node = Node::new();
    let forged = node.slurm_job(1, "0").asking(S).with("SGE_JOB_SPOOL_DIR", "/spool");
    forged.prolog().exits(0).says("no sge_shepherd");
    forged.hook("", "prolog").exits(0).says("no sge_shepherd");
    assert_eq!(node.calls(""), 0);
}

#[test]
fn the_log_says_when_a_refusal_may_not_reach_the_job() {
    let node = Node::new();
    chmod(&node.path("site.toml"), 0o600);
    node.slurm_job(1, "0").asking("typo").prolog().exits(0);
    assert!(node.syslog.lines()[0].contains("site.toml, so this may not reach the job"));
}
