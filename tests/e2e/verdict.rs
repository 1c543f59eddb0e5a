//! Every command shows the same findings, and an operator can clear those of a lost GPU.

use serde_json::{Value, json};

use crate::harness::submission::run_with_input;
use crate::node::*;

fn findings(node: &Node) -> Vec<Value> {
    node.simulate("check --json").json()["findings"].as_array().unwrap().clone()
}

fn pci_of(node: &Node, gpu: usize) -> String {
    let status = node.simulate("status --json").json();
    status["gpus"][gpu]["pci"].as_str().unwrap()[4..].to_lowercase()
}

fn simulated_prolog(node: &Node, gpus: &str) -> Ran {
    node.simulate(&format!("prolog --job 1 --gpus {gpus} --request gpu_mode=shared"))
}

#[test]
fn every_command_shows_a_sick_card() {
    let node = Node::new();
    let pci = pci_of(&node, 1);
    node.set(1, "health", json!({"remap_failure": true}));

    let [finding] = &findings(&node)[..] else { panic!("{:?}", findings(&node)) };
    let (text, remedy) = (finding["text"].as_str().unwrap(), finding["remedy"].as_str().unwrap());
    assert_eq!(
        [&finding["gpu"], &finding["signal"], &finding["level"]],
        [&json!(uuid(1)), &json!("remap_failure"), &json!("fail")]
    );
    assert!(text.contains(&pci) && !remedy.is_empty(), "{finding}");

    node.simulate("check").exits(2).says(text).says(remedy);
    node.simulate("status").exits(0).says("sick").says(text);
    assert_eq!(node.simulate("status --json").json()["findings"], json!([finding]));
    let series = format!(
        r#"gpumode_finding{{uuid="{}",pci="{pci}",signal="remap_failure",level="fail"}} 1"#,
        uuid(1)
    );
    node.simulate("metrics").says(&series).says("gpumode_check_level 2\n").says("gpumode_gpus 4\n");
    node.simulate("features").exits(1).says(text);
    node.simulate("features --gres-conf --node n1").exits(0).says(text).says("/dev/nvidia");
    node.simulate("doctor").exits(1).says("remap").says(&pci);
    run_with_input(&node, "load-sensor --host n1", "\n").says("n1:gpu_healthy:0").says(text);
    simulated_prolog(&node, "1").exits(1).says(text);
}

#[test]
fn a_lost_gpu_has_one_row_and_a_remedy_that_works() {
    let node = Node::new();
    let pci = pci_of(&node, 1);
    simulated_prolog(&node, "0,1").exits(0);
    node.set(1, "state", "lost");
    node.simulate("epilog --job 1").exits(1).says("the GPU is lost").says(&pci);

    let epilogs = Vec::from_iter(node.history().into_iter().filter(|it| it["action"] == "epilog"));
    assert_eq!([&epilogs[0]["outcome"], &epilogs[0]["message"]], [&json!("done"), &Value::Null]);
    assert!(epilogs[1]["message"].as_str().unwrap().contains(&pci), "{epilogs:?}");

    let rows = node.simulate("status --json").json()["gpus"].clone();
    assert_eq!((rows.as_array().unwrap().len(), &rows[1]["uuid"]), (4, &json!(uuid(1))));
    assert!(node.simulate("status").stdout.contains(&pci));
    let forget = format!("recover --forget {pci}");
    assert_eq!(findings(&node).len(), 1);
    node.simulate("check").exits(2).says(&forget);

    node.edit(|state| drop(state["gpus"].as_array_mut().unwrap().remove(1)));
    node.simulate("check").exits(2).says(&forget);
    node.simulate(&format!("{forget} --dry-run")).exits(0).says("would drop the record");
    node.simulate("check").exits(2);
    node.simulate(&forget).exits(0).says("dropped the record");
    node.simulate("check").exits(0).says("3 GPUs");
    node.simulate(&forget).exits(1).says("names 0 cards");
}

#[test]
fn forgetting_a_reset_card_drops_its_xids_and_keeps_a_running_jobs_record() {
    let node = Node::new();
    let pci = pci_of(&node, 0);
    let xid = |sequence: u32| {
        format!("4,{sequence},1,-;NVRM: Xid (PCI:{}): 48, pid=1, name=a\n", &pci[..10])
    };
    simulated_prolog(&node, "0").exits(0);
    write(&node.path("kmsg"), xid(1));
    node.simulate("check").exits(2).says("Xid 48");

    node.simulate("recover --forget 0")
        .exits(0)
        .says("dropped the past Xids")
        .says("its record is kept");
    node.simulate("check").exits(0).says("1 held");
    write(&node.path("kmsg"), xid(1) + &xid(2));
    node.simulate("check").exits(2).says("Xid 48");
    node.simulate("recover --forget 0-1").exits(2).says("give one card");
}

#[test]
fn the_advised_command_knows_a_card_that_was_lost_while_idle() {
    let node = Node::new();
    let forget = format!("recover --forget {}", pci_of(&node, 1));
    node.set(1, "state", "lost");
    node.simulate("check").exits(2).says(&forget);
    node.simulate(&forget).exits(0).says("dropped the past Xids and findings of GPU-a1b2c3d4");
}

#[test]
fn forgetting_leaves_no_card_that_is_still_there_in_a_jobs_state() {
    let node = Node::new();
    let forget = format!("recover --forget {}", pci_of(&node, 1));
    node.prolog(1, "1", S).exits(0);
    node.quirk(INIT, None, json!({"fail": "version_mismatch"}));
    node.run(&forget).exits(0).says("job 1 holds").says("its record is kept");
    node.mend();

    node.set(1, "state", "lost");
    node.epilog(1).exits(1);
    node.set(1, "state", "ok");
    node.run(&format!("{forget} --dry-run")).exits(0);
    assert_eq!(node.minors_in(S), [1]);
    node.run(&forget).exits(0);
    node.assert_pristine();

    node.run("set --gpus 1 --power 300").exits(0);
    node.run(&forget).exits(0).says("has pinned").says("its record is kept");
    node.run("set --gpus 1 --clear").exits(0);
    node.assert_pristine();
}

#[test]
fn forgetting_drops_a_cards_damaged_records_unless_a_job_may_be_using_it() {
    let node = Node::new();
    let damaged = || node.files_in("spool/damaged").len();
    node.prolog(1, "0,1,3", E).exits(0);
    [0, 1, 3].into_iter().for_each(|minor| write(&node.record_path(minor), "{"));
    node.run("recover --forget 0 --dry-run").exits(0).says("would drop the damaged records");
    node.run("recover --forget 0").exits(0).says("dropped the damaged records");
    assert!(!node.record_path(0).exists() && damaged() == 0);

    node.epilog(1).exits(1);
    node.set(1, "processes", json!([std::process::id()]));
    node.run("recover --forget 1").exits(0).says("its damaged records are kept");
    node.set(1, "processes", json!([]));
    node.run("recover --forget 1 --dry-run").exits(0);
    assert_eq!(damaged(), 2);
    node.run("recover --forget 1").exits(0);
    assert_eq!(damaged(), 1);

    node.edit(|state| drop(state["gpus"].as_array_mut().unwrap().pop()));
    node.run(&format!("recover --forget {}", uuid(3))).exits(0);
    node.simulate("check").exits(0);
}

#[test]
fn check_warns_of_a_history_that_cannot_be_written() {
    let node = Node::new();
    make_folder(&node.path("history.jsonl"));
    node.run("check").exits(1).says("no history is kept");
}

#[test]
fn doctor_notes_an_unreadable_kernel_log_and_warns_of_an_xid_that_users_can_cause() {
    let node = Node::new();
    node.simulate("doctor").exits(0).says("Xids are not seen");
    write(&node.path("kmsg"), "");
    node.configure("[health.levels]\nxid_31 = 'fail'");
    node.simulate("doctor").exits(0).says("Xids are read from").says("any user can cause Xid 31");
}
