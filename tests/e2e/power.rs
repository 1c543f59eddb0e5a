//! Power caps.

use serde_json::json;

use crate::node::*;

const SET_POWER: &str = "nvmlDeviceSetPowerManagementLimit";

fn node() -> Node {
    let node = Node::new();
    node.configure("policy.power_watts = [150, 600]");
    node
}

fn ask(node: &Node, job: u32, gpus: &str, request: &str) -> Ran {
    node.run(&format!("prolog --job {job} --user alice --gpus {gpus} --request {request}"))
}

#[test]
fn a_cap_is_watts_or_a_share_of_the_cards_default() {
    let node = node();
    node.set(1, "power", json!({"default": 405}));
    for (request, watts) in [("300", [300, 300]), ("300W", [300, 300]), ("80%", [560, 324])] {
        ask(&node, 1, "0,1", &format!("gpu_power={request}")).says_nothing();
        assert_eq!(node.watts(), [watts[0], watts[1], 700, 700]);
        node.epilog(1).says_nothing();
        node.assert_pristine();
    }
}

#[test]
fn the_limit_that_was_set_comes_back_not_the_factorys() {
    let node = node();
    node.set(0, "power", json!({"limit": 450}));
    ask(&node, 1, "0", "gpu_power=600,gpu_mode=shared").says_nothing();
    node.run("status").says("shared+600W");
    assert!(node.syslog.lines()[0].ends_with(":exclusive+450W->shared+600W"));
    node.epilog(1).says_nothing();
    assert_eq!(node.watts()[0], 450);
}

#[test]
fn a_job_without_a_cap_leaves_the_limit_to_the_administrator() {
    let node = node();
    node.prolog(1, "0", S).says_nothing();
    node.set(0, "power", json!({"limit": 450}));
    node.epilog(1).exits(0);
    assert_eq!((node.watts()[0], node.calls(SET_POWER)), (450, 0));
}

#[test]
fn a_refusal_names_the_range_and_changes_nothing() {
    let node = node();
    node.set(1, "power", json!({"most": 400}));
    for (request, range) in [
        ("gpu_power=601", "gpu_power may be 150 to 600 W"),
        ("gpu_power=lots", "gpu_power may be 150 to 600 W"),
        ("gpu_power=160", "takes 200 to 700 W; gpu_power may be 200 to 600 W"),
        ("gpu_power=90%", "a power cap of 630 W is out of range"),
        ("gpu_power=500", "gpu_power may be 200 to 400 W"),
    ] {
        ask(&node, 1, "0,1", &format!("gpu_mode=shared,{request}")).exits(3).says(range);
    }
    assert_eq!(node.calls("nvmlDeviceSet"), 0);
    node.assert_pristine();
}

#[test]
fn a_partition_has_its_own_range_and_a_default_that_fits_any_card() {
    let node = Node::new();
    node.configure("[policy.partition.green]\ndefault_power = '50%'\npower_watts = [200, 400]\n[policy.queue.tiny]\ndefault_power = 100");
    for (words, watts) in [
        ("--queue green", 350),
        ("--queue green --request gpu_power=400", 400),
        ("--queue tiny", 200),
        ("", 700),
    ] {
        node.run(&format!("prolog --job 1 --gpus 0 {words}")).says_nothing();
        assert_eq!(node.watts()[0], watts, "{words}");
        node.epilog(1).says_nothing();
    }
    ask(&node, 1, "0", "gpu_power=400").exits(3).says("may not ask for any power cap");
    node.assert_pristine();
}

#[test]
fn on_a_shared_gpu_no_job_lowers_anothers_cap() {
    let node = Node::new();
    node.configure("shared_gpus = true\npolicy.power_watts = [200, 700]");
    ask(&node, 1, "0", "gpu_power=400").says_nothing();
    ask(&node, 2, "0", "gpu_power=300")
        .exits(0)
        .says("is capped at 400 W, not 300 W: another job shares it");
    node.prolog(3, "0", "").says_nothing();
    assert_eq!(node.watts()[0], 700);
    for (leaver, watts) in [(3, 400), (1, 300), (2, 700)] {
        node.epilog(leaver).says_nothing();
        assert_eq!(node.watts()[0], watts);
    }
    node.assert_pristine();
}

#[test]
fn after_a_missed_epilog_the_cap_does_not_become_the_baseline() {
    let node = node();
    ask(&node, 1, "0,1", "gpu_power=300").exits(0);
    ask(&node, 2, "0", "gpu_power=400").exits(0);
    node.prolog(3, "1", "").exits(0);
    assert_eq!(node.watts(), [400, 700, 700, 700]);
    [2, 3].into_iter().for_each(|job| node.epilog(job).says_nothing());
    node.assert_pristine();
}

#[test]
fn if_the_cap_fails_on_one_gpu_every_setting_is_rolled_back() {
    // A number that the driver merely dislikes is no fault of the node's.
    for (effect, status, cause) in [
        (json!({"fail": "unknown"}), 1, "to 300 W: NVML"),
        (json!({"fail": "invalid_argument"}), 3, "does not accept that value"),
        (json!({"fail": "no_permission"}), 3, "no permission"),
        (json!("ignore"), 3, "reads back as 700 W"),
    ] {
        let node = node();
        node.quirk(SET_POWER, Some(2), effect);
        ask(&node, 1, "all", "gpu_mode=shared,gpu_power=300").exits(status).says(cause);
        assert_eq!(node.calls(SET), 8);
        node.assert_pristine();
    }
}

#[test]
fn a_cap_that_will_not_go_back_does_not_keep_the_mode_from_it() {
    let node = node();
    ask(&node, 1, "0", "gpu_mode=shared,gpu_power=300").exits(0);
    node.quirk(SET_POWER, None, json!({"fail": "unknown"}));
    node.epilog(1).exits(1);
    assert_eq!((node.modes()[0].as_str(), node.watts()[0]), (E, 300));
    node.mend();
    node.run("recover").exits(0);
    node.assert_pristine();
}

#[test]
fn a_card_without_power_limits_gives_a_notice() {
    for function in [
        SET_POWER,
        "nvmlDeviceGetPowerManagementLimit",
        "nvmlDeviceGetPowerManagementLimitConstraints",
    ] {
        let node = node();
        node.remove_function(function);
        ask(&node, 1, "0", "gpu_mode=shared,gpu_power=300")
            .exits(0)
            .says("cannot take a power cap");
        assert_eq!(node.modes()[0], S);
        node.run("check").exits(0);
        node.epilog(1).says_nothing();
        node.assert_pristine();
    }
}

#[test]
fn without_persistence_mode_the_job_is_told_that_its_cap_may_not_last() {
    let node = node();
    node.set(0, "persistence", false);
    ask(&node, 1, "0", "gpu_power=300").exits(0).says("may not last");
    assert_eq!(node.watts()[0], 300);
}
