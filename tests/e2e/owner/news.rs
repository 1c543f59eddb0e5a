//! Health findings and Xids.

use super::*;

#[track_caller]
fn assert_appended(file: PathBuf, text: &str) {
    let content = fs::read_to_string(file).unwrap();
    assert!(content.starts_with("result\ngpumode: ") && content.contains(text), "{content}");
}

#[test]
fn the_controller_is_asked_only_when_there_is_news() {
    let node = Node::new();
    watch(&node);
    let file = users_file(&node, "7_12.out");
    write(&node.path("scontrol.answer"), ARRAY);
    started(&node, "%A_%a.out").epilog().says_nothing();
    assert!(!node.path("scontrol.asked").exists());

    let job = started(&node, "%A_%a.out");
    node.set(0, "state", "lost");
    job.epilog().exits(1);
    assert_appended(file, "during this job, GPU-a0b2c3d4 (0000:1a:00.0) was lost");
}

#[test]
fn an_amd_cards_events_are_appended_in_words() {
    for (line, status, words) in [
        (
            "[gfxhub0] retry page fault (src_id:0)",
            0,
            "had a page fault (a program used an address that it may not), so check",
        ),
        ("GPU reset(1) failed", 1, "and failed, so the job's results may be wrong"),
    ] {
        let node = Node::with_minors(&[]);
        instinct::Tree::create(&node.folder, instinct::Model::Mi300x, &instinct::IN_ORDER);
        node.slurm_files("", "Name=gpu File=/dev/dri/renderD[128,136,144,152]");
        watch(&node);
        let (file, job) = (users_file(&node, "out"), started(&node, "out"));
        write(&node.path("kmsg"), format!("3,0,1,-;amdgpu 0000:03:00.0: {line}\n"));
        job.epilog().exits(status);
        assert_appended(file, words);
    }
}

#[test]
fn a_finding_that_is_a_fault_is_appended_too() {
    let node = Node::new();
    node.configure(&(watch(&node) + "\nhealth.gate = 'fail'"));
    let (file, job) = (users_file(&node, "out"), started(&node, "out"));
    xid_on_every_card(&node, 48);
    job.epilog().exits(1);
    assert_appended(file, "Xid 48");
}

#[test]
fn a_card_that_hangs_costs_neither_the_report_nor_the_news_nor_its_time() {
    let node = Node::new();
    watch_and_report(&node, "timeout_seconds = 5");
    let (file, job) = (users_file(&node, "out"), started(&node, "out"));
    let job = job.with("SLURM_JOB_GPUS", "0,1").with("CUDA_VISIBLE_DEVICES", "0,1");
    job.prolog().exits(0);
    xid_on_every_card(&node, 31);
    node.quirk(SET, Some(1), "hang");
    job.epilog().exits(1).says("no answer");
    assert_has_report(&file);
    let content = fs::read_to_string(file).unwrap();
    for text in
        [": 2 GPUs for", "since the card did not answer", "did not answer at the end", EXPLAINED]
    {
        assert!(content.contains(text), "{text}: {content}");
    }

    node.mend();
    node.run("recover").exits(0);
    let total = node.run("history --totals --json --gpu /dev/nvidia1").json();
    assert_eq!(json!([total["jobs"], total["untimed"], total["unmeasured"]]), json!([1, 0, 1]));
    node.assert_pristine();
}

#[test]
fn grid_engines_epilog_prints_to_the_jobs_standard_error() {
    let node = gridengine::harness::cell();
    watch(&node);
    let task = gridengine::harness::task(&node, "1.1", gridengine::harness::asking("1", S));
    task.prolog().exits(0);
    xid_on_every_card(&node, 31);
    assert!(task.epilog().exits(0).stderr.contains(EXPLAINED));
}

#[test]
fn torques_epilogue_prints_to_the_jobs_standard_error() {
    let (node, events) = (Node::new(), torque::harness::events("shared"));
    let config = watch(&node);
    torque::harness::replay(&node, &events[0], &config).exits(0);
    xid_on_every_card(&node, 31);
    assert!(torque::harness::replay(&node, &events[1], &config).stderr.contains(EXPLAINED));
}

#[test]
#[ignore = "needs Python"]
fn the_pbs_hook_appends_at_the_epilogue_event() {
    use pbs::harness::*;
    let (node, mut event) = (mom("node1"), captured("cgroups-two-gpus", "node1"));
    watch(&node);
    let file = users_file(&node, "1.ER");
    event["job"]["euser"] = json!(own_name());
    (event["stdout_file"], event["stderr_file"]) = (json!(node.path("1.OU")), json!(file));
    assert_accepted(&begin(&node, &event));
    xid_on_every_card(&node, 31);
    assert_accepted(&end(&node, "execjob_epilogue", &event));
    assert_accepted(&end(&node, "execjob_end", &event));
    assert_appended(file, EXPLAINED);
    node.assert_pristine();
}
