//! The Lua module in the real controller.

use super::*;

const CONFIG: &str = "
[policy]
power_watts = [200, 300]
partition.main.allowed_modes = ['shared', 'exclusive']
partition.debug.allowed_modes = ['exclusive', 'prohibited']
[slurm.prefer]
A = 'left'
B = 'right'
";

/// Adds the module, a feature to each node, and the partitions A and B.
pub fn with_module(folder: &Path) {
    let etc = folder.join("etc");
    let conf = fs::read_to_string(etc.join("site.conf")).unwrap();
    let conf = conf.replacen("Features=a100", "Features=left,a100", 1);
    let conf = conf.replacen("Features=a100", "Features=right,a100", 1);
    let more = "JobSubmitPlugins=lua\n\
        SchedulerParameters=batch_sched_delay=0,sched_interval=1,ignore_prefer_validation\n\
        PartitionName=A Nodes=n1,n2\nPartitionName=B Nodes=n1,n2\n";
    write(&etc.join("site.conf"), conf + more);
    for name in ["gpumode.lua", "job_submit.lua"] {
        let text = fs::read_to_string(folder.join("hooks/slurm").join(name)).unwrap();
        write(&etc.join(name), text.replace("/etc/slurm", etc.to_str().unwrap()));
    }
    for node in ["n1", "n2"] {
        write(&folder.join(node).join("config.toml"), CONFIG);
    }
}

fn cluster() -> Cluster {
    Setup { prepare: with_module, ..USUAL }.start()
}

fn node_of(job: &Job) -> String {
    job.await_start();
    job.cluster.root(&format!("squeue -h -j {} -o %N", job.id)).stdout.trim().to_owned()
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_bad_request_is_refused_at_submission_with_what_is_allowed() {
    let cluster = cluster();
    let sbatch = |options: &str| cluster.user(&format!("sbatch -H {options} --wrap true"));
    for (options, why) in [
        ("--gres=gpu:1 --comment=gpu_mode=sharde", "gpu_mode may be shared or exclusive"),
        ("--gpus=1 --comment=gpu_power=301", "gpu_power may be 200 to 300 W"),
        ("--gpus-per-task=1 -n1 -C gpu_prohibited", "mode prohibited is not allowed"),
        ("--gpus=1 --prefer=gpu_prohibited", "mode prohibited is not allowed"),
        ("--gpus=1 -p main,debug -C gpu_shared", "in debug: GPU mode shared"),
        ("--gpus=1 --comment='gpu_mode=%s$(:>/run/ran)'\"'\"'`:>/run/ran`'", "\"%s$(:>/run/ran)\""),
    ] {
        sbatch(options).exits(1).says("gpumode: request refused").says(why);
    }
    cluster.root("test -e /run/ran").exits(1);
    for command in ["srun", "salloc"] {
        let ran = cluster.user(&format!("{command} --gpus=1 --comment=gpu_mode=typo true"));
        ran.exits(1).says("is not a GPU mode");
    }
    sbatch("--comment=gpu_mode=typo").exits(0);
    sbatch("--gpus=1 -p debug -C gpu_prohibited").exits(0);
    sbatch("--gpus=1 --comment=gpu_mode=1").exits(0).says("exclusive_thread no longer exists");

    write(&cluster.path("n1/config.toml"), "broken");
    sbatch("--gpus=1 --comment=gpu_mode=typo").exits(0);
    cluster.root("cat ../log/slurmctld.log").says("the job is accepted unchecked");
}

#[test]
#[ignore = "needs root and Slurm"]
fn without_the_binary_jobs_are_accepted_and_it_is_tried_once() {
    let cluster = cluster();
    fs::remove_file(cluster.path("gpumode")).unwrap();
    for _ in 0..3 {
        cluster.user("sbatch -H --gpus=1 --comment=gpu_mode=typo --wrap true").exits(0);
    }
    assert_eq!(cluster.root("grep -c 'accepted unchecked' ../log/slurmctld.log").stdout, "1\n");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_reservations_job_is_not_judged_by_the_default_partition() {
    let cluster = cluster();
    let reserve = "scontrol create reservation ReservationName=night StartTime=now Duration=60";
    cluster.root(&format!("{reserve} Users=alice PartitionName=debug Nodes=n1")).exits(0);
    let job = cluster.start("--reservation=night --gpus=1 -C gpu_prohibited", "");
    cluster.root(&format!("squeue -h -j {} -o %P", job.id)).says("debug");
    assert_eq!(cluster.n1.minors_in(P).len(), 1);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_users_preference_never_hides_or_contradicts_the_mode() {
    let cluster = cluster();
    let runs_in = |job: Job, mode| {
        job.await_start();
        assert_eq!(cluster.n1.minors_in(mode).len() + cluster.n2.minors_in(mode).len(), 1);
        job.finish();
        cluster.assert_settles();
    };
    for prefer in ["(a100&left)|right", "[left|right]", "left*1"] {
        let options = format!("--gpus=1 -C gpu_shared --prefer='{prefer}'");
        let ran = cluster.user(&format!("sbatch -H {options} --wrap true")).exits(1);
        ran.says("name gpu_shared in --prefer too, or give --comment=gpu_mode=shared");
        runs_in(cluster.submit(&format!("{options} --comment=gpu_mode=shared"), ""), S);
    }
    runs_in(cluster.submit("--gpus=1 --prefer=gpu_shared -C gpu_exclusive", ""), S);

    for (before, after) in [("gpu_exclusive", "gpu_shared"), ("a100", "gpu_shared")] {
        let job = cluster.submit(&format!("-H --gpus=1 --prefer=left -C {before}"), "");
        let update = format!("scontrol update JobId={}", job.id);
        cluster.user(&format!("{update} Features={after} 'Prefer=[left|right]'")).exits(1);
        cluster.user(&format!("{update} Features={after} && scontrol release {}", job.id)).exits(0);
        runs_in(job, S);
    }
    for after in ["gpu_exclusive", "a100", " Prefer="] {
        let job = cluster.submit("-H --gpus=1 --prefer=left -C gpu_shared", "");
        cluster.user(&format!("scontrol update JobId={} Features=", job.id)).exits(1);
        let update = format!("scontrol update JobId={} Features={after}", job.id);
        cluster.user(&format!("{update} && scontrol release {}", job.id)).exits(0);
        job.await_start();
        assert_eq!([cluster.n1.modes(), cluster.n2.modes()], [[E; 4]; 2], "{after}");
        job.finish();
    }
}

#[test]
#[ignore = "needs root, Slurm, its headers and a C compiler"]
fn the_plugins_options_are_checked_too() {
    let prepare = |folder: &Path| {
        with_module(folder);
        let plugin = folder.join("gpu_cmode.so");
        let mut compiler = std::process::Command::new("cc");
        compiler.args(["-D_GNU_SOURCE", "-fPIC", "-shared", "gpu_cmode.c", "step.c", "-o"]);
        compiler.arg(&plugin).current_dir(repository("hooks/slurm/spank"));
        Ran::from(compiler.output().unwrap()).exits(0);
        write(&folder.join("etc/plugstack.conf"), format!("required {}\n", plugin.display()));
    };
    let cluster = Setup { prepare, ..USUAL }.start();
    let sbatch = |options: &str| cluster.user(&format!("sbatch -H {options} --wrap true"));
    for (options, why) in [
        ("--gpu_cmode=prohibited", "gpu_mode may be shared or exclusive"),
        ("--gpu-power=301", "gpu_power may be 200 to 300 W"),
        ("--gpu-mps --gpu_cmode=shared", "MPS needs exclusive mode"),
    ] {
        sbatch(&format!("--gpus=1 {options}")).exits(1).says(why);
        sbatch(options).exits(0);
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_change_is_judged_as_the_job_would_become() {
    let cluster = cluster();
    let job = cluster.submit("-H --gres=gpu:1 --comment=gpu_mode=shared", "");
    let update = |change| cluster.user(&format!("scontrol update JobId={} {change}", job.id));
    for change in ["Comment=gpu_mode=typo", "Partition=debug", "Comment= Features=gpu_prohibited"] {
        update(change).exits(1);
    }
    update("Comment= Features=gpu_shared").exits(0);
    cluster.user(&format!("scontrol release {}", job.id)).exits(0);
    assert_eq!((node_of(&job), cluster.n1.minors_in(S).len()), ("n1".to_owned(), 1));
}

/// Without slurmdbd, 24.11 and 26.05 may fail a change of partition, even without the module.
#[test]
#[ignore = "needs root and Slurm"]
fn before_24_11_a_job_that_changes_partition_gets_the_new_policy_and_preference() {
    let cluster = cluster();
    for (submitted, change, node, gpus) in [
        ("--comment=gpu_mode=shared", "debug Comment=gpu_mode=prohibited", "n1", &cluster.n1),
        ("-p A -C gpu_shared", "B Features=gpu_prohibited", "n2", &cluster.n2),
    ] {
        let job = cluster.submit(&format!("-H --gpus=1 {submitted}"), "");
        let update = format!("scontrol update JobId={} Partition={change}", job.id);
        cluster.user(&format!("{update} && scontrol release {}", job.id)).exits(0);
        assert_eq!((node_of(&job), gpus.minors_in(P).len()), (node.to_owned(), 1));
        job.finish();
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn each_partition_fills_its_preferred_node_first() {
    let cluster = cluster();
    for (partition, nodes) in [("A", ["n1", "n2"]), ("B", ["n2", "n1"])] {
        let options = format!("-p {partition} --gres=gpu:4 -C 'a100&gpu_shared'");
        let first = cluster.submit(&options, "");
        assert_eq!(node_of(&first), nodes[0]);
        let second = cluster.submit(&options, "");
        assert_eq!(node_of(&second), nodes[1]);
        assert_eq!([cluster.n1.modes(), cluster.n2.modes()], [[S; 4]; 2]);
        [first, second].iter().for_each(Job::finish);
        cluster.assert_settles();
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_preference_never_overrides_what_the_user_asks_for() {
    let cluster = cluster();
    for (options, node) in [
        ("-p B", "n2"),
        ("-p B -C 'left|right'", "n2"),
        ("-p B -C left", "n1"),
        ("-p B -x n2", "n1"),
        ("-p B -w n1", "n1"),
        ("-p B --prefer=left", "n1"),
    ] {
        let job = cluster.submit(options, "");
        assert_eq!(node_of(&job), node, "{options}");
        cluster.let_finish(&job.id);
    }
    let job = cluster.start("-p A --gpus=1 --prefer=right -C gpu_shared", "");
    assert_eq!(cluster.n2.minors_in(S).len(), 1);
    job.finish();
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_that_needs_more_than_the_preferred_nodes_runs() {
    let cluster = cluster();
    // Once a job has run, the main scheduler and not backfill is the first to try the next.
    cluster.user("srun -p B true").exits(0);
    for options in ["-N2", "-n12", "--gpus=6"] {
        let job = cluster.submit(&format!("-p B {options}"), "");
        assert_eq!(node_of(&job), "n[1-2]", "{options}");
        job.finish();
    }
}
