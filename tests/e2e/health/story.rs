//! What gpumode remembers of a card: within a boot, and from one boot to the next.

use std::fs;

use serde_json::{Value, json};

use super::cards::*;
use crate::node::*;

/// Empties the spool and the kernel's log, and brings GPU 0 back as a reboot would.
fn reboot(node: &Node) {
    let _ = fs::remove_dir_all(node.path("spool"));
    write(&node.path("kmsg"), "");
    node.edit(|state| {
        state["boot_id"] = json!(format!("after {}", state["boot_id"].as_str().unwrap_or("none")));
        let card = state["gpus"][0].as_object_mut().unwrap();
        card.retain(|field, _| !["state", "health"].contains(&field.as_str()));
    });
}

fn story(node: &Node) -> Value {
    serde_json::from_slice(&fs::read(node.path("state/story.json")).unwrap()).unwrap()
}

fn actions(node: &Node, filter: &str) -> Vec<String> {
    let printed = node.simulate(&format!("history --json {filter}")).exits(0).stdout;
    let action = |line: &str| {
        let entry: Value = serde_json::from_str(line).unwrap();
        format!("{} {}", entry["action"], entry["findings"][0]["signal"]).replace('"', "")
    };
    printed.lines().map(action).collect()
}

#[test]
fn whatever_command_sees_an_xid_stores_it() {
    for command in ["check", "status", "metrics", "doctor --scheduler manual", "features"] {
        let node = node_with("");
        log_xid(&node, 0, 79);
        node.run(command);
        write(&node.path("kmsg"), "6,5000,9,-;the log has wrapped\n");
        assert_eq!(checked(&node), "xid_79 fail", "{command}");
        node.prolog(1, "0", S).exits(1);
    }
}

#[test]
fn check_says_that_it_cannot_read_the_log_and_goes_by_what_is_stored() {
    let node = node_with("");
    node.run("check").exits(0).says("kmsg cannot be read");
    log_xid(&node, 0, 79);
    assert!(!node.run("check").exits(2).stdout.contains("cannot be read"));
    fs::remove_file(node.path("kmsg")).unwrap();
    node.run("check").exits(2).says("Xid 79").says("kmsg cannot be read");
}

#[test]
fn a_log_that_lost_records_during_a_job_makes_its_xids_unknown() {
    let node = node_with("");
    let xids_of = |job: u32, log_at_end: &str| {
        node.prolog(job, "0", S).exits(0);
        write(&node.path("kmsg"), log_at_end);
        node.epilog(job).exits(0);
        node.history().pop().unwrap()["usage"]["xids"].clone()
    };
    write(&node.path("kmsg"), "6,0,9,-;booted\n");
    assert_eq!(xids_of(1, "6,1,9,-;the next record\n"), json!([]));
    assert_eq!(xids_of(2, "6,900,9,-;much later\n"), Value::Null);
    assert_eq!(xids_of(3, "6,900,9,-;much later\n"), json!([]));
}

#[test]
fn the_third_fault_in_30_days_outlasts_every_reboot_until_it_is_forgotten() {
    let node = node_with("");
    let faults: [&dyn Fn(); 3] = [
        &|| log_xid(&node, 0, 48),
        &|| node.set(0, "state", "lost"),
        // One fault counts once, however many signs it has.
        &|| [79, 95, 140].into_iter().for_each(|number| log_xid(&node, 0, number)),
    ];
    for fault in faults {
        node.simulate("check").exits(0);
        fault();
        node.simulate("check").exits(2);
        node.simulate("check").exits(2);
        reboot(&node);
    }
    node.simulate("prolog --job 1 --gpus 0").exits(1).says("three times in 30 days");
    node.simulate("prolog --job 2 --gpus 1").exits(0);
    reboot(&node);
    node.simulate("check").exits(2).says("three times in 30 days");
    node.simulate("recover --forget 0").exits(0);
    node.simulate("check").exits(0);
    log_xid(&node, 0, 48);
    node.simulate("check").exits(2);
    reboot(&node);
    node.simulate("check").exits(0);
}

#[test]
fn faults_with_a_reset_between_them_count_as_those_with_a_reboot_do() {
    let node = node_with("");
    for left in ["", "", "repeats fail"] {
        log_xid(&node, 0, 48);
        node.set(0, "health", json!({"recovery_action": 1}));
        node.run("check").exits(2);
        node.set(0, "health", json!({"recovery_action": 0}));
        assert_eq!(checked(&node), left);
    }
}

#[test]
fn old_faults_and_those_that_a_user_can_cause_never_add_up() {
    let node = node_with("");
    for _ in 0..4 {
        [62, 119, 120, 74].into_iter().for_each(|number| log_xid(&node, 0, number));
        node.set(0, "health", json!({"recovery_action": 2, "fabric": [3, 999, 0]}));
        node.simulate("check").exits(2);
        reboot(&node);
        node.simulate("check").exits(0);
    }
    for _ in 0..4 {
        log_xid(&node, 0, 79);
        node.simulate("check").exits(2);
        reboot(&node);
        let mut story = story(&node);
        for time in story["cards"][uuid(0)]["faults"].as_array_mut().unwrap() {
            *time = json!(time.as_u64().unwrap() - 16 * 24 * 3600);
        }
        write(&node.path("state/story.json"), story.to_string());
        node.simulate("check").exits(0);
    }
}

#[test]
fn a_card_keeps_its_past_in_another_slot_and_a_new_card_in_its_slot_has_none() {
    let node = node_with("");
    for _ in 0..3 {
        log_xid(&node, 0, 79);
        node.simulate("check").exits(2);
        reboot(&node);
    }
    node.set(0, "uuid", uuid(7));
    node.simulate("check").exits(0);
    reboot(&node);
    node.set(2, "uuid", uuid(0));
    node.simulate("prolog --job 1 --gpus 2").exits(1).says("three times in 30 days");
}

#[test]
fn fewer_links_lanes_or_cards_than_before_warn_until_they_are_mended_or_forgotten() {
    for (loss, text) in [
        (json!({"nvlinks": [16, 18]}), "has 16 active NVLinks, and has had 18"),
        (json!({"pcie_width": 8}), "has 8 PCIe lanes, and has had 16"),
    ] {
        let node = node_with("");
        node.simulate("check").exits(0);
        reboot(&node);
        for (health, status) in [(&loss, 1), (&json!({}), 0), (&loss, 1)] {
            node.set(0, "health", health.clone());
            node.simulate("check").exits(status);
        }
        node.simulate("prolog --job 1 --gpus 0").exits(0).says(text);
        node.simulate("recover --forget 0").exits(0);
        node.simulate("check").exits(0);
    }
    let node = node_with("");
    node.simulate("check").exits(0);
    reboot(&node);
    node.edit(|state| drop(state["gpus"].as_array_mut().unwrap().remove(0)));
    node.simulate("check").exits(1).says(&format!("{CARD} has been in this node, and is missing"));
    node.simulate("recover --forget 0000:1a:00.0").exits(0);
    node.simulate("check").exits(0);
}

#[test]
fn a_link_that_sleeps_and_mig_mode_are_no_loss() {
    for card in [
        json!({"health": {"nvlinks": [0, 18], "nvlinks_sleep": true}}),
        json!({"health": {"pcie_width": 8, "pcie_generation": [1, 5]}}),
        json!({"health": {"nvlinks": [0, 18]}, "mig": ["3g.20gb"]}),
    ] {
        let node = node_with("");
        assert_eq!(checked(&node), "");
        set_card(&node, &card);
        assert_eq!(checked(&node), "", "{card}");
    }
}

#[test]
fn a_cards_history_has_each_finding_once_with_the_serial_that_was_read_once() {
    let node = node_with("");
    for job in 1..3 {
        node.simulate(&format!("prolog --job {job} --gpus 0")).exits(0);
        node.simulate(&format!("epilog --job {job}")).exits(0);
    }
    assert_eq!(node.calls("nvmlDeviceGetSerial"), 1);
    fs::remove_file(node.path("history.jsonl")).unwrap();

    log_xid(&node, 0, 79);
    node.set(0, "state", "lost");
    node.simulate("check").exits(2);
    node.simulate("check").exits(2);
    reboot(&node);
    node.simulate("check").exits(0);
    let expected = ["finding xid_79", "finding lost", "cleared xid_79", "cleared lost"];
    assert_eq!(actions(&node, &format!("--gpu {}", uuid(0))), expected);
    assert_eq!(actions(&node, &format!("--gpu {}", uuid(1))), [""; 0]);
    let serial = &story(&node)["cards"][uuid(0)]["serial"];
    assert!(serial.is_string() && node.history().iter().all(|entry| entry["serial"] == *serial));
}

#[test]
fn a_state_folder_that_is_unusable_or_damaged_fails_no_job() {
    type Spoil = fn(&Node);
    let spoilers: [(Spoil, i32); 3] = [
        (|node| write(&node.path("state"), "a file"), 1),
        (
            |node| {
                (make_folder(&node.path("state")), write(&node.path("state/story.json"), "{\"ver"))
                    .1
            },
            0,
        ),
        (
            |node| {
                (make_folder(&node.path("state")), make_folder(&node.path("state/story.json"))).1
            },
            0,
        ),
    ];
    for (spoil, status_of_check) in spoilers {
        let node = node_with("");
        spoil(&node);
        node.prolog(1, "0", S).says_nothing();
        node.epilog(1).says_nothing();
        node.run("check").exits(status_of_check);
        node.set(0, "health", json!({"nvlinks": [16, 18]}));
        node.run("check").exits(1).says("has had 18");
    }
}

#[test]
fn a_stored_story_of_format_1_opens_whole() {
    let node = node_with("");
    make_folder(&node.path("state"));
    let stored = fs::read(repository("tests/fixtures/story-v1.json")).unwrap();
    write(&node.path("state/story.json"), &stored);
    node.edit(|state| state["boot_id"] = json!("fixture"));
    node.simulate("check").exits(2).says("three times in 30 days");
    let mut stored: Value = serde_json::from_slice(&stored).unwrap();
    stored["edition"] = story(&node)["edition"].clone();
    assert_eq!(story(&node), stored);
}
