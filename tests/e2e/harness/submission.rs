//! A site with a policy, for the checks at submission.

use std::fs::File;

use crate::node::*;

pub const POLICY: &str = "
[policy]
allowed_modes = ['shared', 'exclusive']
power_watts = [200, 300]
queue.debug.allowed_modes = ['exclusive']
user.bob.allowed_modes = ['prohibited']
";

pub fn site(config: &str) -> Node {
    let node = Node::new();
    node.configure(config);
    node
}

pub fn run_with_input(node: &Node, words: &str, input: impl AsRef<[u8]>) -> Ran {
    write(&node.path("input"), input);
    run(node.command(words).stdin(File::open(node.path("input")).unwrap()))
}

/// Shell text that runs the binary on this node.
pub fn command_text(node: &Node) -> String {
    format!("'{BINARY}' --config '{}'", node.path("site.toml").display())
}
