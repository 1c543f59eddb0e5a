//! The usage report reaches the owner of every kind of job.

use super::spank::WITH_PLUGIN;
use super::*;
use crate::usage::*;

/// Waits until the jobs of this name run, and returns their ids in the order of their tasks.
fn started<const N: usize>(cluster: &Cluster, name: &str) -> [String; N] {
    let mut ids = Vec::new();
    wait_until("the jobs run", || {
        let listed = cluster.root(&format!("squeue -h -t R -S i -o '%A %r' -n '{name}'")).stdout;
        // The reason is "Prolog" until every node is ready.
        ids = Vec::from_iter(
            listed.lines().filter_map(|line| Some(line.strip_suffix(" None")?.to_owned())),
        );
        ids.len() == N
    });
    ids.try_into().unwrap()
}

fn sbatch<const N: usize>(cluster: &Cluster, name: &str, options: &str) -> [String; N] {
    cluster.user(&format!("sbatch -J '{name}' --gres=gpu:1 {options} job.sh")).exits(0);
    let ids = started(cluster, name);
    ids.iter().for_each(|id| cluster.await_start(id));
    ids
}

/// srun's own streams go to `NAME.out` and `NAME.err`. The file `NAME.done` follows its end.
fn srun(cluster: &Cluster, name: &str, options: &str) -> String {
    let srun = format!("srun -J {name} --gres=gpu:1 {options} sh job.sh");
    cluster.user(&format!("({srun}; : >{name}.done) >{name}.out 2>{name}.err &")).exits(0);
    let [id] = started(cluster, name);
    cluster.await_start(&id);
    id
}

fn read(cluster: &Cluster, pattern: &str) -> String {
    cluster.user(&format!("cat {pattern}")).exits(0).stdout
}

fn errors_of_srun(cluster: &Cluster, name: &str) -> String {
    wait_until("srun has ended", || cluster.path(&format!("home/{name}.done")).exists());
    read(cluster, &format!("{name}.err"))
}

fn use_gpus(cluster: &Cluster) {
    [&cluster.n1, &cluster.n2].into_iter().for_each(run_a_process_on_each);
}

fn await_epilogs(cluster: &Cluster, ids: &[&String]) {
    wait_until("the jobs have ended", || {
        let listed = cluster.root("squeue -h -o %A").exits(0).stdout;
        !listed.lines().any(|id| ids.iter().any(|own| *own == id))
    });
}

/// The script's own report so far, and the epilog's.
fn both(id: &str, node: &str) -> Vec<String> {
    vec![format!("{id} on {node} so far"), format!("{id} on {node}")]
}

#[test]
#[ignore = "needs root and Slurm"]
fn every_kind_of_job_gets_its_report() {
    let cluster = &WITH_PLUGIN.start();
    [&cluster.n1, &cluster.n2].into_iter().for_each(turn_reports_on);
    cluster.write_job("$SLURM_JOB_ID", ASK_AT_EXIT);

    // Slurm looks at time limits only twice a minute, so these two wait while the others run.
    let [late] = sbatch(cluster, "late", "-w n2 -t 9");
    let late_srun = srun(cluster, "late-srun", "-w n2 -t 9");
    use_gpus(cluster);
    for id in [&late, &late_srun] {
        cluster.root(&format!("scontrol update JobId={id} EndTime=now+2")).exits(0);
    }
    batch_jobs(cluster);
    cancelled_jobs_and_srun(cluster);
    a_heterogeneous_job_with_a_step(cluster);

    cluster.assert_settles();
    let outputs =
        [read(cluster, &format!("slurm-{late}.out")), errors_of_srun(cluster, "late-srun")];
    for (id, output) in [late, late_srun].iter().zip(outputs) {
        assert!(output.contains("DUE TO TIME LIMIT"), "{output}");
        assert_reports(&output, &[format!("{id} on n2")]);
    }
    assert_eq!([cluster.n1.accounting(), cluster.n2.accounting()], [[false; 4]; 2]);
    let log = cluster.syslog.lines();
    assert!(!log.iter().any(|line| line.contains("cannot add")), "{log:#?}");
}

fn batch_jobs(cluster: &Cluster) {
    let [plain] = sbatch(cluster, "plain", "-w n1");
    let [named] = sbatch(cluster, "my fit", "-w n2 -o %x-%4j-%N.%u -e named.err");
    // The user reaches this folder only through her second group.
    cluster.root("install -d -m 770 -g physics project").exits(0);
    let tasks: [_; 2] = sbatch(cluster, "array", "-w n1 -a 4-5");
    let [wide] = sbatch(cluster, "wide", "-N2 -o project/%j");
    use_gpus(cluster);
    let all = [&plain, &named, &tasks[0], &tasks[1], &wide];
    all.iter().for_each(|id| cluster.let_finish(id));
    await_epilogs(cluster, &all);

    let output = read(cluster, &format!("slurm-{plain}.out"));
    assert_reports(&output, &both(&plain, "n1"));
    assert!(output.contains("result\nGPU usage"), "{output}");
    assert_reports(&read(cluster, "'my fit'-000*.alice"), &both(&named, "n2"));
    assert_eq!(read(cluster, "named.err"), "");
    // The last task has the array's id.
    for name in [4, 5].map(|task| format!("{}_{task}", tasks[1])) {
        assert_reports(&read(cluster, &format!("slurm-{name}.out")), &both(&name, "n1"));
    }
    let expected = [both(&wide, "n1"), vec![format!("{wide} on n2")]].concat();
    assert_reports(&read(cluster, &format!("project/{wide}")), &expected);
}

fn cancelled_jobs_and_srun(cluster: &Cluster) {
    let [cancelled] = sbatch(cluster, "cancelled", "-w n1");
    let cancelled_srun = srun(cluster, "cancelled-srun", "-w n1");
    let wide = srun(cluster, "wide-srun", "-N2 -n4");
    use_gpus(cluster);
    cluster.user(&format!("scancel {cancelled} {cancelled_srun}")).exits(0);
    cluster.let_finish(&wide);
    await_epilogs(cluster, &[&cancelled, &cancelled_srun, &wide]);

    let output = read(cluster, &format!("slurm-{cancelled}.out"));
    assert_reports(&output, &[format!("{cancelled} on n1")]);
    let errors = errors_of_srun(cluster, "cancelled-srun");
    assert_reports(&errors, &[format!("{cancelled_srun} on n1")]);
    let expected = ["n1", "n2"].map(|node| format!("{wide} on {node}"));
    assert_reports(&errors_of_srun(cluster, "wide-srun"), &expected);
}

/// Each component has one report, and a step inside a job adds none.
fn a_heterogeneous_job_with_a_step(cluster: &Cluster) {
    let options = "-J het -o %x.out -w n1 --gres=gpu:1 : -J het -w n2 --gres=gpu:1";
    write(&cluster.path("home/step.sh"), "#!/bin/sh\nsrun sh job.sh\n");
    cluster.user(&format!("sbatch {options} step.sh")).exits(0);
    let [first, second] = started(cluster, "het");
    cluster.await_start(&first);
    use_gpus(cluster);
    cluster.let_finish(&first);
    await_epilogs(cluster, &[&first, &second]);
    let expected = [both(&first, "n1"), vec![format!("{second} on n2")]].concat();
    assert_reports(&read(cluster, "het.out"), &expected);
}

#[test]
#[ignore = "needs root and Slurm"]
fn an_interactive_shell_gets_the_report_under_cgroups() {
    let more_conf = "LaunchParameters=use_interactive_step";
    let cluster = Setup { constrain_devices: true, more_conf, ..WITH_PLUGIN }.start();
    [&cluster.n1, &cluster.n2].into_iter().for_each(turn_reports_on);
    for (id, command) in
        (1..).zip(["srun --pty -w n1 --gres=gpu:2 sh", "salloc -w n1 --gres=gpu:2"])
    {
        let session = format!("echo 'gpumode usage' | SHELL=/bin/sh {command} 2>&1");
        let shown = cluster.user(&session).exits(0).stdout;
        for heading in ["on n1 so far: 2 GPUs", "on n1: 2 GPUs"] {
            assert_eq!(shown.matches(&format!("job {id} {heading}")).count(), 1, "{shown}");
        }
        assert!(!shown.contains("did not answer") && !shown.contains("lost"), "{shown}");
        cluster.assert_settles();
    }
}
