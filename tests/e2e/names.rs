//! No text for a job's owner or for the public names another user's job or process. The log does.

use std::fs;
use std::os::unix::process::CommandExt;

use serde_json::json;

use crate::leftovers::stray::Stray;
use crate::node::*;

/// An id that no UUID, pid or path has in it.
const OTHER: u32 = 98765432;

#[track_caller]
fn hides(ran: Ran, secret: &str) -> Ran {
    assert!(!ran.stdout.contains(secret) && !ran.stderr.contains(secret), "{secret} in {ran:#?}");
    ran
}

#[track_caller]
fn assert_logged(node: &Node, name: &str) {
    let lines = node.syslog.lines();
    assert!(lines.iter().any(|line| line.contains(name)), "{lines:#?}");
    assert_logged_in_history(node, name);
}

#[track_caller]
fn assert_logged_in_history(node: &Node, name: &str) {
    let has_name = |message: Option<&str>| message.is_some_and(|text| text.contains(name));
    assert!(node.history().iter().any(|entry| has_name(entry["message"].as_str())));
}

fn node(config: &str) -> Node {
    let node = Node::new();
    node.configure(&format!("first_user_uid = {}\n{config}", user_id()));
    node
}

#[test]
fn a_job_hears_of_another_users_process_but_not_which_it_is() {
    for config in ["", "leftovers = 'kill'", "leftovers = 'fail'\non_fault = 'continue'"] {
        let node = node(config);
        let stray = Stray::on(&node, &[0], "");
        let job = node.slurm_job(1, "0").with("SLURM_JOB_UID", "62000");
        for ran in [job.prolog(), job.task_prolog()] {
            let ran = hides(ran.exits(0).says("process is left over"), &format!(" {} ", stray.pid));
            hides(hides(ran, "\"sh\""), "of user");
        }
        assert_logged(&node, &stray.name());
    }
}

#[test]
fn a_job_does_not_learn_which_job_shares_its_gpu_or_has_taken_it() {
    let secret = &OTHER.to_string();
    for (config, words) in
        [("shared_gpus = true", "another job shares it"), ("", "given to another job")]
    {
        let node = node(config);
        let other = node.slurm_job(OTHER, "0").with("SLURM_JOB_START_TIME", "200");
        other.asking(S).prolog().says_nothing();
        let job = node.slurm_job(1, "0").with("SLURM_JOB_START_TIME", "100").asking(P);
        hides(job.prolog().says(words), secret);
        hides(job.task_prolog().says(words), secret);
        assert_logged(&node, secret);
    }
    let node = node("");
    node.prolog(OTHER, "0", S).says_nothing();
    hides(node.prolog(1, "0", S).says("an earlier job still held"), secret);
    assert_logged(&node, secret);
}

#[test]
fn a_nodes_reason_and_its_story_name_no_job_and_no_process() {
    let story = |node: &Node| fs::read_to_string(node.path("state/story.json")).unwrap();
    let node = node("leftovers = 'fail'");
    let stray = Stray::on(&node, &[0], "");
    // NHC makes this line the node's reason.
    hides(node.run("check").exits(2), "of user");
    node.run("check --apply --scheduler pbs").exits(2);
    assert!(story(&node).contains("has a process left over") && !story(&node).contains("of user"));
    assert_logged(&node, &stray.name());

    let node = Node::new();
    node.simulate(&format!("prolog --job {OTHER} --gpus 0 --request gpu_mode=shared")).exits(0);
    node.quirk(SET, None, json!({"fail": "unknown"}));
    node.simulate(&format!("epilog --job {OTHER}")).exits(1);
    node.set(1, "stale_processes", json!([4_000_000]));
    node.simulate("check --apply --scheduler pbs").exits(2);
    assert_logged_in_history(&node, "(process 4000000)");
    let story = story(&node);
    assert!(story.contains("not put back after a job") && story.contains("process that is gone"));
    assert!(!story.contains(&OTHER.to_string()) && !story.contains("process 4"), "{story}");
}

#[test]
fn a_doubt_that_every_user_can_read_does_not_name_its_job() {
    let node = node("");
    let id = format!("{OTHER}.head");
    let mut prolog = node.command(&format!("prolog --scheduler torque -- {id} alice users"));
    prolog.env("PBS_RESOURCE_NODES", "1:gpus=1");
    make_folder(&node.path(&format!("{id}gpu")));
    run(prolog.env("PBS_NODEFILE", node.path(&id))).exits(0);
    hides(node.run("check").exits(1).says("/JOBgpu"), &id);
    assert!(node.syslog.lines()[0].contains(&format!("/{id}gpu")));
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_user_sees_a_finding_but_not_whose_it_is() {
    let node = node("");
    let stray = Stray::on(&node, &[0], "");
    node.prolog(1, "0", "").exits(0);
    node.epilog(1).exits(0);
    node.prolog(OTHER, "1", S).says_nothing();
    node.quirk(SET, None, json!({"fail": "unknown"}));
    node.epilog(OTHER).exits(1);
    // Without the locks, a user takes a young record for that of a hook at work.
    let record = fs::File::open(node.record_path(1)).unwrap();
    record.set_modified(std::time::UNIX_EPOCH).unwrap();
    chmod(&node.path("calls.log"), 0o666);
    chmod(&node.path("node.lock"), 0o666);

    let as_third_user = |words| run(node.command_as_user(words).uid(62000).gid(62000));
    as_third_user("check").exits(2);
    for words in ["check --json", "status"] {
        let ran = as_third_user(words).says("a process left over").says("after a job");
        hides(hides(ran, "of user"), &format!("job {OTHER}"));
    }
    run(&mut node.command_as_user("status")).says(&stray.name());
    node.run("status").says(&stray.name()).says(&format!("(job {OTHER})"));
    assert!(run(as_user("ls").gid(62000).arg(node.path("spool/leftovers"))).status != Some(0));
}
