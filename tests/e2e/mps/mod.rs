//! A job's own MPS daemon, with the stand-in in tests/support.

mod confinement;
mod installation;

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::node::*;

pub fn node(more: &str) -> Node {
    let node = Node::new();
    node.configure(&format!("{more}\n{}", node.mps_table()));
    write(&node.path("slurm.conf"), "ProctrackType=proctrack/linuxproc");
    node
}

pub fn job<'n>(node: &'n Node, id: u32, gpus: &str) -> SlurmJob<'n> {
    node.slurm_job(id, gpus).of_real_user().with("SLURM_JOB_COMMENT", "gpu_mps=yes")
}

/// The job's variables after its task prolog.
fn exported(job: &SlurmJob) -> Vec<(String, String)> {
    let printed = job.task_prolog().exits(0).stdout;
    let pairs = printed.lines().filter_map(|line| line.strip_prefix("export ")?.split_once('='));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

pub fn pipe(job: &SlurmJob) -> PathBuf {
    exported(job).into_iter().find(|(name, _)| name == "CUDA_MPS_PIPE_DIRECTORY").unwrap().1.into()
}

/// Runs a CUDA program in the job, and returns the GPUs it got.
fn client(node: &Node, job: &SlurmJob) -> String {
    run(as_user(node.path("nvidia-cuda-mps-control")).arg("client").envs(exported(job)))
        .exits(0)
        .stdout
}

/// The daemon's and its server's.
fn pids(pipe: &Path) -> [String; 2] {
    ["nvidia-cuda-mps-control.pid", "server.pid"]
        .map(|file| fs::read_to_string(pipe.join(file)).unwrap())
}

fn daemon_pid(pipe: &Path) -> String {
    fs::read_to_string(pipe.join("nvidia-cuda-mps-control.pid")).unwrap().trim().to_owned()
}

/// The job is refused for this reason, and nothing of it is left.
#[track_caller]
fn assert_refused(node: &Node, job: SlurmJob, reason: &str) {
    job.prolog().exits(0);
    job.task_prolog().exits(1).says(reason);
    job.epilog().says_nothing();
    assert_gone(node, &[]);
}

#[track_caller]
fn assert_gone(node: &Node, pids: &[String]) {
    assert!(!pids.iter().any(|pid| is_running(pid)), "{pids:?}");
    assert_eq!(fs::read_dir(node.path("mps")).into_iter().flatten().count(), 0);
    node.assert_pristine();
}

#[test]
fn the_daemon_runs_as_the_owner_on_the_jobs_gpus_with_private_folders() {
    let node = node("");
    node.set(2, "mode", S);
    let job = job(&node, 1, "2,3");
    job.prolog().says_nothing();
    assert_eq!(node.modes(), [E; 4]);
    run(&mut node.command_as_user("status")).exits(0).says("exclusive+mps");

    let pipe = pipe(&job);
    let log = fs::read_to_string(pipe.with_file_name("log").join("control.log")).unwrap();
    assert!(log.starts_with(&format!("uid={} ", user_id())), "{log}");
    assert!(log.ends_with(&format!(" gpus={},{}\n", uuid(2), uuid(3))), "{log}");
    for folder in [pipe.clone(), pipe.with_file_name("log")].map(|path| path.metadata().unwrap()) {
        assert_eq!((folder.uid(), folder.mode() & 0o777), (user_id(), 0o700));
    }
    assert_eq!(client(&node, &job), format!("{}\n{}\n", uuid(2), uuid(3)));

    let pids = pids(&pipe);
    job.epilog().says_nothing();
    assert_eq!(node.modes()[2], S);
    node.set(2, "mode", E);
    assert_gone(&node, &pids);
}

#[test]
fn a_task_bound_to_one_gpu_keeps_that_one() {
    let node = node("");
    job(&node, 1, "1,3").prolog().says_nothing();
    let task = job(&node, 1, "1,3").with("CUDA_VISIBLE_DEVICES", "3");
    assert_eq!(client(&node, &task), format!("{}\n", uuid(3)));
    task.epilog().says_nothing();
}

#[test]
fn two_jobs_each_get_their_own_and_an_epilog_stops_only_its_own() {
    let node = node("");
    let jobs = [job(&node, 1, "0"), job(&node, 2, "1")];
    let pids = [0, 1].map(|number| {
        jobs[number].prolog().says_nothing();
        assert_eq!(client(&node, &jobs[number]).trim(), uuid(number as u32));
        pids(&pipe(&jobs[number]))
    });
    // The pid file is the user's, and must not be believed.
    write(&pipe(&jobs[0]).join("nvidia-cuda-mps-control.pid"), &pids[1][0]);
    jobs[0].epilog().says_nothing();
    assert_eq!(pids.clone().map(|pids| pids.map(|pid| is_running(&pid))), [[false; 2], [true; 2]]);
    node.run("recover --job 2").exits(0);
    assert_gone(&node, &pids.concat());
}

#[test]
fn a_repeated_prolog_keeps_the_daemon_and_a_newcomer_stops_it() {
    let node = node("leftovers = 'fail'");
    let job = job(&node, 1, "0");
    job.prolog().says_nothing();
    client(&node, &job);
    let pids = pids(&pipe(&job));
    node.set(0, "processes", json!([pids[1].trim().parse::<u32>().unwrap()]));
    job.prolog().says_nothing();
    node.reconfigure("/mps\"", "/moved\"");
    job.prolog().says_nothing();
    assert!(pids.iter().all(|pid| is_running(pid)));

    node.prolog(2, "0", "").exits(0).says("an earlier job still held");
    assert!(!pids.iter().any(|pid| is_running(pid)));
    node.epilog(2).says_nothing();
    assert_gone(&node, &pids);
}

#[test]
fn a_daemon_that_ignores_sigterm_is_killed_even_if_its_gpu_is_lost() {
    let node = node("");
    write(&node.path("mps-is-deaf"), "");
    let job = job(&node, 1, "0");
    job.prolog().says_nothing();
    client(&node, &job);
    let pids = pids(&pipe(&job));
    node.set(0, "state", "lost");
    job.epilog().exits(1).says("lost");
    node.set(0, "state", "ok");
    assert!(!pids.iter().any(|pid| is_running(pid)));
    node.run("recover").exits(0);
    assert_gone(&node, &pids);
}

#[test]
fn removing_the_folders_follows_no_link() {
    let node = node("");
    make_folder(&node.path("precious"));
    write(&node.path("precious/data"), "mine");
    let job = job(&node, 1, "0");
    job.prolog().says_nothing();
    let pipe = pipe(&job);
    symlink(node.path("precious"), pipe.join("folder")).unwrap();
    symlink(node.path("precious/data"), pipe.with_file_name("log").join("server.log")).unwrap();
    job.epilog().says_nothing();
    assert_gone(&node, &[]);
    assert_eq!(fs::read_to_string(node.path("precious/data")).unwrap(), "mine");
}

#[test]
fn a_daemon_that_does_not_start_stops_the_job_and_not_the_node() {
    for (quirk, cause) in [
        ("mps-fails", "Failed to create the control socket"),
        ("mps-hangs", "did not answer in time"),
    ] {
        let node = node("timeout_seconds = 9\npolicy.power_watts = [200, 700]");
        write(&node.path(quirk), "");
        node.set(0, "mode", S);
        let job = job(&node, 1, "0,1").with("SPANK_GPU_POWER", "300");
        job.prolog().exits(0);
        job.task_prolog().exits(1).says("request refused: cannot start MPS").says(cause);
        assert_eq!((node.modes()[0].as_str(), node.watts()), (S, vec![700; 4]));
        node.set(0, "mode", E);
        job.epilog().says_nothing();
        assert_gone(&node, &[]);
    }
}

#[test]
fn what_conflicts_with_mps_is_refused_with_the_reason() {
    for (config, reason) in [
        ("shared_gpus = true", "this node lets jobs share them"),
        ("policy.allow_mps = false", "MPS is not allowed for this job"),
        ("policy.allowed_modes = ['shared']", "MPS is not allowed for this job"),
    ] {
        let node = node(config);
        assert_refused(&node, job(&node, 1, "0"), reason);
    }
    let node = node("");
    assert_refused(
        &node,
        job(&node, 1, "0").with("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "0"),
        "Slurm's gres/mps",
    );
    assert_refused(
        &node,
        job(&node, 1, "0").with("SPANK_GPU_CMODE", "shared"),
        "MPS needs exclusive mode",
    );
    node.run("prolog --job 1 --gpus 0 --request gpu_mps=yes").exits(3).says("owner is not known");
    fs::remove_file(node.path("nvidia-cuda-mps-control")).unwrap();
    assert_refused(&node, job(&node, 1, "0"), "set mps.program");
}

#[test]
fn no_job_joins_a_gpu_that_has_a_daemon_and_no_step_changes_its_mode() {
    let node = node("");
    let job = job(&node, 1, "0");
    job.prolog().says_nothing();
    node.run("step start --job 1 --step 0 --gpus 0 --mode shared")
        .exits(3)
        .says("needs exclusive mode");
    node.reconfigure("[mps]", "shared_gpus = true\n[mps]");
    node.prolog(2, "0", S).exits(3).says("would share").says("with another job");
    assert_eq!(client(&node, &job).trim(), uuid(0));
    job.epilog().says_nothing();
    assert_gone(&node, &[]);
}

#[test]
fn a_job_script_can_fetch_its_variables() {
    let node = node("");
    let job = job(&node, 1, "1,2");
    node.run("job-env --job 1").says_nothing();
    assert_eq!(node.run("job-env --job 1 --json").json(), json!({}));
    job.prolog().says_nothing();
    let script = node.run("job-env --job 1").stdout + "exec \"$0\" client";
    let ran = run(as_user("sh").args(["-c", &script]).arg(node.path("nvidia-cuda-mps-control")));
    assert_eq!(ran.exits(0).stdout, format!("{}\n{}\n", uuid(1), uuid(2)));
    assert_eq!(
        node.run("job-env --job 1 --json").json()["CUDA_MPS_PIPE_DIRECTORY"],
        json!(pipe(&job))
    );
    job.epilog().says_nothing();
}

#[test]
fn recover_removes_the_folders_that_no_record_names_and_no_others() {
    let node = node("");
    let job = job(&node, 1, "0");
    job.prolog().says_nothing();
    for folder in ["gpumode-mps-9-0", "gpumode-mps-0", "gpumode-mps-0/gpumode-mps-1", "other"] {
        make_folder(&node.path("mps").join(folder));
    }
    make_folder(&node.path("mps/gpumode-mps-0/gpumode-mps-1/pipe"));
    node.run("recover").exits(0);
    assert_eq!(client(&node, &job).trim(), uuid(0));
    fs::remove_dir(node.path("mps/other")).unwrap();
    job.epilog().says_nothing();
    assert_gone(&node, &[]);
}

#[test]
fn recover_spares_the_folder_of_a_running_daemon_whose_record_is_lost() {
    let node = node("");
    let job = job(&node, 1, "0");
    job.prolog().says_nothing();
    let record = node.record(0);
    fs::remove_file(node.record_path(0)).unwrap();
    node.run("recover").exits(0);
    write(&node.record_path(0), record.to_string());
    assert_eq!(client(&node, &job).trim(), uuid(0));
    job.epilog().says_nothing();
    assert_gone(&node, &[]);
}

#[test]
fn a_daemon_is_stopped_even_if_a_cleaner_has_removed_its_folder() {
    let node = node("");
    let job = job(&node, 1, "0,1");
    job.prolog().says_nothing();
    client(&node, &job);
    let pids = pids(&pipe(&job));
    fs::remove_dir_all(fs::read_link(node.path("mps")).unwrap()).unwrap();
    job.epilog().says_nothing();
    assert_gone(&node, &pids);
}

#[test]
fn a_repeated_prolog_replaces_a_dead_daemon() {
    let node = node("");
    let job = job(&node, 1, "0,1");
    job.prolog().says_nothing();
    let daemon = daemon_pid(&pipe(&job));
    kill(Pid::from_raw(daemon.parse().unwrap()), Signal::SIGKILL).unwrap();
    wait_until("the daemon is gone", || !is_running(&daemon));
    job.prolog().says_nothing();
    client(&node, &job);
    let pids = pids(&pipe(&job));
    job.epilog().says_nothing();
    assert_gone(&node, &pids);
}

#[test]
fn a_task_is_never_moved_to_a_gpu_that_it_was_not_given() {
    let node = node("");
    let plain = node.slurm_job(1, "0").with("SLURM_HET_JOB_ID", "1");
    let with_mps = job(&node, 2, "1").with("SLURM_HET_JOB_ID", "1");
    [&plain, &with_mps].into_iter().for_each(|component| component.prolog().says_nothing());
    // Every task of a heterogeneous step sees the first component's id.
    node.slurm_job(1, "0").task_prolog().says_nothing();
    assert_eq!(client(&node, &node.slurm_job(1, "1")).trim(), uuid(1));
    for gpus in ["0,1", "1,3"] {
        node.slurm_job(1, gpus).task_prolog().exits(0).says("runs without MPS");
        assert_eq!(exported(&node.slurm_job(1, gpus)), []);
    }
    with_mps.epilog().says_nothing();
}

#[test]
fn a_task_is_told_if_the_daemon_has_died() {
    let node = node("");
    let job = job(&node, 1, "0");
    job.prolog().says_nothing();
    write(&node.path("quit"), "quit\n");
    let mut control = as_user(node.path("nvidia-cuda-mps-control"));
    run(control.envs(exported(&job)).stdin(fs::File::open(node.path("quit")).unwrap()))
        .says_nothing();
    wait_until("the task is told", || {
        job.task_prolog().exits(0).stdout.contains("daemon does not answer")
    });
    job.epilog().says_nothing();
    assert_gone(&node, &[]);
}

#[test]
fn a_set_that_is_rolled_back_spares_the_running_jobs_daemon() {
    let node = node("");
    let job = job(&node, 1, "0");
    job.prolog().says_nothing();
    // As if the prolog had been unable to drop the job that it took the GPU from.
    let mut record = node.record(0);
    let mut old = record["holders"][0].clone();
    (old["job"], old["ended"], old["wants"]["mps"]["folder"]) =
        (json!("0"), json!(true), json!(node.path("gone")));
    record["holders"].as_array_mut().unwrap().insert(0, old);
    write(&node.record_path(0), record.to_string());
    node.quirk(SET, None, "ignore");
    node.run("set --gpus 0 --mode shared --now").exits(1);
    assert_eq!(client(&node, &job).trim(), uuid(0));
    job.epilog().says_nothing();
}

#[test]
fn a_job_keeps_nothing_of_the_daemon_of_the_job_that_submitted_it() {
    let node = node("");
    let parent = job(&node, 1, "0");
    parent.prolog().says_nothing();
    let inherited = exported(&parent);
    let inheriting = |mut child: SlurmJob<'_>| {
        child.prolog().exits(0);
        for name in ["CUDA_MPS_PIPE_DIRECTORY", "CUDA_VISIBLE_DEVICES", "GPUMODE_MPS_DEVICES"] {
            child = child.with(name, &inherited.iter().find(|pair| pair.0 == name).unwrap().1);
        }
        child.task_prolog().exits(0).stdout
    };
    // Slurm leaves CUDA_VISIBLE_DEVICES as it is under Flags=no_gpu_env.
    let unset =
        "unset CUDA_MPS_PIPE_DIRECTORY\nunset CUDA_VISIBLE_DEVICES\nunset GPUMODE_MPS_DEVICES\n";
    assert_eq!(inheriting(node.slurm_job(2, "")), unset);
    let with_mps = inheriting(job(&node, 3, "1"));
    assert!(with_mps.contains(&format!("export CUDA_VISIBLE_DEVICES={}\n", uuid(1))), "{with_mps}");

    let by_hand = run(node.command("job-env --job 2").envs(inherited.clone()));
    assert_eq!(by_hand.stdout, "unset CUDA_MPS_PIPE_DIRECTORY\n");
    let own = node.slurm_job(2, "").with("CUDA_MPS_PIPE_DIRECTORY", "/tmp/mine/pipe");
    own.with("CUDA_VISIBLE_DEVICES", uuid(0)).task_prolog().says_nothing();
    job(&node, 3, "1").epilog().says_nothing();
    parent.epilog().says_nothing();
    // With Flags=env_uuid, Slurm gives a later job on the same GPU the very same list.
    assert!(!inheriting(node.slurm_job(4, "0")).contains("CUDA_VISIBLE_DEVICES"));
}

#[test]
fn check_warns_of_a_dead_daemon() {
    let node = node("");
    let job = job(&node, 1, "2");
    job.prolog().says_nothing();
    node.run("check").exits(0);

    let daemon = daemon_pid(&pipe(&job));
    kill(Pid::from_raw(daemon.parse().unwrap()), Signal::SIGKILL).unwrap();
    wait_until("the daemon is gone", || !is_running(&daemon));
    node.run("check").exits(1).says("the MPS daemon of the job on GPU-a2b2c3d4 is dead");
    job.epilog().exits(0);
    node.run("check").exits(0);
}
