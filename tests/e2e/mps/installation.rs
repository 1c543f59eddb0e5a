//! What a node needs for MPS: the server, and a folder through which no user gains anything.

use std::os::unix::process::CommandExt;
use std::process::Command;

use super::*;

const DOCTOR: &str = "doctor --scheduler manual";
const SERVER: &str = "nvidia-cuda-mps-server";

/// The prolog, `check` and `doctor` all give this reason, and the first and last give the remedy.
#[track_caller]
fn assert_unusable(node: &Node, reason: &str, remedy: &str) {
    node.run("check").exits(1).says("WARNING").says(reason);
    node.run(DOCTOR).exits(1).says(reason).says(remedy).says("Errors: 1. Warnings: 0.");
    job(node, 1, "0").prolog().exits(0).says(remedy);
    assert_refused(node, job(node, 1, "0"), reason);
}

#[track_caller]
fn assert_all_is_well(node: &Node) {
    node.run("check").exits(0);
    node.run(DOCTOR).exits(0).says("Errors: 0. Warnings: 0.");
}

fn set_folder(node: &Node, folder: &Path) {
    let usual = fs::read_link(node.path("mps")).unwrap();
    node.reconfigure(&format!("folder = {usual:?}"), &format!("folder = {folder:?}"));
}

#[test]
fn the_server_is_found_in_sbin_as_debian_has_it() {
    let node = node("");
    ["bin", "sbin"].into_iter().for_each(|folder| make_folder(&node.path(folder)));
    symlink(node.path("nvidia-cuda-mps-control"), node.path("bin/control")).unwrap();
    fs::rename(node.path(SERVER), node.path("sbin").join(SERVER)).unwrap();
    node.reconfigure("nvidia-cuda-mps-control", "bin/control");
    assert_all_is_well(&node);
    node.run(DOCTOR).says(&format!("sbin/{SERVER}"));
    let job = job(&node, 1, "0");
    job.prolog().says_nothing();
    assert_eq!(client(&node, &job).trim(), uuid(0));
    job.epilog().says_nothing();
}

#[test]
fn without_a_server_that_users_can_run_nothing_says_that_all_is_well() {
    let node = node("");
    fs::remove_file(node.path(SERVER)).unwrap();
    // gpumode would find this machine's own.
    if !["/usr/bin", "/usr/sbin"].iter().any(|folder| Path::new(folder).join(SERVER).exists()) {
        assert_unusable(&node, &format!("there is no {SERVER}"), "in /usr/sbin");
    }
    let server = node.script(SERVER, "");
    chmod(&server, 0o744);
    assert_unusable(&node, "users cannot run", "chmod a+x");
    chmod(&server, 0o777);
    assert_unusable(&node, "can be written by other users", "let only root change");

    node.reconfigure("[mps]", "policy.allow_mps = false\n[mps]");
    assert_all_is_well(&node);
    node.reconfigure("[mps]", "policy.user.bob.allow_mps = true\n[mps]");
    node.run("check").exits(1).says("jobs get no MPS");
}

#[test]
fn a_folder_on_the_file_system_of_gpumodes_files_is_refused() {
    for (key, name) in
        [("spool_dir", "spool"), ("history_file", "history.jsonl"), ("state_dir", "state")]
    {
        let node = node("");
        let beside = fs::read_link(node.path("mps")).unwrap().with_file_name(name);
        node.reconfigure(node.path(name).to_str().unwrap(), beside.to_str().unwrap());
        assert_unusable(&node, &format!("users could fill the file system of {key}"), "a tmpfs");
    }
    let node = node("");
    set_folder(&node, &node.path("m"));
    assert_unusable(&node, "mps.folder", "such as /dev/shm");
}

#[test]
fn a_folder_that_users_cannot_reach_or_that_leaves_no_room_for_a_socket_is_refused() {
    let node = node("");
    let folder = fs::read_link(node.path("mps")).unwrap();
    make_folder(&folder);
    chmod(&folder, 0o700);
    assert_unusable(&node, "users cannot run or enter", "chmod a+x");
    chmod(&folder, 0o777);
    assert_unusable(&node, "can be written by other users", "let only root change");
    chmod(&folder, 0o1777);
    assert_all_is_well(&node);
    set_folder(&node, &folder.join("0123456789"));
    assert_unusable(&node, "longer than the 32 bytes", "a short path");
}

#[test]
#[ignore = "needs root"]
fn the_folders_show_another_user_neither_the_job_nor_its_owner() {
    let node = node("");
    make_folder(&fs::read_link(node.path("mps")).unwrap());
    let job = job(&node, 7770123, "0");
    job.prolog().says_nothing();
    let first = pipe(&job);
    let look = "find mps/ -printf '%U %p\\n'; stat -c '%u %n' mps/*/pipe mps/*/*/pipe";
    let mut shell = Command::new("sh");
    let seen = run(shell.args(["-c", look]).current_dir(&node.folder).uid(61001).gid(61000)).stdout;
    assert!(seen.lines().count() == 2 && seen.lines().all(|line| line.starts_with("0 ")), "{seen}");
    assert!(!first.to_str().unwrap().contains("7770123"));
    job.epilog().says_nothing();
    // A name that followed from the job could be guessed.
    job.prolog().says_nothing();
    assert_ne!(pipe(&job), first);
    job.epilog().says_nothing();
}

/// Without a GPU the server starts, and ends at once.
#[test]
#[ignore = "needs GPUMODE_NVIDIA, a folder that tests/support/nvidia-packages.sh has filled"]
fn nvidias_own_daemon_starts_answers_finds_its_server_and_is_stopped() {
    let unpacked = std::env::var("GPUMODE_NVIDIA").expect("GPUMODE_NVIDIA");
    let node = node("");
    ["bin", "sbin"].into_iter().for_each(|folder| make_folder(&node.path(folder)));
    let control = node.path("bin/nvidia-cuda-mps-control");
    symlink(format!("{unpacked}/usr/bin/nvidia-cuda-mps-control"), &control).unwrap();
    node.reconfigure("nvidia-cuda-mps-control", "bin/nvidia-cuda-mps-control");
    // The daemon's log does not tell a server that has ended from one that was never found.
    let server =
        format!(": >$CUDA_MPS_LOG_DIRECTORY/found; exec {unpacked}/usr/sbin/{SERVER} \"$@\"");
    node.script(&format!("sbin/{SERVER}"), &server);
    // The folder is as long as gpumode allows.
    let usual = fs::read_link(node.path("mps")).unwrap();
    let folder = usual.join("x".repeat(31 - usual.as_os_str().len()));
    set_folder(&node, &folder);
    assert_all_is_well(&node);

    let job = job(&node, 1, "0,1");
    job.prolog().says_nothing();
    assert!(!job.task_prolog().exits(0).stdout.contains("print"));
    node.run("check").exits(0);
    write(&node.path("order"), format!("start_server -uid {}\n", user_id()));
    let order = fs::File::open(node.path("order")).unwrap();
    run(as_user(&control).envs(exported(&job)).stdin(order)).exits(0);
    let logs = pipe(&job).with_file_name("log");
    let log = || fs::read_to_string(logs.join("control.log")).unwrap();
    wait_until("the server has ended", || log().contains("exited with status"));
    assert!(logs.join("found").exists(), "{}", log());

    // A line starts as `[DATE TIME Control PID]`.
    let daemon = log().split(']').next().unwrap().rsplit(' ').next().unwrap().to_owned();
    assert!(is_running(&daemon));
    job.epilog().says_nothing();
    fs::remove_dir(folder).unwrap();
    assert_gone(&node, &[daemon]);
}
