//! A job's MPS daemon among Slurm's namespaces and cgroups.

use std::io::Write;

use super::settings::{CLIENT, assert_no_daemon, start};
use super::*;

const MPS: &str = "--gres=gpu:1 --comment=gpu_mps=yes";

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
    let setup = Setup { prolog_flags: "Contain", constrain_devices: true, prepare, ..USUAL };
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
    assert_no_daemon(&cluster);
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn cgroups_and_dirs_without_dev_shm_allow_mps_since_23_02() {
    let cluster = start_contained(|folder| use_tmpfs_plugin(folder, None, "Dirs=/tmp"));
    assert_refused_on_n1(&cluster);
    cluster.user(&format!("srun -w n2 {MPS} {CLIENT}")).exits(0).says(&uuid(0));
    assert_no_daemon(&cluster);
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn cgroups_and_a_node_without_the_plugin_allow_mps_since_23_02() {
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
fn run_in_job_puts_the_daemon_into_the_jobs_cgroups_since_24_05() {
    let cluster = start(Setup { prolog_flags: "RunInJob", constrain_devices: true, ..USUAL }, "");
    let job = cluster.start(&format!("-w n1 {MPS}"), &format!("srun {CLIENT}; srun {CLIENT}"));
    assert_eq!(job.output(), format!("{}\n", uuid(0)).repeat(2));
    let cgroups = cluster.root("cat /proc/$(pgrep -f 'mps-control [s]erve')/cgroup").stdout;
    for controller in [":devices:", ":freezer:"] {
        let own = format!("/job_{}", job.id);
        let mut lines = cgroups.lines();
        assert!(lines.any(|line| line.contains(controller) && line.contains(&own)), "{cgroups}");
    }
    job.finish();
    assert_no_daemon(&cluster);
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn a_daemons_process_frozen_by_cgroups_drains_the_node_only_if_it_holds_a_gpu() {
    let cluster = start(Setup { constrain_devices: true, ..USUAL }, "timeout_seconds = 12");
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
