//! `fleet`, and one card's life.

use std::fs;

use serde_json::{Value, json};

use super::harness::*;
use crate::health::cards::log_xid;
use crate::node::*;

/// Empties the spool and the kernel's log.
fn reboot(node: &Node) {
    fs::remove_dir_all(node.path("spool")).unwrap();
    write(&node.path("kmsg"), "");
    node.edit(|state| state["boot_id"] = json!(format!("after {}", state["boot_id"])));
}

fn edit_verdict(site: &Site, node: &str, change: impl FnOnce(&mut Value)) {
    let mut file = site.node_file(node);
    change(&mut file["verdict"]);
    fs::write(site.folder.join(format!("v1/nodes/{node}.json")), file.to_string()).unwrap();
}

fn age_verdict(site: &Site, node: &str, seconds: u64) {
    edit_verdict(site, node, |it| it["time"] = json!(it["time"].as_u64().unwrap() - seconds));
}

fn serial(site: &Site, node: &str, index: usize) -> String {
    site.node_file(node)["verdict"]["cards"][index]["serial"].as_str().unwrap().to_owned()
}

#[test]
fn a_well_site_gets_one_line_and_an_empty_one_is_unknown() {
    let (site, line) = (Site::new(), "GPUMODE OK: 2 nodes, 8 GPUs: nothing needs attention\n");
    let login = site.login_node();
    login.run("fleet").exits(3).says("GPUMODE UNKNOWN: 0 nodes, 0 GPUs: no node has reported yet");
    [1, 2].map(|number| site.node(number)).iter().for_each(Member::health_check);
    assert_eq!(login.run("fleet").exits(0).stdout, line);

    write(&site.folder.join("v1/nodes/n3.json"), "{\"node\":");
    login.run("fleet").exits(3).says("2 nodes, 8 GPUs: 1 unreadable file").says("n3.json");
    login.run("fleet --no-such-option").exits(3);
    Node::new().run("fleet").exits(3).says("GPUMODE UNKNOWN: site_dir is not set");
}

#[test]
fn only_what_needs_attention_is_listed_with_what_to_do() {
    let site = Site::new();
    let nodes = [1, 2, 3, 9, 10, 11].map(|number| site.node(number));
    log_xid(&nodes[1], 0, 48);
    nodes[2].slurm_files("NodeName=n3 Gres=gpu:4", "Name=gpu File=/dev/nvidia[0-3");
    nodes[2].slurm_job(1, "0").with("SLURMD_NODENAME", "n3").prolog().exits(0);
    nodes.iter().for_each(Member::health_check);
    ["n9", "n10", "n11"].into_iter().for_each(|node| age_verdict(&site, node, 3 * 3600));

    let login = site.login_node();
    let printed = login.run("fleet").exits(2).stdout;
    let lines = Vec::from_iter(printed.lines());
    assert_eq!(
        lines[0],
        "GPUMODE CRITICAL: 6 nodes, 24 GPUs: 1 sick card, 1 node in doubt, 3 nodes not reporting"
    );
    assert_eq!(lines[2], "Sick cards:");
    assert!(lines[3].starts_with("  n2: GPU-a0000002 (0000:1a:00.0) has had Xid 48"), "{printed}");
    assert_eq!(lines[4], format!("    Serial number: {}", serial(&site, "n2", 0)));
    assert!(lines[5].starts_with("    To do: reboot"), "{printed}");
    assert!(printed.contains("Nodes in doubt:\n  n3: "), "{printed}");
    assert!(printed.contains("  n[9,10-11]: has not reported for 3 h\n"), "{printed}");
    assert!(!printed.contains("n1:"), "{printed}");

    let json = login.run("fleet --json").exits(2).json();
    let of_each = |list: &str, field: &str| {
        Value::from_iter(json[list].as_array().unwrap().iter().map(|it| it[field].clone()))
    };
    assert_eq!(of_each("attention", "kind"), json!(["sick_card", "doubt", "silent"]));
    assert_eq!(of_each("nodes", "node"), json!(["n1", "n2", "n3", "n9", "n10", "n11"]));
    assert!(json["nodes"][3]["age_seconds"].as_u64() >= Some(3 * 3600));
    assert_eq!(json["nodes"][1]["cards"][0]["state"], "sick");
}

#[test]
fn a_node_is_silent_after_three_of_its_own_intervals_and_stays_sick_meanwhile() {
    let site = Site::new();
    let (node, login) = (site.node(1), site.login_node());
    node.run_job(&node.job(1, "0"));
    login.run("fleet").exits(1).says("n1: has sent its jobs, but never a verdict");
    for (interval, age, status) in
        [(300, 1700, 0), (300, 1900, 1), (3600, 10_000, 0), (3600, 11_000, 1), (900_000, 99_000, 1)]
    {
        node.health_check();
        edit_verdict(&site, "n1", |verdict| verdict["interval_seconds"] = json!(interval));
        age_verdict(&site, "n1", age);
        login.run("fleet").exits(status);
    }
    log_xid(&node, 0, 48);
    node.health_check();
    age_verdict(&site, "n1", 99_000);
    login.run("fleet").exits(2).says("1 sick card, 1 node not reporting");
}

#[test]
fn a_card_that_a_hook_finds_sick_is_listed_before_the_next_health_check() {
    let site = Site::new();
    let node = site.node(1);
    node.health_check();
    log_xid(&node, 0, 79);
    node.job(1, "0").prolog().exits(1);
    node.settle();
    site.login_node().run("fleet").exits(2).says("1 sick card").says("Xid 79");
}

#[test]
fn the_file_that_a_renamed_node_leaves_behind_is_no_silent_node() {
    let site = Site::new();
    let (old, mut new) = (site.node(1), site.node(1));
    old.health_check();
    age_verdict(&site, "n1", 99_000);
    new.name = "renamed".to_owned();
    new.health_check();
    site.login_node().run("fleet").exits(0).says("1 node, 4 GPUs");
}

#[test]
fn a_cards_life_goes_across_boots_slots_and_nodes_and_names_nobody() {
    let site = Site::new();
    let (first, second, login) = (site.node(1), site.node(2), site.login_node());
    let card = uuid(0).replace("b2c3d4", "000001");
    for (job, fleet_says) in [(7001, "1 sick card"), (7002, "2 faults"), (7003, "three times")] {
        let job = first.job(job, "0");
        job.prolog().exits(0);
        log_xid(&first, 0, 48);
        job.epilog();
        first.health_check();
        login.run("fleet").exits(2).says(fleet_says);
        reboot(&first);
    }
    let serial = serial(&site, "n1", 0);
    login.run("fleet").says("Repeat offenders:").says(&format!("Serial number: {serial}"));

    first.set(0, "uuid", uuid(9));
    first.health_check();
    login.run("fleet").exits(0);
    login
        .run(&format!("fleet --gpu {serial}"))
        .says("Model:         NVIDIA")
        .says("no node reports it");
    second.set(3, "uuid", card.clone());
    second.set(3, "stale_processes", json!([4_000_000]));
    second.pass_time(3600);
    second.run_job(&second.job(7004, "3"));
    second.health_check();

    // The hooks have read this host's own boot id, so each job is moved into a boot of its own.
    for file in glob::glob(&format!("{}/v1/entries/*/n1.jsonl", site.folder.display())).unwrap() {
        let in_own_boot = |line: &str| {
            let mut entry: Value = serde_json::from_str(line).unwrap();
            if let (Some(job), Some(hold)) = (entry["job"].as_str(), entry["hold"].as_str()) {
                entry["hold"] = json!(format!("{job}{}", &hold[4..]));
            }
            format!("{entry}\n")
        };
        let (path, text) = file.map(|it| (it.clone(), fs::read_to_string(it).unwrap())).unwrap();
        fs::write(path, String::from_iter(text.lines().map(in_own_boot))).unwrap();
    }

    let life = login.run(&format!("fleet --gpu {serial}")).exits(0).stdout;
    assert_eq!(life, login.run(&format!("fleet --gpu {}", &card[..12])).exits(0).stdout);
    assert!(
        life.starts_with(&format!("UUID:          {card}\nSerial number: {serial}\n")),
        "{life}"
    );
    assert!(life.contains("in n2 at 0000:1d:00.0") && life.contains("3 x xid_48"), "{life}");
    assert_eq!(life.matches("n1  finding: GPU-a0000001 (0000:1a:00.0) has had Xid 48").count(), 3);
    for private in ["alice", "700", "4000000"] {
        assert!(!life.replace(&serial, "").contains(private), "{life}");
    }
    let json = login.run(&format!("fleet --json --gpu {card}")).json();
    let stays = json["stays"].as_array().unwrap().iter();
    assert_eq!(
        Value::from_iter(stays.map(|it| json!([it["node"], it["pci"], it["boots"], it["jobs"]]))),
        json!([["n1", "00000000:1A:00.0", 3, 3], ["n2", "00000000:1D:00.0", 1, 1]])
    );
    login.run("fleet --gpu 12345").exits(1).says("no node has had a card");
    login.run("fleet --gpu GPU-a").exits(1).says("give more of the UUID");
}

#[test]
fn a_folder_that_never_answers_ends_each_question_by_the_deadline() {
    let node = Node::new();
    node.configure(&format!("site_dir = {:?}\ntimeout_seconds = 1", node.path("stalled")));
    let library = node.stalling_library();
    for (words, status) in [("fleet", 3), ("history --site", 1), ("usage --job 1", 1)] {
        let ran = run(node.command(words).env("LD_PRELOAD", &library));
        ran.exits(status).says("no answer from site_dir");
    }
}
