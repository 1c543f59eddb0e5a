//! Batch, array, parallel and interactive jobs.

use super::*;

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_batch_job_can_ask_in_three_ways_and_the_example_runs() {
    let cell = Cell::usual();
    for (options, mode) in
        [("-l gpu_mode=shared", S), ("-v GPU_MODE=prohibited", P), ("-ac gpu_mode=shared", S)]
    {
        let id = cell.run(&format!("-l gpu=2 {options}"), "");
        assert_eq!((cell.gpus.minors_in(mode), cell.visible(&id)), (vec![2, 3], vec![2, 3]));
        cell.let_finish(&id);
        cell.assert_settles();
    }
    assert!(
        cell.syslog.lines()[0]
            .contains("prolog scheduler=gridengine job=1.1 user=alice outcome=done")
    );

    let example = fs::read_to_string(repository("examples/gridengine-job.sh")).unwrap();
    write(
        &cell.path("home/example.sh"),
        example.replace("gpumode", cell.path("gpumode").to_str().unwrap()),
    );
    cell.user("qsub -o example.out example.sh").exits(0);
    cell.assert_settles();
    cell.user("cat example.out")
        .says(&format!("My GPUs: {},{}", uuid(2), uuid(3)))
        .says("held   4.1 (alice)");
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn array_tasks_that_start_together_each_get_their_own_gpu() {
    let cell = Cell::usual();
    cell.submit("-t 1-6 -l gpu=1,gpu_mode=shared", "");
    let tasks: Vec<String> = (1..=6).map(|task| format!("1.{task}")).collect();
    tasks[..4].iter().for_each(|task| cell.await_start(task));
    let mut given: Vec<u32> = tasks[..4].iter().flat_map(|task| cell.visible(task)).collect();
    given.sort_unstable();
    assert_eq!((given, cell.gpus.modes()), (vec![0, 1, 2, 3], vec![S.to_owned(); 4]));

    cell.let_finish(&tasks[1]);
    cell.await_start(&tasks[4]);
    assert_eq!(cell.visible(&tasks[4]), cell.visible(&tasks[1]));
    tasks.iter().for_each(|task| cell.let_finish(task));
    cell.assert_settles();
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_parallel_job_gets_gpus_for_each_slot_or_for_the_job() {
    let per_job: fn(String) -> String = |text| text.replace("YES          YES", "YES          JOB");
    for (cell, count) in [(Cell::usual(), 3), (Cell::start("sgeadmin", per_job), 1)] {
        let id = cell.run("-pe smp 3 -l gpu=1,gpu_mode=shared", "");
        assert_eq!((cell.visible(&id).len(), cell.gpus.minors_in(S)), (count, cell.visible(&id)));
        cell.let_finish(&id);
        cell.assert_settles();
    }
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn qrsh_works_with_its_closed_descriptors_and_raw_bytes() {
    let cell = Cell::start("root", |text| text);
    let status =
        format!("qrsh -now n -l gpu=1,gpu_mode=shared {} status", cell.path("gpumode").display());
    cell.user(&status).exits(0).says("shared     exclusive  held   1.1 (alice)");
    cell.assert_settles();
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn concurrent_jobs_keep_their_own_modes_and_qdel_restores() {
    let cell = Cell::usual();
    let jobs =
        [S, P].map(|mode| cell.submit(&format!("-l gpu=2,gpu_mode={mode}"), "") + ".undefined");
    jobs.iter().for_each(|id| cell.await_start(id));
    assert_eq!(
        [cell.gpus.minors_in(S), cell.gpus.minors_in(P)],
        jobs.clone().map(|id| cell.visible(&id))
    );
    cell.user("qdel 1").exits(0);
    wait_until("one job is left", || cell.states() == ["r"]);
    assert_eq!((cell.gpus.minors_in(S), cell.gpus.minors_in(P)), (vec![], cell.visible(&jobs[1])));
    cell.user("qdel 2").exits(0);
    cell.assert_settles();
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn after_a_skipped_epilog_the_next_job_or_recover_reclaims_the_gpus() {
    let cell = Cell::usual();
    cell.user("mkdir doomed").exits(0);
    let id = cell.run("-wd ~/doomed -o ~ -e ~ -l gpu=4,gpu_mode=prohibited", "rmdir ~/doomed");
    cell.let_finish(&id);
    wait_until("the job has stopped running", || cell.states() != ["r"]);
    cell.user("qdel 1");
    cell.await_empty();
    assert_eq!(cell.gpus.modes(), [P; 4], "the epilog was to be skipped");

    let id = cell.run("-l gpu=1", "");
    assert_eq!(cell.gpus.modes(), [E, P, P, P]);
    cell.root("gpumode recover").exits(0);
    cell.root("gpumode status").says("held   2.1 (alice)");
    cell.let_finish(&id);
    cell.assert_settles();
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn with_too_few_gpus_free_the_job_is_requeued_until_there_are_enough() {
    let cell = Cell::usual();
    cell.root("gpumode prolog --job 7 --gpus 0-2").says_nothing();
    let id = cell.submit("-l gpu=2", "") + ".undefined";
    wait_until("it has been requeued", || {
        cell.syslog.lines().iter().any(|line| line.contains("outcome=requeued"))
    });
    cell.root("gpumode epilog --job 7").says_nothing();
    cell.await_start(&id);
    cell.let_finish(&id);
    cell.assert_settles();
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn forged_variables_choose_no_gpu_file_or_program() {
    let cell = Cell::usual();
    let neighbour = cell.run("-l gpu=1,gpu_mode=prohibited", "");
    write(&cell.path("home/qstat"), "#!/bin/sh\n: >\"$0.ran\"\n");
    chmod(&cell.path("home/qstat"), 0o755);
    let forged = format!(
        "-v SGE_HGR_gpu=0,__SGE_PREFIX__HGR_gpu=0,CUDA_VISIBLE_DEVICES={},NSLOTS=4,RUST_LOG=trace \
         -v SLURM_JOB_ID=1,SLURM_JOB_GPUS=0,PBS_MSHOST=x,PATH=$HOME:/usr/bin,SGE_ROOT=$HOME \
         -v \"LONG=$(printf %9994s | tr ' ' x)SGE_JOB_SPOOL_DIR=$HOME\" \
         -v \"ODD=$(printf '\\377\\001</VA_value>&')\" -cwd",
        uuid(2)
    );
    let with_gpu = cell.run(&format!("{forged} -l gpu=1,gpu_mode=shared"), "");
    let without = cell.run(&format!("{forged} -v GPU_MODE=shared"), "");
    assert_eq!(
        (cell.gpus.modes(), cell.visible(&with_gpu)),
        ([P, S, E, E].map(String::from).to_vec(), vec![3])
    );
    [neighbour, with_gpu, without].iter().for_each(|id| cell.let_finish(id));
    cell.assert_settles();
    assert!(!cell.path("home/qstat.ran").exists());
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn no_variable_of_a_job_reaches_roots_loader() {
    let cell = Cell::usual();
    // The first value would leave a worker's threads no stack, and the loader would print for the second.
    let variables = "GLIBC_TUNABLES=glibc.rtld.optional_static_tls=4000000,LD_SHOW_AUXV=1";
    let id = cell.run(&format!("-l gpu=2,gpu_mode=shared -v {variables}"), "");
    assert_eq!(cell.gpus.minors_in(S), cell.visible(&id));
    cell.let_finish(&id);
    cell.assert_settles();
    let printed = cell.user("cat job.o1 job.e1").exits(0).stdout;
    assert!(!printed.contains("gpumode"), "{printed}");
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_user_who_suspends_or_deletes_a_job_does_not_stop_its_prolog() {
    let cell = Cell::start("root", |text| text);
    cell.gpus.quirk(SET, None, json!({"delay_ms": 4000}));
    cell.root("qconf -mattr queue notify 0:0:1 gpu.q").exits(0);
    let in_prolog = || cell.root("pgrep -x gpumode").status == Some(0);
    for (job, start, order) in [
        (1, "qsub -b y", "qmod -sj 1"),
        (2, "qsub -b y -notify -pty y", "qmod -sj 2"),
        (3, "qsub -b y -r y", "qmod -rj 3"),
        (4, "qsub -b y -notify", "qdel 4"),
        (5, "qrsh -now n -pty y", "pkill -INT -x qrsh"),
    ] {
        cell.user(&format!("{start} -l gpu=1,gpu_mode=shared true >/dev/null 2>&1 </dev/null &"));
        wait_until("the prolog runs", in_prolog);
        cell.user(order).exits(0);
        wait_until("the prolog has ended", || {
            cell.syslog
                .lines()
                .concat()
                .contains(&format!("prolog scheduler=gridengine job={job}.1"))
        });
        cell.user(&format!("qdel {job}"));
        wait_until("the epilog has ended", || cell.root("pgrep sge_shepherd").status == Some(1));
        cell.assert_settles();
        cell.root("gpumode check --reason").says_nothing();
    }
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn entries_without_the_launcher_still_work_but_doctor_finds_them() {
    fn bare(text: String) -> String {
        let launcher = text.split(['@', ' ']).find(|word| word.ends_with("/launcher"));
        launcher.map_or(text.clone(), |launcher| text.replace(&format!("{launcher} "), ""))
    }
    let emptied: fn(String) -> String = |text| bare(text).replace("root@", "root@/usr/bin/env -i ");
    let detected: fn(String) -> String =
        |text| bare(text).replace(" --scheduler gridengine -- $job_id $ja_task_id", "");
    for adapt in [bare, emptied, detected] {
        let cell = Cell::start("sgeadmin", adapt);
        cell.root("gpumode doctor").exits(1).says("the prolog of gpu.q lacks the launcher");
        let id = cell.run("-l gpu=1 -v GPU_MODE=shared,SLURM_JOB_ID=9,SLURM_JOB_GPUS=0", "");
        assert_eq!(cell.gpus.minors_in(S), [2]);
        cell.let_finish(&id);
        cell.assert_settles();
    }
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_typo_or_a_tiny_limit_stops_the_job_and_not_the_queue() {
    let cell = Cell::usual();
    assert!(cell.refused("-l gpu=1,gpu_mode=sharde").contains("\"sharde\" is not a GPU mode"));
    assert!(cell.refused("-l h_vmem=1M").contains("ask for 16M or more"));
    // The job's environment file is then already past the limit.
    let padding = "-v A=$(printf %9000s | tr ' ' x),B=$(printf %9000s | tr ' ' x)";
    assert!(
        cell.refused(&format!("-l gpu=1,gpu_mode=shared,h_fsize=1 {padding}"))
            .contains("own limits (h_fsize")
    );

    let id = cell.run("-l gpu=1,gpu_mode=shared,h_vmem=2G,h_fsize=1M,h_cpu=50", "");
    assert_eq!(cell.gpus.minors_in(S), [2]);
    cell.let_finish(&id);
    cell.assert_settles();
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_fault_of_the_node_puts_the_queue_in_error() {
    let cell = Cell::usual();
    cell.gpus.quirk(SET, Some(1), json!({"fail": "unknown"}));
    cell.submit("-l gpu=2,gpu_mode=shared", "");
    wait_until("the queue is in error", || cell.root("qselect -qs E").stdout.contains("gpu.q"));
    assert_eq!(cell.gpus.modes(), [E; 4]);
}
