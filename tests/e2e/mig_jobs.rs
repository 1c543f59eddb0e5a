//! Jobs on MIG instances, on the spool and in the history.

use serde_json::{Value, json};

use crate::node::*;

/// GPUs 1 and 2 have two instances each.
pub fn split(config: &str) -> Node {
    let node = Node::new();
    [1, 2].into_iter().for_each(|index| node.set(index, "mig", ["3g.20gb"; 2].as_slice()));
    node.configure(config);
    node
}

pub fn instance(minor: u32, place: u32) -> String {
    uuid(minor).replace("GPU-a", &format!("MIG-{place}"))
}

fn on_spool(node: &Node) -> Vec<String> {
    let name = |path: &std::path::PathBuf| path.file_stem().unwrap().to_str().unwrap().to_owned();
    let mut names = Vec::from_iter(node.files_in("spool/mig").iter().map(name));
    names.sort();
    names
}

/// The action, job, minor number and reason of each entry that has a usage.
fn departures(node: &Node) -> Value {
    let entries = node.history().into_iter().filter(|entry| !entry["usage"].is_null());
    entries
        .map(|it| {
            json!([it["action"], it["job"], it["minor"], it["usage"]["unknown"]["energy_joules"]])
        })
        .collect()
}

#[test]
fn a_job_gets_one_row_for_each_card_with_its_time_whatever_the_gate() {
    for gate in ["off", "warn"] {
        let node = split(&format!("health.gate = '{gate}'"));
        let gpus = [instance(1, 0), instance(1, 1), instance(2, 0)].join(",");
        node.prolog(1, &gpus, "").exits(0);
        node.pass_time(10);
        // Repeated hooks neither start the count again nor add rows.
        node.prolog(1, &gpus, "").exits(0);
        node.pass_time(3590);
        node.set_clock_by(-7200);
        node.epilog(1).says_nothing();
        node.epilog(1).says_nothing();
        assert_eq!(
            departures(&node),
            json!([["epilog", "1", 1, "mig"], ["epilog", "1", 2, "mig"]])
        );
        let entry = node.history().pop().unwrap();
        assert_eq!((&entry["user"], &entry["gpu"]), (&json!("alice"), &json!(uuid(2))));
        assert!((3600.0..4000.0).contains(&entry["usage"]["seconds"].as_f64().unwrap()), "{entry}");
        assert_eq!(entry["usage"]["energy_joules"], Value::Null);
        assert!(on_spool(&node).is_empty());
    }
}

#[test]
fn the_next_job_on_the_instance_or_on_the_whole_card_clears_a_missed_epilog() {
    let node = split("");
    node.prolog(1, &instance(1, 0), "").exits(0);
    node.prolog(2, &instance(1, 1), "").exits(0);
    node.prolog(3, &instance(1, 0), "").exits(0).says("another job still held a MIG instance");
    assert_eq!(on_spool(&node), ["manual.2", "manual.3"]);
    node.epilog(1).says_nothing();
    node.epilog(2).exits(0);
    node.set(1, "mig", json!([]));
    node.prolog(4, "1", "").exits(0);
    assert!(on_spool(&node).is_empty());
    assert_eq!(
        departures(&node),
        json!([
            ["takeover", "1", 1, "late"],
            ["epilog", "2", 1, "mig"],
            ["takeover", "3", 1, "late"]
        ])
    );
}

#[test]
fn jobs_that_share_an_instance_both_stay() {
    let node = split("shared_gpus = true");
    node.prolog(1, &instance(1, 0), "").exits(0);
    node.prolog(2, &instance(1, 0), "").exits(0);
    assert_eq!(on_spool(&node), ["manual.1", "manual.2"]);
}

#[test]
fn late_hooks_leave_a_newer_job_and_a_newer_run_alone() {
    let node = split("slurm.spare_controller = true");
    let job = |id, started| {
        let job = node.slurm_job(id, "0").with("CUDA_VISIBLE_DEVICES", instance(1, 0));
        job.with("SLURM_JOB_START_TIME", started)
    };
    job(2, "2000").prolog().exits(0);
    job(1, "1000").prolog().exits(0);
    job(2, "3000").prolog().exits(0);
    job(2, "2000").epilog().exits(0);
    assert_eq!(on_spool(&node), ["slurm.2"]);
    // The spool knows the job's instances, even if Slurm no longer names them.
    job(2, "3000").with("SLURM_JOB_GPUS", "").with("CUDA_VISIBLE_DEVICES", "").epilog().exits(0);
    assert_eq!(departures(&node), json!([["takeover", "2", 1, "late"], ["epilog", "2", 1, "mig"]]));
}

#[test]
fn recover_and_sweep_clear_only_the_jobs_that_are_over() {
    let node = split("");
    for job in 1..=4 {
        node.prolog(job, &instance(1 + job / 3, job % 2), "").exits(0);
    }
    node.run("recover").exits(0).says("Nothing to do");
    node.run("recover --all --dry-run").exits(0).says("job 4 still held a MIG instance");
    node.run("sweep --scheduler manual").exits(0);
    assert_eq!(on_spool(&node).len(), 4);
    node.run("recover --job 1").exits(0);
    node.run("sweep --scheduler manual --grace 0 3 4").exits(0);
    assert_eq!(on_spool(&node), ["manual.3", "manual.4"]);
    node.run("recover --all").exits(0);
    assert!(on_spool(&node).is_empty());
    assert_eq!(departures(&node).as_array().unwrap().len(), 4);
}

#[test]
fn a_reboot_voids_a_job() {
    for (command, left) in [("recover", 0), ("epilog --job 1", 0), ("prolog --job 1 --gpus 2", 1)] {
        let node = split("");
        node.simulate(&format!("prolog --job 1 --gpus {}", instance(1, 0))).exits(0);
        node.edit(|state| state["boot_id"] = "second".into());
        node.simulate(command).exits(0).says("on a MIG instance is from an earlier boot");
        assert_eq!((on_spool(&node).len(), departures(&node)), (left, json!([])));
    }
}

#[test]
fn a_job_that_does_not_run_leaves_no_file() {
    let node = split("");
    node.run(&format!("prolog --dry-run --job 1 --gpus {}", instance(1, 0))).exits(0);
    node.quirk(SET, None, json!({"fail": "unknown"}));
    node.prolog(2, &format!("0,{}", instance(1, 0)), S).exits(1);
    assert!(on_spool(&node).is_empty());
}

#[test]
fn a_user_sees_a_running_jobs_time_and_why_the_rest_is_unknown() {
    let node = split("");
    node.prolog(1, &format!("0,{}", instance(2, 1)), "").exits(0);
    let usage = |words| run(&mut node.command_as_user(words));
    let report = usage("usage --job 1 --json").exits(0).json();
    let (whole, split) = (&report["gpus"][0], &report["gpus"][1]);
    assert_eq!([&whole["gpu"], &split["gpu"]], [&json!(uuid(0)), &json!(uuid(2))]);
    assert!(report["running"] == true && split["seconds"].is_number(), "{report}");
    assert!(split["busy_percent"].is_null() && split["unknown"]["busy_percent"] == "mig");
    usage("usage --job 1").says("so far: 2 GPUs for").says("since the card is in MIG mode");
    assert_eq!((on_spool(&node).len(), departures(&node)), (1, json!([])));

    node.simulate(&format!("prolog --job 2 --gpus {}", instance(1, 0))).exits(0);
    node.simulate("usage --job 2").exits(0).says("so far: 1 GPU for");
    node.edit(|state| state["boot_id"] = "second".into());
    node.simulate("usage --job 2").exits(0).says("the job's epilog did not run");
}

#[test]
fn recover_removes_old_damaged_files_and_drafts_but_no_draft_in_progress() {
    let node = split("");
    node.prolog(1, &instance(1, 0), "").exits(0);
    for name in ["manual.2.json", "manual.3.draft"] {
        write(&node.path(&format!("spool/mig/{name}")), "{");
    }
    for path in node.files_in("spool/mig") {
        std::fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    write(&node.path("spool/mig/manual.4.draft"), "{");
    node.run("recover").exits(0);
    assert_eq!(on_spool(&node), ["manual.1", "manual.4"]);
}
