//! gpumode and AMD's own amd-smi read one made-up sysfs tree. No Slurm runs, but only the root that has
//! Slurm 26.05 has amd-smi.

use serde_json::Value;

use super::*;
use crate::support::instinct::{COUNTERS, Counters, Model, SHUFFLED, Tree};

/// Eight cards, with the versions 1.3 to 1.9 of the metrics among them.
fn node() -> (Sandbox, Tree) {
    let mut sandbox = Sandbox::new("amd.sh");
    make_folder(&sandbox.path("n1"));
    write(
        &sandbox.path("n1/config.toml"),
        "policy.power_watts = [100, 750]\nhealth.kernel_log = ''",
    );
    let tree = Tree::create(&sandbox.path("amd"), Model::Mi300x, &SHUFFLED);
    for (card, version) in [3, 4, 5, 6, 7, 8, 9, 9].into_iter().enumerate() {
        tree.set_counters(
            card,
            Counters { version, joules: 1_000_000 * (card as u64 + 1), ..COUNTERS },
        );
    }
    sandbox.boot();
    (sandbox, tree)
}

#[test]
#[ignore = "needs root and amd-smi"]
fn since_26_05_amd_smi_agrees_on_every_cards_id_cap_energy_errors_and_processes() {
    let (node, tree) = node();
    node.root("gpumode prolog --job 1 --gpus 2,5 --request gpu_power=300").says_nothing();
    (0..8).for_each(|card| tree.set_errors(card, card as u64, 10 + card as u64));
    // amd-smi lists a process only while that has /dev/kfd open.
    let pid = node.root("sleep 600 3</dev/kfd >/dev/null 2>&1 & echo $!").exits(0).stdout;
    tree.add_process(pid.trim().parse().unwrap(), 4, 1 << 30, true);

    let ask = |words: &str| {
        let answer = node.root(&format!("amd-smi {words} --json")).exits(0).json();
        answer.get("gpu_data").unwrap_or(&answer).as_array().unwrap().clone()
    };
    let [list, limits, metrics, processes] =
        ["list -e", "static --limit", "metric --energy --ecc", "process"].map(ask);
    let probe = node.root("gpumode probe --json").exits(0).json();
    let rows = node.root("gpumode status --json").json()["gpus"].take();
    assert_eq!((list.len(), rows.as_array().unwrap().len()), (8, 8));
    let mut versions = Vec::new();
    for gpu in 0..8 {
        let read = |name: &str| {
            let mut reads = probe["reads"].as_array().unwrap().iter();
            reads.find(|read| read["gpu"] == gpu && read["read"] == name).unwrap()["answer"].clone()
        };
        let row = &rows[gpu];
        assert_eq!(list[gpu]["hip_uuid"], row["uuid"]);
        assert_eq!(list[gpu]["bdf"], row["pci"].as_str().unwrap()[4..].to_lowercase());
        assert_eq!(list[gpu]["render"], format!("renderD{}", row["minor"]));
        assert_eq!(list[gpu]["hip_id"], (row["minor"].as_u64().unwrap() - 128) / 8);

        let limit = &limits[gpu]["limit"]["ppt0"]["socket_power_limit"]["value"];
        assert_eq!(limit, &row["power_watts"], "{}", limits[gpu]);
        assert_eq!(*limit == 300, [2, 5].contains(&gpu));

        // amd-smi takes a unit of energy for 15.3 microjoules, where the driver has 2^-16 J.
        let joules = metrics[gpu]["energy"]["total_energy_consumption"]["value"].as_f64().unwrap();
        let ratio = joules / 15.3e-6 / 65536.0 / (read("energy").as_f64().unwrap() / 1000.0);
        assert!((ratio - 1.0).abs() < 1e-6, "{ratio}");

        assert_eq!(metrics[gpu]["ecc"]["total_uncorrectable_count"], row["ecc_uncorrected"]);
        assert_eq!(
            metrics[gpu]["ecc"]["total_correctable_count"],
            read("ecc_errors(Corrected, Volatile)")
        );

        let listed = processes[gpu]["process_list"].as_array().unwrap().iter();
        let count = listed.filter(|process| process["process_info"]["pid"].is_number()).count();
        assert_eq!(
            (json!(count), count == 1),
            (read("processes(Compute)")["count"].take(), row["minor"] == 160)
        );
        versions.push(read("metrics_version"));
    }
    assert!((3..=9).all(|version| versions.contains(&Value::from(format!("1.{version}")))));
}
