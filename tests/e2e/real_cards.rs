//! Holds the simulator to what real cards answered, as recorded in `tests/captures/nvml`.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use crate::node::*;

/// An idle card's `probe --json`, and what `nvidia-smi -q` had said of it a moment before.
struct Capture {
    probe: Value,
    nvidia_smi: String,
}

impl Capture {
    fn of(card: &str) -> Self {
        let read =
            |kind| fs::read_to_string(repository(&format!("tests/captures/nvml/{card}.{kind}")));
        let probe = serde_json::from_str(&read("probe.json").unwrap()).unwrap();
        Self { probe, nvidia_smi: read("nvidia-smi.txt").unwrap() }
    }

    /// The value on nvidia-smi's first line with this label.
    fn text(&self, label: &str) -> &str {
        let mut lines = self.nvidia_smi.lines().filter_map(|line| line.split_once(" : "));
        lines.find(|(name, _)| name.trim() == label).unwrap().1
    }

    /// The same, without its decimals and its unit.
    fn number(&self, label: &str) -> u64 {
        self.text(label).split([' ', '.']).next().unwrap().parse().unwrap()
    }

    /// A node whose card is described by nvidia-smi. All else is as the simulator has it.
    fn node(&self) -> Node {
        let card = json!({
            "uuid": format!("{}-0000-4000-8000-000000000000", self.text("GPU UUID")),
            "name": self.text("Product Name"),
            "pci": self.text("Bus Id"),
            "minor": self.number("Minor Number"),
            "memory_mib": self.number("Total"),
            "power": {
                "limit": self.number("Current Power Limit"),
                "default": self.number("Default Power Limit"),
                "least": self.number("Min Power Limit"),
                "most": self.number("Max Power Limit"),
            },
            // nvidia-smi does not show this counter.
            "energy_millijoules": outcomes(&self.probe)["energy"]["answer"],
            // Each card was alone in a virtual machine, where it showed no links and no fabric.
            "health": {
                "temperature": self.number("GPU Current Temp"), "nvlinks": null, "fabric": [0, 0, 0],
            },
        });
        let node = Node::new();
        node.edit(|state| *state = json!({"driver": self.text("Driver Version"), "gpus": [card]}));
        node
    }
}

/// The answer or the error of each read of the GPU.
fn outcomes(probe: &Value) -> BTreeMap<&str, Value> {
    let reads = probe["reads"].as_array().unwrap().iter().filter(|read| read["gpu"] == 0);
    let outcome = |read: &Value| json!({"answer": read["answer"], "error": read["error"]});
    reads.map(|read| (read["read"].as_str().unwrap(), outcome(read))).collect()
}

#[test]
fn both_simulators_answer_each_read_as_the_real_card_did() {
    for capture in ["h100", "h200"].map(Capture::of) {
        let (node, real) = (capture.node(), outcomes(&capture.probe));
        assert!(real.len() > 60);
        for ran in [node.run("probe --json"), node.simulate("probe --json")] {
            let probe = ran.exits(0).json();
            let mut simulated = outcomes(&probe);
            // The captures lack the fields that are at the end of the list.
            let known = real["fields"]["answer"].as_array().unwrap().len();
            simulated.get_mut("fields").unwrap()["answer"].as_array_mut().unwrap().truncate(known);
            for (read, outcome) in &real {
                assert_eq!(simulated.get(read), Some(outcome), "{read}");
            }
        }
    }
}

#[test]
fn the_real_cards_pass_the_gate_and_have_the_features_that_they_are_sold_with() {
    for (card, features) in
        [("h100", "gpu_model_h100,gpu_mem_80gb,"), ("h200", "gpu_model_h200,gpu_mem_141gb,")]
    {
        let node = Capture::of(card).node();
        node.configure("health.gate = 'fail'\nhealth.nvlinks = 18\nhealth.pcie_width = 16");
        node.prolog(1, "0", E).says_nothing();
        node.epilog(1).says_nothing();
        node.simulate("check").exits(0).says("GPUMODE OK: 1 GPU");
        node.simulate("features").exits(0).says(features);
        node.simulate("doctor").says("answers, and counts 1 GPU\n");
    }
}
