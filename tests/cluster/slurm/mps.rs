//! A job's MPS daemon among Slurm's namespaces and cgroups.

use std::io::Write;

use super::cgroups::OPENABLE;
use super::settings::{CLIENT, assert_no_daemon, start};
use super::*;

const MPS: &str = "--gres=gpu:1 --comment=gpu_mps=yes";
const IN_JOB: Setup = Setup { prolog_flags: "RunInJob", constrain_devices: true, ..USUAL };

fn add_to_slurm_conf(folder: &Path, line: &str) {
    let mut conf = fs::File::options().append(true).open(folder.join("etc/site.conf")).unwrap();
    writeln!(conf, "{line}").unwrap();
}

/// n1 has the plugin's defaults, and n2 has `on_n2` after its path.
fn use_tmpfs_plugin(folder: &Path, path_on_n2: Option<&str>, on_n2: &str) {
    add_to_slurm_conf(
        folder,
        match release() >= (25, 11) {
            true => "NamespaceType=namespace/tmpfs",
            false => "JobContainerType=job_container/tmpfs",
        },
    );
    let path = path_on_n2.unwrap_or("/var/spool/jobs");
    let conf = format!(
        "AutoBasePath=true\nNodeName=n1 BasePath=/var/spool/jobs\nNodeName=n2 BasePath={path} {on_n2}\n"
    );
    write(&folder.join("etc/job_container.conf"), conf);
}

fn start_contained(prepare: fn(&Path)) -> Cluster {
    let prolog_flags = if release() >= (24, 5) { "RunInJob" } else { "Contain" };
    let setup = Setup { prolog_flags, constrain_devices: true, prepare, ..USUAL };
    let cluster = start(setup, "");
    fs::copy(cluster.n1.folder.join("config.toml"), cluster.n2.folder.join("config.toml")).unwrap();
    cluster
}

#[track_caller]
fn assert_refused_on_n1(cluster: &Cluster) {
    let ran = cluster.user(&format!("srun -w n1 {MPS} echo ran")).exits(1);
    assert!(!ran.says("request refused").says("a /dev/shm of its own").stdout.contains("ran\n"));
    cluster.user("srun -Q -w n1 --gres=gpu:1 --comment=gpu_mode=shared true").says_nothing();
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn cgroups_and_a_private_dev_shm_have_the_prolog_refuse_mps() {
    let cluster = start_contained(|folder| use_tmpfs_plugin(folder, None, ""));
    assert_refused_on_n1(&cluster);
    cluster.shell("n1", "gpumode history --job 1").says("refused");
    cluster.on_n1("gpumode doctor --node n1").says("each has a /dev/shm of its own");
    assert_no_daemon(&cluster);
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn cgroups_and_dirs_without_dev_shm_allow_mps_since_24_05() {
    let cluster = start_contained(|folder| use_tmpfs_plugin(folder, None, "Dirs=/tmp"));
    assert_refused_on_n1(&cluster);
    cluster.user(&format!("srun -w n2 {MPS} {CLIENT}")).exits(0).says(&uuid(0));
    assert_no_daemon(&cluster);
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn cgroups_and_a_node_without_the_plugin_allow_mps_since_24_05() {
    let cluster = start_contained(|folder| use_tmpfs_plugin(folder, Some("none"), ""));
    cluster.user(&format!("srun -w n2 {MPS} {CLIENT}")).exits(0).says(&uuid(0));
    assert_no_daemon(&cluster);
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn cgroups_and_namespace_linux_have_the_task_prolog_refuse_mps_since_25_11() {
    let cluster = start_contained(|folder| {
        add_to_slurm_conf(folder, "NamespaceType=namespace/linux");
        let conf = "defaults:\n  auto_base_path: true\n  base_path: /var/spool/jobs\n\
                    node_confs:\n  - nodes: [n2]\n    options:\n      dirs: /tmp\n";
        write(&folder.join("etc/namespace.yaml"), conf);
    });
    assert_refused_on_n1(&cluster);
    cluster.user(&format!("srun -w n2 {MPS} {CLIENT}")).exits(0).says(&uuid(0));
    assert_no_daemon(&cluster);
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn cgroups_without_run_in_job_have_the_prolog_refuse_mps() {
    let cluster = start(Setup { prolog_flags: "Contain", constrain_devices: true, ..USUAL }, "");
    let ran = cluster.user(&format!("srun -w n1 {MPS} echo ran")).exits(1);
    assert!(!ran.says("must add RunInJob to PrologFlags in slurm.conf").stdout.contains("ran\n"));
    cluster.on_n1("gpumode doctor --node n1").says("jobs get no MPS").says("add RunInJob");
    assert_no_daemon(&cluster);
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn cgroups_hold_the_daemon_for_as_long_as_its_job_since_24_05() {
    let cluster = start(IN_JOB, "");
    // The user has the daemon start a process that gpumode does not know for one of the daemon's.
    let server = cluster.path("nvidia-cuda-mps-server");
    fs::remove_file(&server).unwrap();
    let home = cluster.path("home").display().to_string();
    write_script(&server, &format!("({OPENABLE}) >{home}/openable\nexec env -i setsid sleep 601"));

    // No step but the extern one lasts from the first client to the second.
    cluster.user(&format!("salloc --no-shell -w n1 {MPS}")).exits(0);
    let step = || cluster.user(&format!("srun --jobid=1 {CLIENT}")).exits(0).stdout;
    assert_eq!(step(), format!("{}\n", uuid(0)));
    let daemon = cluster.root("pgrep -f 'mps-control [s]erve'").stdout;
    let cgroups = cluster.root(&format!("cat /proc/{}/cgroup", daemon.trim())).stdout;
    for controller in [":devices:", ":freezer:"] {
        let is_jobs = |line: &str| line.contains(controller) && line.contains("/job_1/step_extern");
        assert!(cgroups.lines().any(is_jobs), "{cgroups}");
    }
    wait_until("the server runs", || cluster.root("pgrep -fx 'sleep 601'").status == Some(0));
    assert_eq!(cluster.user("cat openable").stdout, "0\n");

    // On 24.11.5, any signal ends the extern step.
    if release() >= (26, 5) {
        cluster.root("scancel --signal=USR1 1").exits(0);
    }
    for (order, state) in [("suspend", "FROZEN\n"), ("resume", "THAWED\n")] {
        cluster.root(&format!("scontrol {order} 1")).exits(0);
        let read = "cat /sys/fs/cgroup/freezer/*/*/job_1/step_extern/freezer.state";
        wait_until(state, || cluster.root(read).stdout == state);
    }
    assert_eq!(step(), format!("{}\n", uuid(0)));
    assert_eq!(cluster.root("pgrep -f 'mps-control [s]erve'").stdout, daemon);
    cluster.user("scancel 1").exits(0);
    assert_no_daemon(&cluster);
    assert_eq!(cluster.root("find /sys/fs/cgroup -name job_1").stdout, "");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_that_fills_its_daemons_folder_costs_no_other_job_its_record() {
    let cluster = start(USUAL, "");
    cluster.on_n1("mount -t tmpfs -o size=2m shm /dev/shm").exits(0);
    let fill = "cat /dev/zero >$CUDA_MPS_PIPE_DIRECTORY/../log/junk";
    let job = cluster.start(&format!("-w n1 {MPS}"), fill);
    assert!(job.output().contains("No space left"), "{}", job.output());
    cluster.user("srun -Q -w n1 --gres=gpu:1 --comment=gpu_mode=shared true").says_nothing();
    job.finish();
    assert_no_daemon(&cluster);
    for id in [1, 2] {
        cluster.shell("n1", &format!("gpumode history --job {id}")).says("prolog").says("epilog");
    }
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn a_daemons_process_frozen_by_cgroups_drains_the_node_only_if_it_holds_a_gpu_since_24_05() {
    let cluster = start(IN_JOB, "timeout_seconds = 12");
    // A frozen process outlives SIGKILL, as one does that waits for a file server.
    let end_job_with_frozen_process = |open_file: &str| {
        let job = cluster.start(&format!("-w n1 {MPS}"), "dirname $CUDA_MPS_PIPE_DIRECTORY");
        let variable = format!("CUDA_MPS_LOG_DIRECTORY={}/log", job.output().trim());
        let start =
            format!("touch {open_file}; {variable} sleep 600 <{open_file} >/dev/null 2>&1 &");
        let pid = cluster.user(&format!("{start} echo $!")).stdout;
        let (pid, cgroup) = (pid.trim(), format!("/sys/fs/cgroup/freezer/{open_file}"));
        wait_until("it runs", || {
            cluster.root(&format!("cat /proc/{pid}/comm")).stdout == "sleep\n"
        });
        let freeze = format!("echo {pid} >cgroup.procs && echo FROZEN >freezer.state");
        cluster.root(&format!("mkdir {cgroup} && cd {cgroup} && {freeze}")).exits(0);
        job.finish();
        let state = cluster.node_states().remove(0);
        cluster.root(&format!("echo THAWED >{cgroup}/freezer.state")).exits(0);
        state
    };
    assert_eq!(end_job_with_frozen_process("data"), "idle");
    assert_eq!(end_job_with_frozen_process("nvidia0"), "drain");
    assert!(cluster.syslog.lines().iter().any(|line| line.contains("outlived SIGKILL")));
}
