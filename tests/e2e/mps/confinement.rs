//! The daemon is inside its job's cgroups and limits, or the job is refused. tests/cluster has the
//! real Slurm and Grid Engine.

use std::process::{Command, Stdio};

use super::*;

const ASKING: &str = "gpu_mps=yes";

fn recorded_daemon(node: &Node) -> String {
    let folder = node.record(0)["holders"][0]["wants"]["mps"]["folder"].take();
    daemon_pid(&Path::new(folder.as_str().unwrap()).join("pipe"))
}

/// A file of the process in /proc, with single spaces.
fn entry(pid: &str, name: &str) -> String {
    let text = fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap();
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// The prolog of job `id`, which has GPU 0 and these limits.
fn pbs_prolog(node: &Node, id: &str, limits: serde_json::Value) -> Command {
    make_folder(&node.path("aux"));
    write(&node.path("pbs.conf"), format!("PBS_HOME={}", node.folder.display()));
    write(&node.path(&format!("aux/{id}.env")), format!("CUDA_VISIBLE_DEVICES={}", uuid(0)));
    let placement = json!({"host": "n1", "schedselect": "1:ngpus=1", "exec_vnode": "(n1:ngpus=1)",
        "exec_host2": "n1/0", "limits": limits});
    write(&node.path("placement"), placement.to_string());
    let mut prolog = node
        .command(&format!("prolog --job {id} --user {} --placement --request {ASKING}", owner()));
    prolog.env("PBS_CONF_FILE", node.path("pbs.conf"));
    prolog
}

fn placement(node: &Node) -> Stdio {
    fs::File::open(node.path("placement")).unwrap().into()
}

fn torque_prolog(node: &Node, more_resources: &str) -> Command {
    write(&node.path("jobgpu"), "node1-gpu0\n");
    let mut prolog =
        node.command(&format!("prolog --scheduler torque -- 5.head {} g name", owner()));
    prolog.arg(format!("nodes=1:gpus=1,other={ASKING}{more_resources}")).arg("batch");
    prolog.env("PBS_MSHOST", "node1").env("PBS_NODEFILE", node.path("job"));
    prolog
}

/// These schedulers name a job's owner, who must therefore have an account.
fn owner() -> String {
    let own = nix::unistd::User::from_uid(user_id().into()).unwrap();
    own.map_or("nobody".into(), |user| user.name)
}

/// `command`, as the last words of `wrapper`.
fn wrapped(mut wrapper: Command, command: &Command) -> Command {
    wrapper.arg(command.get_program()).args(command.get_args()).env_clear();
    wrapper.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    wrapper
}

#[test]
fn slurm_with_cgroups_is_refused_until_it_runs_the_prolog_in_the_job() {
    let node = node("");
    let doctor = || node.run(&format!("doctor --scheduler slurm --home {}", node.folder.display()));
    assert!(!doctor().stdout.contains("no MPS"));
    for conf in [
        "",
        "ProctrackType=proctrack/cgroup\nPrologFlags=Contain",
        "ProctrackType=proctrack/pgid\nTaskPlugin=task/affinity,task/cgroup",
    ] {
        write(&node.path("slurm.conf"), conf);
        assert_refused(&node, job(&node, 1, "0"), "must add RunInJob to PrologFlags in slurm.conf");
        doctor().says("jobs get no MPS").says("add RunInJob to PrologFlags");
    }
    // Only where the prolog really is counts, since slurmd may not have read the file yet.
    write(&node.path("slurm.conf"), "PrologFlags=X11,RunInJob");
    assert_refused(&node, job(&node, 1, "0"), "runs the prolog outside them");
    assert!(!doctor().stdout.contains("no MPS"));
}

#[test]
fn the_daemon_keeps_the_limits_that_the_hook_lifts_for_itself() {
    let node = node("");
    let mut shell = Command::new("/bin/sh");
    let limit = "ulimit -St 900; ulimit -Sf 8000; echo 500 >/proc/self/oom_score_adj";
    shell.args(["-c", &format!("{limit}; exec \"$@\""), "sh"]);
    let words = format!("prolog --job 1 --gpus 0 --user {} --request {ASKING}", owner());
    run(&mut wrapped(shell, &node.command(&words))).says_nothing();
    let daemon = recorded_daemon(&node);
    let limits = entry(&daemon, "limits");
    assert!(limits.contains("cpu time 900 ") && limits.contains("file size 4096000 "), "{limits}");
    assert_eq!(entry(&daemon, "oom_score_adj"), "0");
    node.epilog(1).says_nothing();
}

#[test]
fn the_daemon_gets_the_limits_that_a_mom_sets_after_the_prolog() {
    let node = node("torque.mom_sets_mode = false");
    let limits = json!({"cput": "02:00:00", "pcput": "01:00:05", "pvmem": "2GW", "file": "3mb"});
    run(pbs_prolog(&node, "1.head", limits).stdin(placement(&node))).says_nothing();
    let limits = entry(&recorded_daemon(&node), "limits");
    for limit in ["cpu time 3605 3605", "size 3145728 3145728", "space 17179869184 17179869184"] {
        assert!(limits.contains(limit), "{limits}");
    }
    node.run("epilog --scheduler pbs --job 1.head").says_nothing();

    // The user's own text comes first, and imitates a higher limit.
    run(&mut torque_prolog(&node, ",cput=99:00:00,cput=00:10:00,file=1gb,pcput=x")).exits(0);
    let limits = entry(&recorded_daemon(&node), "limits");
    assert!(limits.contains("cpu time 600 600") && limits.contains("size 1073741824 "), "{limits}");
    node.run("recover --job 5.head").exits(0);
    assert_gone(&node, &[]);
}

#[test]
fn a_pbs_job_whose_cgroups_cannot_be_found_is_refused() {
    let node = node("");
    make_folder(&node.path("mom_priv/hooks/hook_data"));
    write(&node.path("mom_priv/hooks/hook_data/1.head"), "{}");
    let ran = run(pbs_prolog(&node, "1.head", json!({})).stdin(placement(&node)));
    ran.exits(3).says("install that hook from PBS 20 or later");
    assert_gone(&node, &[]);
}

/// A new cgroup of version 2, which a command sees as the root of the only hierarchy.
struct Cgroups(tempfile::TempDir);

impl Cgroups {
    fn with(folders: &[&str]) -> Self {
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
        let line = mounts.lines().find(|line| line.contains(" cgroup2 ")).expect("cgroup v2");
        let mount = line.split(' ').nth(1).unwrap();
        let root = tempfile::Builder::new().prefix("gpumode-test.").tempdir_in(mount).unwrap();
        folders.iter().for_each(|folder| fs::create_dir_all(root.path().join(folder)).unwrap());
        Self(root)
    }

    /// Runs `command` in the cgroup `inner`.
    fn run(&self, inner: &str, command: &Command, stdin: Stdio) -> Ran {
        let root = self.0.path().display();
        let inside = format!(
            "umount -l /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && \
             echo 0 >/sys/fs/cgroup/{inner}/cgroup.procs && exec \"$@\""
        );
        let mut shell = Command::new("/bin/sh");
        let outside =
            format!("echo 0 >{root}/cgroup.procs && exec unshare --mount --cgroup \"$@\"");
        shell.args(["-c", &outside, "sh", "sh", "-c", &inside, "sh"]);
        run(wrapped(shell, command).stdin(stdin))
    }

    fn has(&self, inner: &str, pid: &str) -> bool {
        let members = fs::read_to_string(self.0.path().join(inner).join("cgroup.procs")).unwrap();
        members.lines().any(|member| member == pid)
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        run(Command::new("find").arg(self.0.path()).args(["-depth", "-type", "d", "-delete"]));
    }
}

#[test]
#[ignore = "needs root and cgroup v2"]
fn the_daemon_joins_the_cgroup_v2_that_a_mom_has_made_for_its_job() {
    let node = node("torque.mom_sets_mode = false");
    let (of_pbs, of_torque) = ("site.service/jobid/7[2].head", "torque/5.head");
    let cgroups = Cgroups::with(&["mom", of_pbs, "site.service/jobid/72.head", of_torque]);
    let pbs = pbs_prolog(&node, "7[2].head", json!({}));
    for (prolog, cgroup, id) in
        [(pbs, of_pbs, "7[2].head"), (torque_prolog(&node, ""), of_torque, "5.head")]
    {
        cgroups.run("mom", &prolog, placement(&node)).exits(0);
        let daemon = recorded_daemon(&node);
        assert!(cgroups.has(cgroup, &daemon), "{cgroup}");
        node.run(&format!("recover --job {id}")).exits(0);
        assert_gone(&node, &[daemon]);
    }
}

/// Slurm 25.05 and later end only what is under `user`, and drain the node for anything else.
#[test]
#[ignore = "needs root and cgroup v2"]
fn under_slurms_cgroup_v2_the_daemon_is_among_the_users_processes_of_the_extern_step() {
    for (job_folder, has_special) in [("job_1", true), ("s0000000000012", false)] {
        let node = node("");
        write(&node.path("slurm.conf"), "PrologFlags=RunInJob");
        let step = format!("hpc.slice/slurmstepd.scope/{job_folder}/step_extern");
        let [stepd, user, special] =
            ["slurm", "user", "user/task_special"].map(|inner| format!("{step}/{inner}"));
        let cgroups = Cgroups::with(&[&stepd, if has_special { &special } else { &user }]);
        let (job, mut prolog) = (job(&node, 1, "0"), node.command("prolog"));
        prolog.envs(job.variables.clone());
        cgroups.run(&stepd, &prolog, Stdio::null()).says_nothing();
        let daemon = recorded_daemon(&node);
        assert!(cgroups.has(&special, &daemon));

        let mut epilog = node.command("epilog");
        epilog.envs(job.variables.clone());
        cgroups.run(&stepd, &epilog, Stdio::null()).says_nothing();
        assert_eq!(cgroups.0.path().join(special).exists(), has_special);
        assert_gone(&node, &[daemon]);
    }
}
