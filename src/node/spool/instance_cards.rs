//! The card that each MIG instance was last seen on. This is only a hint, which spares a prolog
//! opening every card in MIG mode.

use std::path::PathBuf;

use super::{PUBLIC, Spool, SpoolError, store, unless_being_written};
use crate::gpu::InstanceCards;

const INSTANCES: &str = "instances";

impl Spool {
    pub fn instance_cards(&self) -> InstanceCards {
        let bytes = self.read_trusted(&self.instance_cards_path()).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    pub fn store_instance_cards(&self, cards: &InstanceCards) -> Result<(), SpoolError> {
        self.subfolder(INSTANCES, PUBLIC)?;
        let path = self.instance_cards_path();
        unless_being_written(&path, || store(&path, Some(cards)))
    }

    fn instance_cards_path(&self) -> PathBuf {
        self.folder.join(INSTANCES).join("cards.json")
    }
}
