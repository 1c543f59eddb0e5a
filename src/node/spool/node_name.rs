//! The scheduler's name for the node. Only hooks are told it, and every command needs its node sections.

use super::{PUBLIC, Spool, SpoolError, store, unless_being_written};

const NAMES: &str = "names";

impl Spool {
    pub fn node_name(&self) -> Option<String> {
        serde_json::from_slice(&self.read_trusted(&self.folder.join(NAMES).join("node.json"))?).ok()
    }

    pub fn store_node_name(&self, name: &str) -> Result<(), SpoolError> {
        if self.node_name().as_deref() == Some(name) {
            return Ok(());
        }
        let path = self.subfolder(NAMES, PUBLIC)?.join("node.json");
        unless_being_written(&path, || store(&path, Some(&name)))
    }
}
