//! The usage report, under each scheduler.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::*;

#[test]
fn slurms_patterns_name_the_file_without_the_controller() {
    for (pattern, name) in [
        (&b""[..], &b"slurm-7.out"[..]),
        (b"%u %4j.%N.%t%%.%q%", b"alice 0007.n1.0%.%q%"),
        (b"%J-%s-%2r", b"7-batch-00"),
        (b"a\\%j", b"a%j"),
        (b"caf\xe9-%j", b"caf\xe9-7"),
    ] {
        let node = Node::new();
        watch_and_report(&node, "");
        let file = users_file(&node, OsStr::from_bytes(name));
        let job = started(&node, "").with("SLURM_JOB_STDOUT", OsStr::from_bytes(pattern));
        job.epilog().says_nothing();
        assert_has_report(&file);
        assert!(!node.path("scontrol.asked").exists());
    }
}

/// The epilog starts the report's writer while it waits for such a driver.
#[test]
fn a_slow_driver_changes_nothing_about_the_report() {
    let node = Node::new();
    watch_and_report(&node, "");
    node.quirk(INIT, None, json!({"delay_ms": 100}));
    let file = users_file(&node, "out");
    started(&node, "out").epilog().says_nothing();
    assert_has_report(&file);

    started(&node, "missing").epilog().exits(0).says("there is no file");
    started(&node, ".").epilog().exits(0).says("not a regular file");
}

#[test]
fn the_owners_own_file_costs_no_question_to_the_name_service() {
    let node = Node::new();
    watch_and_report(&node, "");
    // A look-up of the user ends the process that makes it.
    let source = "void _exit(int); void getpwuid_r(void) { _exit(9); }";
    write(&node.path("trap.c"), source);
    let mut compile = Command::new("cc");
    run(compile.args(["-shared", "-fPIC", "-o", "trap.so", "trap.c"]).current_dir(&node.folder))
        .exits(0);
    let file = users_file(&node, "out");
    started(&node, "out").with("LD_PRELOAD", node.path("trap.so")).epilog().says_nothing();
    assert_has_report(&file);
}

#[test]
fn the_controller_gives_the_name_the_task_and_the_scripts_node() {
    for (pattern, name) in
        [("", "slurm-7_12.out"), ("%x.%A_%3a.%b", "my fit.7_012.2"), ("%N.out", "n2.out")]
    {
        let node = Node::new();
        watch_and_report(&node, "");
        write(&node.path("scontrol.answer"), ARRAY);
        let file = users_file(&node, name);
        started(&node, pattern).epilog().says_nothing();
        assert_has_report(&file);
        assert!(fs::read_to_string(file).unwrap().contains("usage of job 7_12 on n1"));
    }
}

#[test]
fn a_later_component_writes_to_the_first_components_file() {
    let node = Node::new();
    watch_and_report(&node, "");
    let (file, other) = (users_file(&node, "first"), users_file(&node, "slurm-7.out"));
    let answer = format!("JobId=6 HetJobId=6 JobName=a\n   StdOut={}\n", file.display());
    write(&node.path("scontrol.answer"), answer);
    started(&node, "").with("SLURM_HET_JOB_ID", "6").epilog().says_nothing();
    assert_has_report(&file);
    assert_eq!(fs::read(other).unwrap(), b"result\n");
}

#[test]
fn the_report_goes_to_the_output_and_the_news_to_the_errors() {
    let node = Node::new();
    watch_and_report(&node, "");
    let (output, errors) = (users_file(&node, "out"), users_file(&node, "err"));
    let job = started(&node, "out").with("SLURM_JOB_STDERR", "err");
    xid_on_every_card(&node, 31);
    job.hook("epilog_slurmd", "epilog --dry-run").exits(0).says("GPU usage of job 7");
    assert_eq!(job.epilog().exits(0).stdout, "");
    // A repeated epilog has nothing to add.
    job.epilog().says_nothing();
    assert_has_report(&output);
    assert!(!fs::read_to_string(output).unwrap().contains(EXPLAINED));
    let errors = fs::read_to_string(errors).unwrap();
    assert!(errors.contains(EXPLAINED) && !errors.contains("GPU usage"), "{errors}");
}

#[test]
fn nothing_is_written_or_asked_unless_the_site_and_the_job_want_it() {
    let node = Node::new();
    watch(&node);
    let file = users_file(&node, "slurm-7.out");
    started(&node, "").epilog().says_nothing();
    watch_and_report(&node, "");
    started(&node, "/dev/null").epilog().says_nothing();
    // A job of srun has no files.
    started(&node, "").with("SLURM_JOB_STDIN", "").epilog().exits(0);
    watch_and_report(&node, "slurm.spare_controller = true");
    started(&node, "%x").epilog().exits(0).says("slurm.spare_controller forbids");
    assert_eq!(fs::read(file).unwrap(), b"result\n");
    assert!(!node.path("scontrol.asked").exists());
}

#[test]
fn the_plugin_gets_the_report_and_the_news_of_a_job_of_srun_and_nothing_changes() {
    let node = Node::new();
    watch(&node);
    let (job, ask) = (started(&node, ""), || node.run("step report --job 7 --step 0 --gpus 0"));
    ask().says_nothing();
    watch_and_report(&node, "");
    xid_on_every_card(&node, 31);
    let (record, entries) = (node.record(0), node.history().len());
    ask().exits(0).says("GPU usage of job 7 on n1: 1 GPU").says(EXPLAINED);
    assert_eq!((node.record(0), node.history().len()), (record, entries));
    assert_eq!(node.minors_in(S), [0]);
    node.run("step report --job 8 --step 0 --gpus 0").says_nothing();
    job.epilog().exits(0).says(EXPLAINED);
    node.assert_pristine();
}

#[test]
fn a_job_on_a_mig_instance_gets_its_time() {
    let node = mig_jobs::split("");
    watch_and_report(&node, "");
    let file = users_file(&node, "out");
    let job = node.slurm_job(7, "0").of_real_user().with("SLURM_JOB_STDOUT", &file);
    let job = job.with("CUDA_VISIBLE_DEVICES", mig_jobs::instance(1, 0));
    job.prolog().exits(0);
    node.run("step report --job 7 --step 0 --gpus 0").says("job 7 on n1: ").says("MIG mode");
    job.epilog().says_nothing();
    assert_has_report(&file);
}

#[test]
fn grid_engines_epilog_prints_to_the_jobs_output() {
    let node = gridengine::harness::cell();
    watch_and_report(&node, "");
    let task = gridengine::harness::task(&node, "1.1", gridengine::harness::asking("1", S));
    task.prolog().says_nothing();
    let printed = task.epilog().exits(0).stdout;
    assert!(printed.starts_with("\nGPU usage of job 1.1 on "), "{printed}");
}

#[test]
fn torques_epilogue_prints_to_the_jobs_output() {
    let (node, events) = (Node::new(), torque::harness::events("shared"));
    let config = watch_and_report(&node, "");
    torque::harness::replay(&node, &events[0], &config).exits(0);
    let printed = torque::harness::replay(&node, &events[1], &config).exits(0).stdout;
    assert!(printed.starts_with("\nGPU usage of job "), "{printed}");
}

#[test]
#[ignore = "needs Python"]
fn the_pbs_hook_appends_to_the_file_that_pbs_delivers() {
    use pbs::harness::*;
    for (attribute, value, expected) in [
        ("Join_Path", json!("n"), "1.OU"),
        ("Join_Path", json!("eo"), "1.ER"),
        ("interactive", json!(1), "neither"),
    ] {
        let (node, mut event) = (mom("node1"), captured("cgroups-two-gpus", "node1"));
        watch_and_report(&node, "");
        let files = ["1.OU", "1.ER"].map(|name| users_file(&node, name));
        (event["job"]["euser"], event["job"][attribute]) = (json!(own_name()), value);
        (event["stdout_file"], event["stderr_file"]) = (json!(files[0]), json!(files[1]));
        assert_accepted(&begin(&node, &event));
        assert_accepted(&end(&node, "execjob_epilogue", &event));
        assert_accepted(&end(&node, "execjob_end", &event));
        for file in files {
            match file.ends_with(expected) {
                true => assert_has_report(&file),
                false => assert_eq!(fs::read(file).unwrap(), b"result\n"),
            }
        }
        node.assert_pristine();
    }
}
