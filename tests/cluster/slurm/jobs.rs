//! Every kind of job gets its mode, and every GPU is put back.

use serde_json::json;

use super::*;

const WITHOUT_ALLOC: Setup = Setup { prolog_flags: "", ..USUAL };
/// Prints the device files of the GPUs that the node has in shared mode.
const SHARED_NOW: &str =
    "gpumode status | grep -o '/dev/nvidia.* shared  .* held' | cut -c1-12 | sort";

/// One site found the option missing from salloc:
/// <https://github.com/stanford-rc/slurm-spank-gpu_cmode/issues/3>
fn sbatch_srun_and_salloc_agree(setup: Setup) {
    let cluster = setup.start();
    write(&cluster.path("home/show.sh"), SHARED_NOW);
    for request in ["--comment='my run; gpu_mode=shared'", "--constraint='a100&gpu_shared'"] {
        let options = format!("-w n1 --gres=gpu:2 {request}");
        let job = cluster.start(&options, "sh show.sh");
        assert_eq!(cluster.n1.minors_in(S), [0, 1]);
        job.finish();
        cluster.assert_settles();
        let srun = cluster.user(&format!("srun {options} sh show.sh")).exits(0);
        cluster.assert_settles();
        let salloc = cluster.user(&format!("salloc {options} srun sh show.sh")).exits(0);
        cluster.assert_settles();
        assert_eq!([job.output(), srun.stdout, salloc.stdout], ["/dev/nvidia0\n/dev/nvidia1\n"; 3]);
    }
    assert_eq!(cluster.n2.calls(SET), 0);
}

#[test]
#[ignore = "needs root and Slurm"]
fn sbatch_srun_and_salloc_agree_with_alloc() {
    sbatch_srun_and_salloc_agree(USUAL);
}

#[test]
#[ignore = "needs root and Slurm"]
fn sbatch_srun_and_salloc_agree_without_alloc() {
    sbatch_srun_and_salloc_agree(WITHOUT_ALLOC);
}

#[test]
#[ignore = "needs root and Slurm"]
fn the_example_job_runs_and_each_hook_reaches_syslog() {
    let cluster = USUAL.start();
    write(
        &cluster.path("home/example.sh"),
        std::fs::read(repository("examples/slurm-job.sh")).unwrap(),
    );
    cluster.user("sbatch --wait -w n1 example.sh").exits(0);
    cluster.assert_settles();
    assert!(cluster.job("1").output().contains("shared     exclusive  held   1 (alice)"));
    let lines = cluster.syslog.lines();
    let logged: Vec<&str> = lines.iter().map(|line| line.split_once("]: ").unwrap().1).collect();
    let line = |hook, change| {
        format!("{hook} scheduler=slurm job=1 user=alice outcome=done gpus={}:{change}", uuid(0))
    };
    assert_eq!(logged, [line("prolog", "exclusive->shared"), line("epilog", "shared->exclusive")]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn with_alloc_every_node_of_a_job_is_prepared() {
    let cluster = USUAL.start();
    let job = cluster.start("-N2 --gres=gpu:1 --comment=gpu_mode=prohibited", "");
    wait_until("n2's prolog has run", || cluster.n2.minors_in(P) == [0]);
    assert_eq!(cluster.n1.minors_in(P), [0]);
    job.finish();
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn without_alloc_a_node_is_prepared_by_its_first_step_or_gets_only_an_epilog() {
    let cluster = WITHOUT_ALLOC.start();
    for (first, on_n2) in [("", &[][..]), ("srun true", &[0])] {
        let job = cluster.start("-N2 --gres=gpu:1 --comment=gpu_mode=shared", first);
        assert_eq!(cluster.n1.minors_in(S), [0]);
        assert_eq!(cluster.n2.minors_in(S), on_n2);
        job.finish();
        cluster.assert_settles();
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn each_array_task_holds_its_own_gpu() {
    let cluster = USUAL.start();
    cluster.submit("-w n1 --array=1-3 --gres=gpu:1 --comment=gpu_mode=shared", "");
    let tasks = ["1", "2", "3"].map(|id| cluster.job(id));
    tasks.iter().for_each(Job::await_start);
    let reports = cluster.shell("n1", "gpumode usage --job 1 --json").exits(0).stdout;
    assert_eq!(reports.lines().count(), 3);
    for (task, running) in tasks.iter().zip([3, 2, 1]) {
        assert_eq!(cluster.n1.minors_in(S).len(), running);
        task.finish();
    }
    cluster.assert_settles();
    let history = |words| cluster.shell("n1", &format!("gpumode history --json {words}")).exits(0);
    assert_eq!(history("--job 1 --totals").json()["jobs"], 3);
    // The last task keeps the array's id.
    for (task, id) in [("--job 1_1", "2"), ("--job 1_3", "1")] {
        let entries = history(task).says(&format!(r#""job":"{id}""#));
        assert_eq!((entries.stdout.lines().count(), &*entries.stderr), (2, ""));
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_cancelled_during_its_prolog_is_restored() {
    let cluster = USUAL.start();
    // Holding the simulator's lock keeps the prolog inside the driver.
    let driver = std::fs::File::create(cluster.n1.folder.join("node.lock")).unwrap();
    driver.lock().unwrap();
    cluster.submit("-w n1 --gres=gpu:1 --comment=gpu_mode=shared", "");
    wait_until("the prolog is setting the mode", || cluster.n1.calls(SET) == 1);
    cluster.user("scancel 1").exits(0);
    drop(driver);
    cluster.assert_settles();
    assert_eq!(cluster.n1.calls(SET), 2);
}

#[test]
#[ignore = "needs root and Slurm"]
fn shard_jobs_share_a_gpu_and_the_last_one_restores_it() {
    let gres_conf = "Name=gpu File=/dev/nvidia2\nName=shard Count=2";
    let cluster = Setup { gres: "gpu:1,shard:2", gres_conf, ..USUAL }.start();
    let first = cluster.start("-w n1 --gres=shard:1 --comment=gpu_mode=shared", "");
    let second = cluster.start("-w n1 --gres=shard:1 --comment=gpu_mode=prohibited", "");
    assert_eq!(cluster.n1.minors_in(S), [2]);
    assert!(second.output().contains("is in shared mode, not prohibited"));
    first.finish();
    assert_eq!(cluster.n1.minors_in(P), [2]);
    second.finish();
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn mps_jobs_share_a_gpu_too() {
    let gres_conf = "Name=gpu File=/dev/nvidia1\nName=mps Count=100";
    let cluster = Setup { gres: "gpu:1,mps:100", gres_conf, ..USUAL }.start();
    let jobs = [(); 2].map(|()| cluster.start("-w n1 --gres=mps:50 --comment=gpu_mode=shared", ""));
    for job in jobs {
        assert_eq!(cluster.n1.minors_in(S), [1]);
        job.finish();
    }
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn each_component_of_a_heterogeneous_job_has_its_own_request() {
    let cluster = USUAL.start();
    let components = |mode| {
        format!(
            "-w n1 --gres=gpu:1 --comment=gpu_mode=shared : -w n2 --gres=gpu:2 --comment=gpu_mode={mode}"
        )
    };
    let job = cluster.start(&components("prohibited"), "srun --het-group=0,1 true");
    assert_eq!((cluster.n1.minors_in(S), cluster.n2.minors_in(P)), (vec![0], vec![0, 1]));
    job.finish();
    cluster.assert_settles();

    let job = cluster
        .start(&components("typo"), "srun --het-group=0,1 sh -c 'echo ran on $SLURMD_NODENAME'");
    job.finish();
    assert!(
        job.output().contains("request refused") && !job.output().contains("ran on n2"),
        "{}",
        job.output()
    );
    cluster.assert_settles();
}

fn a_typo_stops_its_job_and_drains_nothing(setup: Setup) {
    const TOLD: &str = "gpumode: request refused: --comment: \"sharde\" is not a GPU mode; \
                        gpu_mode may be shared, exclusive or prohibited";
    let cluster = setup.start();
    let job = cluster.submit("--gres=gpu:1 --comment=gpu_mode=sharde", "echo the job ran");
    assert_eq!(job.await_end(), "FAILED");
    assert!(job.output().contains(TOLD) && !job.output().contains("the job ran"));
    let srun =
        cluster.user("srun -N2 --gres=gpu:1 --comment=gpu_mode=sharde echo the job ran").says(TOLD);
    assert!(srun.status != Some(0) && !srun.stdout.contains("the job ran"));
    cluster.assert_settles();

    for options in ["", "--kill-on-bad-exit"] {
        let srun =
            format!("srun -N1 -n4 {options} --gres=gpu:1 --comment=gpu_mode=sharde echo ran");
        let printed = cluster.user(&srun).stdout;
        assert_eq!(printed, format!("{TOLD}\n"), "{options}");
    }
    cluster.assert_settles();

    let without_gpus = cluster.user("srun -N2 --comment=gpu_mode=sharde echo ran").exits(0);
    assert_eq!(without_gpus.stdout, "ran\nran\n");
    cluster.assert_settles();
    assert_eq!(cluster.n1.calls(SET) + cluster.n2.calls(SET), 0);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_typo_stops_its_job_and_drains_nothing_with_alloc() {
    a_typo_stops_its_job_and_drains_nothing(USUAL);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_typo_stops_its_job_and_drains_nothing_without_alloc() {
    a_typo_stops_its_job_and_drains_nothing(WITHOUT_ALLOC);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_broken_or_hung_driver_drains_its_own_node() {
    let cluster = USUAL.start();
    std::fs::remove_file(cluster.n1.folder.join(LIBRARY)).unwrap();
    // Keeps a real driver on this computer out of the test.
    write(
        &cluster.n1.folder.join("config.toml"),
        format!("nvml_library = '/etc/gpumode/{LIBRARY}'"),
    );
    write(&cluster.n2.folder.join("config.toml"), "timeout_seconds = 2");
    cluster.n2.quirk(INIT, None, json!("hang"));
    cluster.user("srun -N2 true").says_nothing();

    for (node, states) in [("n1", ["drain", "idle"]), ("n2", ["drain", "drain"])] {
        cluster.submit(&format!("-w {node} --gres=gpu:1"), "");
        wait_until("the node has drained", || cluster.node_states() == states);
    }
    let log = cluster.syslog.lines().join("\n");
    assert!(
        log.contains("cannot load NVML") && log.contains("no answer from the NVIDIA driver"),
        "{log}"
    );
}

#[test]
#[ignore = "needs root and Slurm"]
fn with_the_controller_spared_a_job_hears_that_slurm_hid_a_gpu_type_from_the_prolog() {
    let gres_conf = "Name=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=b File=/dev/nvidia[2-3]";
    let cluster = Setup { gres: "gpu:a:2,gpu:b:2", gres_conf, ..USUAL }.start();
    write(&cluster.n1.folder.join("config.toml"), "slurm.spare_controller = true");
    let job = cluster.start("-w n1 --gres=gpu:a:1,gpu:b:1 --comment=gpu_mode=shared", "srun true");
    assert_eq!(cluster.n1.minors_in(S), [2]);
    job.finish();
    assert_eq!(
        job.output().matches("the mode of GPU 0 was not set").count(),
        2,
        "{}",
        job.output()
    );
    // Later releases split a request without a type by type too.
    let of_any_type = cluster.start("-w n1 --gres=gpu:3 --comment=gpu_mode=shared", "");
    let is_told = of_any_type.output().contains("was not set");
    assert_eq!(is_told, cluster.n1.minors_in(S) != [0, 1, 2], "{}", of_any_type.output());
    of_any_type.finish();
    cluster.assert_settles();
}
