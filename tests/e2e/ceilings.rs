//! Power ceilings: the policy's, an operator's, and a limit that someone else has lowered.

use serde_json::json;

use crate::node::*;

const SET_POWER: &str = "nvmlDeviceSetPowerManagementLimit";
const LOWERED: &str = "someone else has lowered the power limit of";

fn node(more: &str) -> Node {
    let node = Node::new();
    node.configure(&format!(
        "{more}\n[policy]\npower_watts = [200, 700]\n\
         [policy.partition.green]\nmax_power = '70%'\n\
         [policy.partition.tiny]\nmax_power = 100\n\
         [policy.user.alice]\nmax_power = 600\ndefault_power = 650\n"
    ));
    node
}

/// Runs the prolog of a job on the first GPU.
fn start(node: &Node, job: u32, words: &str) -> Ran {
    node.run(&format!("prolog --job {job} --gpus 0 {words}"))
}

fn set_limit(node: &Node, watts: u32) {
    node.set(0, "power", json!({"limit": watts}));
}

#[test]
fn the_lowest_ceiling_holds_whichever_rule_is_stronger_and_whatever_the_card() {
    let node = node("");
    node.set(1, "power", json!({"default": 400}));
    for (words, watts) in [
        ("--queue green", [490, 280]),
        ("--user alice", [600, 600]),
        ("--user alice --queue green", [490, 280]),
        ("--queue green --request gpu_power=280", [280, 280]),
        ("--queue green --request gpu_power=70%", [490, 280]),
    ] {
        node.run(&format!("prolog --job 1 --gpus 0,1 {words}")).says_nothing();
        assert_eq!(node.watts(), [watts[0], watts[1], 700, 700], "{words}");
        assert_eq!(node.record(0)["version"], 4);
        node.run("check").exits(0);
        node.epilog(1).says_nothing();
        node.assert_pristine();
    }
    start(&node, 1, "--queue tiny")
        .exits(0)
        .says("no less than 200 W, so it is above the max_power");
    assert_eq!(node.watts()[0], 200);
}

#[test]
fn a_request_above_a_ceiling_is_refused_with_the_rule() {
    let node = node("");
    let green = "a max_power of 70% under [policy.partition.green]";
    start(&node, 1, "--queue green --request gpu_power=700")
        .exits(3)
        .says(green)
        .says("gpu_power may be 200 to 490 W");
    start(&node, 1, "--user alice --request gpu_power=90%").exits(3).says("[policy.user.alice]");
    node.run("validate --user bob --partition green gpu_power=71%").exits(3).says(green);
    node.run("validate --user alice --partition green gpu_power=601")
        .exits(3)
        .says("a max_power of 600 W under [policy.user.alice]");
    assert_eq!(node.calls("nvmlDeviceSet"), 0);
    node.assert_pristine();
}

#[test]
fn a_refused_slurm_job_keeps_its_gpus_and_so_stays_under_its_ceiling() {
    let node = node("mps.program = '/nowhere'");
    let asking = |request| {
        let job = node.slurm_job(1, "0,1").with("SLURM_JOB_PARTITION", "green");
        job.with("SLURM_JOB_COMMENT", request)
    };
    // The request's text, the policy, the card and MPS each refuse one of these.
    for request in
        ["gpu_mode=sharde", "gpu_power=80%", "gpu_mode=shared gpu_power=500", "gpu_mps=yes"]
    {
        let job = asking(request);
        job.prolog().exits(0).says("request refused");
        assert_eq!(node.watts(), [490, 490, 700, 700], "{request}");
        assert_eq!(node.modes(), [E; 4]);
        let entry = node.history().pop().unwrap();
        assert_eq!(
            json!([entry["outcome"], entry["after"]["power_watts"]]),
            json!(["refused", 490])
        );
        job.task_prolog().exits(1).says("request refused");
        job.epilog().exits(0);
        node.assert_pristine();
    }

    let job = asking("gpu_power=80%");
    node.quirk(SET_POWER, Some(1), json!({"fail": "unknown"}));
    job.prolog().exits(0).says("the refused job may be above its max_power");
    job.task_prolog().exits(1).says("request refused");
    job.epilog().exits(0);
    node.assert_pristine();
}

#[test]
fn a_card_in_mig_mode_does_not_keep_a_pinned_ceiling_off_the_others() {
    let node = Node::new();
    node.set(1, "mig", json!(["7g.40gb"]));
    node.run("set --gpus all --power 250 --mode shared").exits(1).says("MIG mode");
    node.assert_pristine();
    node.run("set --gpus all --power 250 --now").exits(0);
    assert_eq!(node.watts(), [250; 4]);
    node.run("check").exits(0);
    node.run("set --gpus all --clear").exits(0);
    node.quirk(SET_POWER, Some(1), json!({"fail": "not_supported"}));
    node.run("set --gpus all --power 250 --now").exits(1).says(&uuid(1));
    assert_eq!(node.watts(), [250, 700, 250, 250]);
    node.run("set --gpus all --clear").exits(0);
    node.assert_pristine();
}

#[test]
fn a_range_in_percent_fits_each_card() {
    let node = Node::new();
    node.set(1, "power", json!({"default": 400, "least": 100}));
    node.configure("policy.power_watts = ['50%', '90%']");
    start(&node, 1, "--request gpu_power=300").exits(3).says("gpu_power may be 350 to 630 W");
    node.run("validate gpu_power=95%").exits(3).says("gpu_power may be 50% to 90%");
    node.run("prolog --job 1 --gpus 1 --request gpu_power=300").says_nothing();
    assert_eq!(node.watts()[1], 300);
    for (range, cap, status) in
        [("[0, 700]", "1", 0), ("[700, 200]", "300", 0), ("[250, '80%']", "240", 3)]
    {
        node.configure(&format!("policy.power_watts = {range}"));
        node.run(&format!("validate gpu_power={cap}")).exits(status);
    }
    node.configure("policy.power_watts = [200, 'most']");
    node.run("validate gpu_power=300").exits(1).says("\"most\" is not a power cap");
}

#[test]
fn on_a_shared_gpu_no_job_lifts_anothers_ceiling() {
    let node = node("shared_gpus = true");
    start(&node, 1, "--queue green").says_nothing();
    start(&node, 2, "--request gpu_power=650").exits(0).says(
        "capped at 490 W, not 650 W: another job shares it, and the site sets that job this ceiling",
    );
    start(&node, 3, "").says_nothing();
    for (leaver, watts) in [(3, 490), (1, 650), (2, 700)] {
        node.epilog(leaver).says_nothing();
        assert_eq!(node.watts()[0], watts);
    }
    node.assert_pristine();
}

#[test]
fn neither_a_default_nor_a_ceiling_raises_a_standing_limit() {
    let node = node("");
    set_limit(&node, 400);
    for words in ["--queue green", "--user alice"] {
        start(&node, 1, words).says_nothing();
        node.epilog(1).says_nothing();
    }
    node.run("set --gpus 0 --power 500").exits(0);
    node.run("set --gpus 0 --clear").exits(0);
    assert_eq!((node.watts()[0], node.calls(SET_POWER)), (400, 0));
}

#[test]
fn a_pinned_ceiling_holds_for_jobs_and_epilogs_until_it_is_cleared() {
    let node = node("");
    node.run("set --gpus 0 --mode shared").exits(0);
    node.run("set --gpus 0 --power 50%").exits(0).says("shared+350W");
    let row = &node.run("status --json").json()["gpus"][0];
    assert_eq!((&row["state"], &row["pinned_power_watts"]), (&json!("pinned"), &json!(350)));
    assert_eq!(node.history()[1]["message"], "power=50%");
    start(&node, 1, "--request gpu_power=600").exits(0).says("an operator has set that ceiling");
    assert_eq!(node.watts()[0], 350);
    start(&node, 2, "--request gpu_power=300").exits(0);
    assert_eq!(node.watts()[0], 300);
    node.epilog(2).says_nothing();
    assert_eq!((node.modes()[0].as_str(), node.watts()[0]), (S, 350));

    set_limit(&node, 700);
    node.run("check").exits(1).says("700W instead of 350W");
    node.run("recover").exits(0);
    assert_eq!(node.watts()[0], 350);
    node.run("set --gpus 0 --clear").exits(0);
    node.assert_pristine();
}

#[test]
fn a_pin_waits_for_the_running_job_unless_it_is_for_now() {
    let node = node("");
    start(&node, 1, "--request gpu_power=600").says_nothing();
    for (words, watts) in [
        ("--power 400", 600),
        ("--power 300 --now", 300),
        ("--clear", 300),
        ("--clear --now", 600),
        ("--power 250", 600),
    ] {
        node.run(&format!("set --gpus 0 {words}")).exits(0);
        assert_eq!(node.watts()[0], watts, "{words}");
        node.run("check").exits(0);
    }
    node.epilog(1).exits(0).says("an operator capped");
    assert_eq!(node.watts()[0], 250);
}

#[test]
fn a_pinned_ceiling_leaves_the_mode_to_the_administrator_and_ends_with_a_reboot() {
    let node = node("");
    node.run("set --gpus 0 --power 300").exits(0);
    node.set(0, "mode", S);
    start(&node, 1, "").says_nothing();
    node.epilog(1).says_nothing();
    assert_eq!(node.calls(SET), 0);

    node.edit(|state| state["boot_id"] = json!("another"));
    set_limit(&node, 700);
    node.simulate("prolog --job 2 --gpus 0").says_nothing();
    assert_eq!(node.watts()[0], 700);
}

#[test]
fn a_ceiling_that_cannot_hold_on_one_card_leaves_that_card_as_it_was() {
    let node = node("");
    node.set(2, "power", json!({"least": 300}));
    node.run("set --gpus all --power 250").exits(1).says("takes no less than 300 W");
    assert_eq!(node.watts(), [250, 250, 700, 250]);
    node.run("set --gpus all --clear").exits(0);
    node.run("set --gpus all --power lots").exits(2).says("is not a power cap");
    node.run("set --gpus all --power 300 --clear").exits(2);
    node.run("set --gpus all --power 300 --dry-run").exits(0).says("300W");
    node.quirk(SET_POWER, Some(3), json!({"fail": "unknown"}));
    node.run("set --gpus all --power 300").exits(1).says(&uuid(3));
    assert_eq!(node.watts(), [300, 300, 300, 700]);
    node.run("set --gpus all --clear").exits(0);
    node.assert_pristine();
}

#[test]
fn a_limit_that_was_lowered_under_a_job_stays_until_someone_raises_it() {
    let node = node("");
    start(&node, 1, "--request gpu_power=400").says_nothing();
    set_limit(&node, 250);
    node.epilog(1).exits(0);
    assert!(node.syslog.lines()[1].contains(LOWERED));
    assert!(node.history()[1]["message"].as_str().unwrap().contains(LOWERED));
    node.run("check").exits(0);

    start(&node, 2, "--request gpu_power=600").exits(0).says("at 250 W, not 600 W: someone has");
    node.epilog(2).says_nothing();
    node.run("recover --all").exits(0);
    assert_eq!((node.watts()[0], node.calls(SET_POWER)), (250, 1));

    set_limit(&node, 700);
    node.run("check").exits(0);
    start(&node, 3, "--request gpu_power=600").says_nothing();
    assert_eq!(node.watts()[0], 600);
    node.epilog(3).says_nothing();
    node.assert_pristine();
}

#[test]
fn every_run_leaves_a_lowered_limit_and_clear_makes_it_the_cards_own() {
    for (config, words) in [
        ("", "step start --job 1 --step 0 --gpus 0 --mode shared"),
        ("", "prolog --job 2 --gpus 0 --request gpu_power=500"),
        ("shared_gpus = true", "prolog --job 2 --gpus 0"),
        ("", "set --gpus 0 --power 300 --now"),
        ("", "recover --job 1"),
    ] {
        let node = node(config);
        node.slurm_job(1, "0").with("SLURM_JOB_PARTITION", "green").prolog().says_nothing();
        set_limit(&node, 250);
        node.run(words).exits(0).says(LOWERED);
        node.run("recover --all").exits(0);
        node.run("set --gpus 0 --clear").exits(0);
        assert_eq!((node.watts()[0], node.calls(SET_POWER)), (250, 1), "{words}");
        assert!(!node.record_path(0).exists());
    }
}

#[test]
fn a_limit_above_the_jobs_or_above_the_baseline_is_put_back() {
    for (baseline, cap, changed) in [(700, 300, 500), (450, 600, 500)] {
        let node = node("");
        set_limit(&node, baseline);
        start(&node, 1, &format!("--request gpu_power={cap}")).says_nothing();
        set_limit(&node, changed);
        node.epilog(1).says_nothing();
        assert_eq!(node.watts()[0], u64::from(baseline));
    }
}
