//! Processes that outlive their jobs.

mod proof;
pub mod stray;

use serde_json::json;

use crate::node::*;
use stray::*;

/// A hook prints a process's name only for a job of the process's user.
const LEFT_OVER: &str = "process is left over on";

fn node(config: &str) -> Node {
    let node = Node::new();
    node.configure(&format!("first_user_uid = {}\n{config}", user_id()));
    node
}

#[test]
fn by_default_it_is_named_in_the_log_and_to_the_job() {
    let node = node("");
    let mut stray = Stray::on(&node, &[1], "");
    node.slurm_job(1, "0").prolog().says_nothing();
    node.slurm_job(1, "0").epilog().says_nothing();
    let job = node.slurm_job(2, "1").of_real_user();
    job.prolog().exits(0);
    job.task_prolog().exits(0).says(&stray.name()).says(&format!("is left over on {}", uuid(1)));
    job.epilog().exits(0);
    let lines = node.syslog.lines();
    assert!(
        lines[2..].iter().all(|line| line.contains(&stray.name())) && lines.len() == 4,
        "{lines:?}"
    );
    assert_eq!(stray.ended_by(), None);
}

#[test]
fn under_observe_only_an_operator_ends_it() {
    for (action, words) in
        [("kill", "would end what is left over"), ("fail", "would have been a fault")]
    {
        let node = node(&format!("observe = true\nleftovers = '{action}'"));
        let mut stray = Stray::on(&node, &[0], "");
        node.prolog(1, "0", "").exits(0).says(words);
        assert_eq!(node.record(0)["holders"][0]["observes"], true);
        node.epilog(1).exits(0).says(words);
        assert_eq!(stray.ended_by(), None);
        node.run("recover --kill").exits(0).says("ended by gpumode");
    }
}

#[test]
fn ignore_does_not_even_look() {
    let node = node("leftovers = 'Ignore'\nhealth.levels.memory_held = 'ignore'");
    let _stray = Stray::on(&node, &[0], "");
    node.prolog(1, "0", S).says_nothing();
    assert_eq!(node.calls("nvmlDeviceGetComputeRunningProcesses"), 0);
}

#[test]
fn fail_makes_it_a_fault_but_the_gpu_is_still_put_back() {
    let node = node("leftovers = 'fail'");
    node.prolog(1, "0", S).says_nothing();
    let mut stray = Stray::on(&node, &[0], "");
    node.epilog(1).exits(1).says(LEFT_OVER);
    node.assert_pristine();
    node.prolog(2, "0,1", S).exits(1).says(LEFT_OVER);
    node.assert_pristine();
    assert_eq!(stray.ended_by(), None);
}

#[test]
fn check_and_the_hooks_agree_on_whether_it_fails_the_node() {
    for (config, check, hooks) in [
        ("health.gate = 'fail'", 1, 0),
        ("leftovers = 'fail'", 2, 1),
        ("health.gate = 'fail'\nhealth.levels.leftovers = 'fail'", 2, 1),
    ] {
        let node = node(config);
        node.prolog(1, "0", S).says_nothing();
        let _stray = Stray::on(&node, &[0], "");
        node.epilog(1).exits(hooks).says(LEFT_OVER);
        node.run("check").exits(check).says("has a process left over");
        node.prolog(2, "0", S).exits(hooks).says(LEFT_OVER);
    }
}

#[test]
fn kill_sends_term_and_only_then_kill() {
    for (first, signal) in [("", 15), ("trap '' TERM;", 9)] {
        let node = node("leftovers = 'kill'");
        let mut stray = Stray::on(&node, &[0, 1], first);
        node.run("prolog --job 1 --gpus 0,1 --dry-run").exits(0).says(&stray.name());
        assert_eq!(stray.ended_by(), None);
        node.prolog(1, "0,1", S).exits(0).says(LEFT_OVER).says("ended by gpumode");
        assert_eq!(stray.ended_by(), Some(signal));

        let mut stray = Stray::on(&node, &[0, 1], first);
        node.epilog(1).exits(0).says("ended by gpumode");
        assert_eq!(stray.ended_by(), Some(signal));
        node.assert_pristine();
    }
}

#[test]
fn a_process_of_a_job_that_holds_the_gpu_is_no_leftover() {
    let node = node("leftovers = 'kill'\nshared_gpus = true");
    let owner = node.slurm_job(1, "0").of_real_user();
    owner.prolog().says_nothing();
    let mut process = Stray::on(&node, &[0], "");
    owner.prolog().says_nothing();
    let other = node.slurm_job(2, "0").with("SLURM_JOB_UID", "70000");
    other.prolog().says_nothing();
    other.epilog().says_nothing();
    assert_eq!(process.ended_by(), None);
    owner.epilog().exits(0);
    assert_eq!(process.ended_by(), Some(15));
}

#[test]
fn one_that_may_be_a_running_jobs_is_only_named() {
    for neighbour in [format!("--user {}", user_id()), String::new()] {
        let node = node("leftovers = 'kill'");
        node.run(&format!("prolog --job 1 --gpus 1 {neighbour}")).says_nothing();
        let mut process = Stray::on(&node, &[0], "");
        node.prolog(2, "0", S).exits(0).says("may belong to a job that is running");
        node.epilog(2).exits(0);
        assert_eq!(process.ended_by(), None);
    }
}

#[test]
fn an_operator_who_releases_a_running_job_does_not_kill_it() {
    let node = node("leftovers = 'kill'");
    node.prolog(1, "0", S).says_nothing();
    let mut process = Stray::on(&node, &[0], "");
    node.run("recover --all").exits(0).says(&process.name());
    assert_eq!(process.ended_by(), None);
}

#[test]
fn system_accounts_and_exempt_ones_are_never_signalled() {
    let node = Node::new();
    let mut process = Stray::on(&node, &[0], "");
    let (uid, shell) = (user_id(), std::fs::canonicalize("/bin/sh").unwrap());
    for action in ["kill", "fail"] {
        node.configure(&format!("leftovers = '{action}'\nfirst_user_uid = {}", uid + 1));
        node.prolog(1, "0", S).exits(0).says("it is a system account's");
        node.epilog(1).exits(0);
        for exemption in [
            format!("exempt_users = ['{uid}']"),
            "exempt_commands = ['sh']".into(),
            format!("exempt_commands = [{shell:?}]"),
        ] {
            node.configure(&format!("leftovers = '{action}'\nfirst_user_uid = {uid}\n{exemption}"));
            node.prolog(1, "0", S).says_nothing();
            node.epilog(1).says_nothing();
        }
    }
    assert_eq!(process.ended_by(), None);
}

#[test]
fn an_id_that_the_driver_stops_listing_is_not_signalled() {
    const LIST: &str = "nvmlDeviceGetComputeRunningProcesses_v3";
    let node = node("leftovers = 'kill'");
    let mut innocent = Stray::on(&node, &[0], "");
    // The first listing is of a process whose id then passes to the innocent one.
    node.quirk(LIST, None, json!({"delay_ms": 2000}));
    let prolog = node.start("prolog --job 1 --gpus 0");
    wait_until("the processes are being listed", || node.calls(LIST) == 2);
    node.set(0, "processes", json!([]));
    finish(prolog).says_nothing();
    assert_eq!(innocent.ended_by(), None);
}

#[test]
fn an_older_driver_or_a_failing_list_is_no_fault() {
    let node = node("leftovers = 'fail'");
    let _stray = Stray::on(&node, &[0], "");
    node.quirk("nvmlDeviceGetComputeRunningProcesses_v3", None, json!({"fail": "unknown"}));
    node.prolog(1, "0", S).exits(0).says("cannot read the processes");
    node.mend();
    node.remove_function("nvmlDeviceGetComputeRunningProcesses_v3");
    node.epilog(1).exits(1).says(LEFT_OVER);
    node.remove_function("nvmlDeviceGetComputeRunningProcesses_v2");
    node.prolog(2, "0", S).says_nothing();
}

#[test]
fn on_a_shared_gpu_a_job_that_is_not_on_record_keeps_its_processes() {
    let node = node("leftovers = 'kill'\nshared_gpus = true");
    let mut process = Stray::on(&node, &[0], "");
    let other = node.slurm_job(2, "0").with("SLURM_JOB_UID", "70000");
    other.prolog().exits(0).says("the GPU is shared");
    other.epilog().exits(0);
    assert_eq!(process.ended_by(), None);
}

#[test]
fn a_takeover_ends_what_the_old_job_left_though_it_still_holds_another_gpu() {
    let node = node("leftovers = 'kill'");
    node.slurm_job(1, "0,1")
        .of_real_user()
        .with("SLURM_JOB_START_TIME", "1")
        .prolog()
        .says_nothing();
    let mut stray = Stray::on(&node, &[0], "");
    let newer = node.slurm_job(2, "0").with("SLURM_JOB_UID", "62000");
    newer.with("SLURM_JOB_START_TIME", "2").prolog().exits(0).says("ended by gpumode");
    assert_eq!(stray.ended_by(), Some(15));
}

#[test]
fn a_takeover_alone_never_justifies_a_signal() {
    let node = node("leftovers = 'kill'");
    node.slurm_job(2, "0").of_real_user().prolog().says_nothing();
    let mut process = Stray::on(&node, &[0], "");
    let late = node.slurm_job(1, "0").with("SLURM_JOB_UID", "62000");
    for ran in [late.prolog(), late.prolog(), late.epilog()] {
        ran.exits(0).says("nothing shows that its job is over");
    }
    assert_eq!(process.ended_by(), None);
}

#[test]
fn nothing_is_signalled_while_the_configuration_has_a_mistake() {
    let exemptions =
        format!("leftovers = 'kill'\nexempt_users = [\n  'monitor',\n  '{}',\n]", user_id());
    for good in [&*exemptions, "leftovers = 'kill'"] {
        let node = node(good);
        node.prolog(1, "0", S).says_nothing();
        let mut process = Stray::on(&node, &[0], "");
        node.configure(&format!("first_user_uid = {}\n{exemptions}\ntypo = 1", user_id()));
        node.epilog(1).exits(0);
        node.prolog(2, "0", S).exits(0);
        assert_eq!(process.ended_by(), None);
    }
}

#[test]
fn graphics_processes_and_mps_clients_count_but_a_display_server_is_not_named() {
    for list in ["graphics_processes", "mps_processes"] {
        let node = node("leftovers = 'kill'");
        let mut stray = Stray::on(&node, &[0], "");
        node.set(0, "processes", json!([]));
        node.set(0, list, json!([stray.pid]));
        node.prolog(1, "0", S).exits(0).says("ended by gpumode");
        assert_eq!(stray.ended_by(), Some(15));
    }
    let node = Node::new();
    node.configure(&format!("first_user_uid = {}", user_id() + 1));
    let server = Stray::on(&node, &[0], "");
    node.set(0, "graphics_processes", json!([server.pid]));
    node.prolog(1, "0", S).says_nothing();
}

#[test]
fn a_users_last_epilog_ends_what_an_earlier_job_left_on_another_gpu() {
    let node = node("leftovers = 'kill'");
    let jobs =
        [(1, "0"), (2, "1"), (3, "2")].map(|(id, gpu)| node.slurm_job(id, gpu).of_real_user());
    jobs.iter().for_each(|job| job.prolog().says_nothing());
    let mut stray = Stray::on(&node, &[0], "");
    jobs[0].epilog().exits(0).says("may belong to a job that is running");
    node.slurm_job(4, "0").with("SLURM_JOB_UID", "62000").prolog().exits(0);
    jobs[1].epilog().says_nothing();
    assert_eq!(stray.ended_by(), None);
    node.quirk("nvmlDeviceGetComputeRunningProcesses_v3", Some(0), json!({"fail": "unknown"}));
    jobs[2].epilog().exits(0).says(&stray.name()).says("ended by gpumode");
    assert_eq!(stray.ended_by(), Some(15));
    jobs[2].epilog().says_nothing();
    assert!(node.files_in("spool/leftovers").is_empty());
}

#[test]
fn every_command_shows_a_leftover_until_recover_kills_it() {
    let node = node("");
    let mut stray = Stray::on(&node, &[1], "");
    node.run("check").exits(1).says("has a process left over").says("recover --kill");
    let finding = &node.run("check --json").json()["findings"][0];
    assert!(finding["names"].as_str().unwrap().starts_with(&stray.name()), "{finding}");
    node.run("status").says(&stray.name());
    node.run("metrics").says("signal=\"leftovers\"");
    node.run("recover").exits(0);
    node.run("recover --kill --dry-run").exits(0).says("would end");
    assert_eq!(stray.ended_by(), None);
    node.run("recover --kill").exits(0).says("ended by gpumode");
    assert_eq!(stray.ended_by(), Some(15));
    node.run("check").exits(0);
}

#[test]
fn recover_kill_spares_a_gpu_that_a_job_holds_and_all_while_the_file_has_a_mistake() {
    let node = node("");
    let job = node.slurm_job(1, "1").with("SLURM_JOB_UID", "62000");
    job.prolog().exits(0);
    let mut stray = Stray::on(&node, &[1], "");
    node.run("recover --kill").exits(0).says("since job 1 holds the GPU");
    job.epilog().exits(0);
    node.reconfigure("first_user_uid", "typo = 1\nfirst_user_uid");
    node.run("recover --kill").exits(1).says("while the configuration has a mistake");
    assert_eq!(stray.ended_by(), None);
}

#[test]
fn a_process_on_a_mig_card_is_spared_until_its_users_last_job_there_ends() {
    let node = node("leftovers = 'kill'");
    node.set(0, "mig", ["3g.20gb"; 2].as_slice());
    let jobs = [1, 2].map(|id| node.slurm_job(id, "0").of_real_user());
    jobs.iter().for_each(|job| drop(job.prolog().exits(0)));
    let mut stray = Stray::on(&node, &[0], "");
    node.run("check").exits(0);
    jobs[0].epilog().says_nothing();
    assert_eq!(stray.ended_by(), None);
    jobs[1].epilog().exits(0).says("ended by gpumode");
    assert_eq!(stray.ended_by(), Some(15));

    let mut stray = Stray::on(&node, &[0], "");
    node.run("check").exits(1).says("has a process left over");
    node.run("recover --kill").exits(0);
    assert_eq!(stray.ended_by(), Some(15));
}

#[test]
#[ignore = "needs root, and cgroup v1 and v2"]
fn a_cgroup_tells_apart_two_jobs_of_one_user() {
    tells_apart(V1, ["slurm/uid_1/job_1", "slurm/uid_1/job_2"]);
    tells_apart(V2, ["slurmstepd.scope/s37NMARY4XJ100", "slurmstepd.scope/s37NMARY4XJ200"]);
}

fn tells_apart(hierarchy: &str, cgroups: [&str; 2]) {
    let node = node("leftovers = 'warn'\nshared_gpus = true");
    let job = |id| node.slurm_job(id, "0").with("SLURM_JOB_SLUID", format!("s37NMARY4XJ{id}00"));
    let jobs = [1, 2].map(|id| job(id).of_real_user());
    jobs.iter().for_each(|job| job.prolog().says_nothing());
    let [mut first, mut second] = [(); 2].map(|()| Stray::on(&node, &[0], ""));
    node.set(0, "processes", json!([first.pid, second.pid]));
    let _slice = Slice::with(&node, hierarchy, &[(cgroups[0], &first), (cgroups[1], &second)]);
    jobs[0].epilog().exits(0).says(&first.name());

    // The spool still knows that job 1 is over.
    node.reconfigure("'warn'", "'kill'");
    node.slurm_job(3, "0").of_real_user().prolog().exits(0).says("ended by gpumode");
    assert_eq!((first.ended_by(), second.ended_by()), (Some(15), None));
    jobs[1].epilog().exits(0).says("ended by gpumode");
    assert_eq!(second.ended_by(), Some(15));
}
