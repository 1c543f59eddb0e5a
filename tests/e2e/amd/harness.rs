//! A node whose GPUs are Instinct cards.

use std::fs;
use std::ops::Deref;
use std::process::Command;

pub use crate::node::instinct::*;
pub use crate::node::*;

pub const CAPS: &str = "policy.power_watts = [100, 750]";
/// The limits of four MI300X cards that no job holds.
pub const IDLE: [u64; 4] = [750, 740, 730, 720];

pub struct AmdNode {
    node: Node,
    pub tree: Tree,
}

impl Deref for AmdNode {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

/// Four MI300X cards, whose render nodes 128, 136, 144 and 152 have the indexes 3, 2, 0 and 1.
pub fn mi300x(config: &str) -> AmdNode {
    AmdNode::new(Model::Mi300x, &SHUFFLED[..4], config)
}

/// Two modules, with the render nodes 128 and 129, and 130 and 131.
pub fn mi250x(config: &str) -> AmdNode {
    AmdNode::new(Model::Mi250x, &[0xd1, 0xd6, 0xc1, 0xc6], config)
}

impl AmdNode {
    pub fn new(model: Model, buses: &[u8], config: &str) -> Self {
        let node = Node::with_minors(&[]);
        node.configure(&format!("{CAPS}\n{config}"));
        write(&node.path("kmsg"), "");
        Self { tree: Tree::create(&node.folder, model, buses), node }
    }

    /// From now on the cards refuse and round, as firmware.c says.
    pub fn with_firmware(self) -> Self {
        let mut compile = Command::new("cc");
        compile
            .args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o"])
            .arg(self.path("firmware.so"));
        run(compile.arg(repository("tests/e2e/amd/firmware.c")).arg("-ldl")).says_nothing();
        self
    }

    /// `minors` are those of render nodes, such as `128,136`.
    pub fn begin(&self, job: u32, minors: &str, request: &str) -> Ran {
        let request =
            if request.is_empty() { String::new() } else { format!("--request {request}") };
        self.run(&format!("prolog --job {job} --user alice --queue main --gpus /dev/dri/renderD[{minors}] {request}"))
    }

    /// Adds one of amdgpu's lines about the device at `address` to the kernel's log.
    pub fn log_at(&self, address: &str, text: &str) {
        let log = fs::read_to_string(self.path("kmsg")).unwrap();
        let sequence = log.lines().count();
        write(&self.path("kmsg"), format!("{log}6,{sequence},77,-;amdgpu {address}: {text}\n"));
    }

    pub fn log(&self, card: usize, text: &str) {
        self.log_at(&self.tree.address(card), text);
    }

    /// The signal and the level of each finding of `check`.
    pub fn findings(&self) -> String {
        let findings = self.run("check --json").json()["findings"].take();
        let words =
            |it: &serde_json::Value| format!("{} {}", it["signal"], it["level"]).replace('"', "");
        Vec::from_iter(findings.as_array().unwrap().iter().map(words)).join(", ")
    }

    #[track_caller]
    pub fn assert_idle(&self) {
        assert_eq!(self.tree.watts(), IDLE);
        self.assert_pristine();
    }
}
