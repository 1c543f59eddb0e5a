//! The default, which ends only what a finished job has provably left.

use std::fs;

use serde_json::{Value, json};

use super::node;
use super::stray::*;
use crate::late_hooks::node_with_controller;
use crate::node::*;

const UNPROVEN: &str = "nothing proves that a finished job left it";
const ENDED: &str = "ended by gpumode";

/// No process of a login session is ended for its start time, and the tests' processes are in the
/// session of whoever runs them.
macro_rules! skip_in_user_slice {
    () => {
        if fs::read_to_string("/proc/self/cgroup").unwrap().contains("/user.slice") {
            return eprintln!("SKIPPED inside a systemd user slice");
        }
    };
}

fn own_job<'n>(node: &'n Node, id: u32, gpus: &str) -> SlurmJob<'n> {
    node.slurm_job(id, gpus).of_real_user()
}

fn others_job<'n>(node: &'n Node, id: u32, gpus: &str) -> SlurmJob<'n> {
    node.slurm_job(id, gpus).with("SLURM_JOB_UID", "62000").with("SLURM_JOB_USER", "bob")
}

fn last_usage(node: &Node) -> Value {
    node.history().pop().unwrap()["usage"].take()
}

#[test]
fn the_epilog_ends_what_the_owner_began_during_the_job() {
    skip_in_user_slice!();
    let node = node("");
    let job = own_job(&node, 1, "0,1");
    job.prolog().says_nothing();
    let mut stray = Stray::on(&node, &[0, 1], "");
    job.hook("epilog_slurmd", "epilog --dry-run").exits(0).says("would end");
    assert_eq!(stray.ended_by(), None);
    job.epilog().exits(0).says(&stray.name()).says(ENDED);
    assert_eq!(stray.ended_by(), Some(15));
    node.assert_pristine();
}

#[test]
fn a_process_from_before_or_after_the_job_or_of_another_user_is_only_named() {
    let node = node("");
    let mut earlier = Stray::on(&node, &[0], "");
    own_job(&node, 1, "0").prolog().exits(0).says(UNPROVEN);
    own_job(&node, 1, "0").epilog().exits(0).says(UNPROVEN);

    let mut later = Stray::on(&node, &[0], "");
    own_job(&node, 1, "0").epilog().says_nothing();
    others_job(&node, 2, "0").prolog().exits(0).says(UNPROVEN);

    let mut foreign = Stray::on(&node, &[0], "");
    others_job(&node, 2, "0").epilog().exits(0).says(UNPROVEN);
    assert_eq!([&mut earlier, &mut later, &mut foreign].map(Stray::ended_by), [None; 3]);
}

#[test]
fn a_process_without_the_jobs_card_open_is_only_named() {
    let node = node("");
    own_job(&node, 1, "0").prolog().says_nothing();
    let mut stray = Stray::on(&node, &[1], "");
    node.set(0, "processes", json!([stray.pid]));
    own_job(&node, 1, "0").epilog().exits(0).says("does not have the GPU open");
    others_job(&node, 2, "1").prolog().exits(0).says(UNPROVEN);
    assert_eq!(stray.ended_by(), None);
}

#[test]
fn it_waits_for_the_owners_last_job_of_any_kind() {
    skip_in_user_slice!();
    // The other job has another card, the same card, a MIG instance, or only the note of a doubt.
    for (config, gpus) in [("", "1"), ("shared_gpus = true", "0"), ("", "2"), ("", "9")] {
        let node = node(config);
        node.set(2, "mig", ["3g.20gb"; 2].as_slice());
        own_job(&node, 1, "0").prolog().says_nothing();
        let mut stray = Stray::on(&node, &[0], "");
        own_job(&node, 2, gpus).prolog().exits(0);
        own_job(&node, 1, "0").epilog().exits(0);
        others_job(&node, 3, "0").prolog().exits(0);
        others_job(&node, 3, "0").epilog().exits(0);
        assert_eq!(stray.ended_by(), None, "{gpus}");
        own_job(&node, 2, gpus).epilog().exits(0).says(ENDED);
        assert_eq!(stray.ended_by(), Some(15));
    }
}

#[test]
fn on_a_mig_card_it_ends_only_what_began_during_the_job() {
    skip_in_user_slice!();
    let node = node("");
    node.set(0, "mig", ["3g.20gb"; 2].as_slice());
    let mut earlier = Stray::on(&node, &[0], "");
    node.run(&format!("prolog --job 1 --gpus 0 --user {}", user_id())).exits(0);
    let mut left = Stray::on(&node, &[0], "");
    node.set(0, "processes", json!([earlier.pid, left.pid]));
    node.run(&format!("epilog --job 1 --user {}", user_id())).exits(0).says(ENDED).says(UNPROVEN);
    assert_eq!((earlier.ended_by(), left.ended_by()), (None, Some(15)));
}

#[test]
fn without_its_own_timely_epilog_a_jobs_end_is_unknown() {
    let run = |node, id, started| own_job(node, id, "0").with("SLURM_JOB_START_TIME", started);
    let nodes = [(); 5].map(|()| node(""));
    let mut strays = nodes.each_ref().map(|node| {
        run(node, 1, "100").prolog().says_nothing();
        Stray::on(node, &[0], "")
    });
    // Another job takes over, and the epilog comes after that.
    run(&nodes[0], 2, "200").prolog().exits(0).says(UNPROVEN);
    run(&nodes[0], 1, "100").epilog().says_nothing();
    run(&nodes[0], 2, "200").epilog().exits(0).says(UNPROVEN);
    // The job is requeued, and its second run has no prolog.
    run(&nodes[1], 1, "200").epilog().exits(0).says(UNPROVEN);
    // The id is used again, by a scheduler that does not tell the two jobs apart.
    run(&nodes[2], 1, "").prolog().exits(0);
    run(&nodes[2], 1, "").epilog().exits(0).says(UNPROVEN);
    // An operator releases the job.
    nodes[3].run("recover --job 1").exits(0);
    run(&nodes[3], 2, "200").prolog().exits(0).says(UNPROVEN);
    // An earlier run's epilog comes while this run goes on.
    run(&nodes[4], 1, "50").epilog().says_nothing();
    assert_eq!(strays.each_mut().map(Stray::ended_by), [None; 5]);
}

#[test]
fn a_late_prolog_and_its_epilog_end_nothing_of_the_job_that_they_displace() {
    let node = node("");
    own_job(&node, 2, "0").prolog().says_nothing();
    own_job(&node, 1, "0").prolog().exits(0);
    let mut process = Stray::on(&node, &[0], "");
    own_job(&node, 1, "0").epilog().exits(0).says("nothing shows that its job is over");
    others_job(&node, 3, "0").prolog().exits(0).says(UNPROVEN);
    assert_eq!(process.ended_by(), None);
}

#[test]
fn a_repeated_prolog_of_a_known_run_keeps_the_jobs_start() {
    skip_in_user_slice!();
    let node = node("");
    let job = own_job(&node, 1, "0").with("SLURM_JOB_START_TIME", "100");
    job.prolog().says_nothing();
    let mut stray = Stray::on(&node, &[0], "");
    job.prolog().says_nothing();
    job.epilog().exits(0).says(ENDED);
    assert_eq!(stray.ended_by(), Some(15));
}

#[test]
fn a_task_that_a_scheduler_is_still_running_is_never_ended() {
    for starter in ["slurmstepd", "sge_shepherd", "pbs_mom"] {
        let node = node("");
        own_job(&node, 1, "0").prolog().says_nothing();
        let task = "sh -c 'exec OPEN; echo $$; read never'";
        let script = format!("printf {starter} >/proc/$$/comm; {task}; :");
        let stray = Stray::running(&node, &[0], &script);
        own_job(&node, 1, "0").epilog().exits(0).says(UNPROVEN);
        assert!(is_running(&stray.pid.to_string()));
    }
}

#[test]
fn observe_and_a_mistake_end_nothing_until_they_are_over() {
    skip_in_user_slice!();
    for (line, words) in [("observe = true", "would end"), ("typo = 1", "is left over")] {
        let node = node("");
        own_job(&node, 1, "0").prolog().says_nothing();
        let mut stray = Stray::on(&node, &[0], "");
        node.reconfigure("first_user_uid", &format!("{line}\nfirst_user_uid"));
        own_job(&node, 1, "0").epilog().exits(0).says(words);
        assert_eq!(stray.ended_by(), None);

        // The next job then has the GPU to itself, and is charged only its own energy.
        node.reconfigure(line, "");
        others_job(&node, 2, "0").prolog().exits(0).says(ENDED);
        assert_eq!(stray.ended_by(), Some(15));
        node.set(0, "energy_millijoules", 7000);
        others_job(&node, 2, "0").epilog().says_nothing();
        assert_eq!(last_usage(&node)["energy_joules"], 7.0);
    }
}

#[test]
fn proof_outweighs_no_exemption_and_no_other_setting() {
    let uid = user_id();
    for config in [
        format!("first_user_uid = {}", uid + 1),
        format!("first_user_uid = {uid}\nexempt_users = ['{uid}']"),
        format!("first_user_uid = {uid}\nexempt_commands = ['sh']"),
        format!("first_user_uid = {uid}\nleftovers = 'warn'"),
    ] {
        let node = Node::new();
        node.configure(&config);
        own_job(&node, 1, "0").prolog().says_nothing();
        let mut stray = Stray::on(&node, &[0], "");
        own_job(&node, 1, "0").epilog().exits(0);
        others_job(&node, 2, "0").prolog().exits(0);
        assert_eq!(stray.ended_by(), None, "{config}");
    }
}

#[test]
fn a_proof_does_not_pass_to_another_process_with_the_same_id() {
    skip_in_user_slice!();
    for (field, other) in [("start_time", json!(1)), ("boot_id", json!("earlier"))] {
        let node = node("leftovers = 'warn'");
        own_job(&node, 1, "0").prolog().says_nothing();
        let mut stray = Stray::on(&node, &[0], "");
        own_job(&node, 1, "0").epilog().exits(0);
        let file = node.files_in("spool/leftovers").remove(0);
        let mut sighting: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        assert_eq!(sighting["is_proven"], true);
        sighting[field] = other;
        write(&file, sighting.to_string());
        node.reconfigure("'warn'", "'auto'");
        others_job(&node, 2, "0").prolog().exits(0).says(UNPROVEN);
        assert_eq!(stray.ended_by(), None);
    }
}

#[test]
fn a_site_that_fails_on_the_signal_fails_only_on_what_stays() {
    skip_in_user_slice!();
    let node = node("health.levels.leftovers = 'fail'");
    own_job(&node, 1, "0").prolog().says_nothing();
    let _stray = Stray::on(&node, &[0], "");
    own_job(&node, 1, "0").epilog().exits(0).says(ENDED);
    node.run("check").exits(0);
}

#[test]
fn a_process_that_stays_makes_the_next_jobs_energy_unknown() {
    for (config, status) in
        [("", 0), ("observe = true", 0), ("leftovers = 'fail'\non_fault = 'continue'", 0)]
    {
        let node = node(&format!("usage.summary = true\n{config}"));
        let stray = Stray::on(&node, &[0], "");
        node.prolog(1, "0,1", "").exits(status);
        drop(stray);
        node.epilog(1).exits(0).says("a process from before the job was still on the GPU");
        let history = node.history();
        let [first, second] = [2, 1].map(|back| &history[history.len() - back]["usage"]);
        assert_eq!(first["unknown"]["energy_joules"], "leftover", "{config}");
        assert_eq!(
            [&first["energy_joules"], &second["energy_joules"]],
            [&Value::Null, &json!(0.0)]
        );
    }
}

#[test]
fn a_zombie_whose_other_threads_live_is_found_and_ended_unless_it_is_exempt() {
    skip_in_user_slice!();
    let node = node("");
    let exemption = format!("exempt_commands = [{:?}]\nfirst_user_uid", node.path("zombie"));
    own_job(&node, 1, "0").prolog().says_nothing();
    let mut zombie = Stray::zombie(&node);
    node.reconfigure("first_user_uid", &exemption);
    let dry_run = own_job(&node, 1, "0").hook("epilog_slurmd", "epilog --dry-run").exits(0);
    assert_eq!(dry_run.stderr, "");
    node.reconfigure(&exemption, "first_user_uid");
    own_job(&node, 1, "0").epilog().exits(0).says(ENDED);
    assert_eq!(zombie.ended_by(), Some(15));
}

#[test]
#[ignore = "needs root, and cgroup v1 and v2"]
fn only_the_finished_jobs_cgroup_is_proof_and_any_other_protects() {
    for hierarchy in [V1, V2] {
        let node = node("");
        // Neither the owner nor the start time matters in the job's cgroup.
        let mut older = Stray::on(&node, &[0], "");
        let job = own_job(&node, 1, "0").with("SLURM_JOB_SLUID", "s37NMARY4XJ100");
        job.prolog().exits(0);
        let places = [
            "slurmstepd.scope/s37NMARY4XJ100/step_0",
            "slurmstepd.scope/job_2/step_0",
            "slurmstepd.scope/s37NMARY4XJ200/step_0",
            "container.scope/slurmstepd.scope/job_1",
            "user.slice/user-1.slice/session-4.scope",
        ];
        let mut strays = places.map(|_| Stray::on(&node, &[0], ""));
        let mut zombie = Stray::zombie(&node);
        let mut all = Vec::from_iter(places.into_iter().zip(&strays));
        all.extend([("slurmstepd.scope/job_1/step_0", &older), (places[1], &zombie)]);
        node.set(0, "processes", Value::from_iter(all.iter().map(|(_, stray)| stray.pid)));
        let _slice = Slice::with(&node, hierarchy, &all);
        job.epilog().exits(0).says(ENDED).says(UNPROVEN);
        others_job(&node, 3, "0").prolog().exits(0).says(UNPROVEN);
        assert_eq!((older.ended_by(), zombie.ended_by()), (Some(15), None), "{hierarchy}");
        assert_eq!(strays.each_mut().map(Stray::ended_by), [Some(15), None, None, None, None]);
    }
}

#[test]
#[ignore = "needs root and cgroup v2"]
fn after_a_missed_epilog_the_cgroup_is_proof_only_if_the_controller_says_that_the_job_is_over() {
    for (listing, recovers, signal) in [
        ("1 NODE_FAIL n1", false, Some(15)),
        ("1 NODE_FAIL n1", true, Some(15)),
        ("1 SUSPENDED n1", false, None),
        ("no answer", false, None),
    ] {
        let node = node_with_controller("gpu:4", listing);
        own_job(&node, 1, "0").with("SLURM_JOB_START_TIME", "100").prolog().says_nothing();
        let mut stray = Stray::on(&node, &[0], "");
        let _slice = Slice::with(&node, V2, &[("slurmstepd.scope/job_1/step_0", &stray)]);
        if recovers {
            node.run("recover").exits(0);
            assert_eq!(stray.ended_by(), None);
        }
        let next = others_job(&node, 2, "0").with("SLURM_JOB_START_TIME", "200");
        next.prolog().exits(0);
        next.epilog().exits(0);
        assert_eq!(stray.ended_by(), signal, "{listing}");
    }
}

#[test]
#[ignore = "needs root and cgroup v2"]
fn the_cgroup_of_a_requeued_job_proves_nothing_while_its_next_run_goes_on() {
    let node = node("");
    let run = |gpus, started| own_job(&node, 1, gpus).with("SLURM_JOB_START_TIME", started);
    run("0", "100").prolog().says_nothing();
    run("1", "200").prolog().says_nothing();
    let mut process = Stray::on(&node, &[0, 1], "");
    let _slice = Slice::with(&node, V2, &[("slurmstepd.scope/job_1/step_0", &process)]);
    run("0", "100").epilog().exits(0).says("the cgroup of a job that is running");
    others_job(&node, 2, "0").prolog().exits(0);
    assert_eq!(process.ended_by(), None);
    run("1", "200").epilog().exits(0).says(ENDED);
}

/// A frozen process outlives SIGKILL, as one does that waits for a file server.
#[test]
#[ignore = "needs root and cgroup v1"]
fn a_survivor_is_a_warning_and_makes_the_next_jobs_energy_unknown() {
    let node = node("timeout_seconds = 8");
    own_job(&node, 1, "0").prolog().says_nothing();
    let stray = Stray::on(&node, &[0], "");
    let _slice = Slice::with(&node, FREEZER, &[("slurm/uid_1/job_1", &stray)]);
    own_job(&node, 1, "0").epilog().exits(0).says("outlived SIGKILL");
    node.run("check").exits(1);
    others_job(&node, 2, "0").prolog().exits(0).says("outlived SIGKILL");
    others_job(&node, 2, "0").epilog().exits(0);
    assert_eq!(last_usage(&node)["unknown"]["energy_joules"], "leftover");

    node.reconfigure("timeout_seconds", "leftovers = 'kill'\ntimeout_seconds");
    others_job(&node, 3, "0").prolog().exits(1).says("outlived SIGKILL, so reset the GPU");
}
