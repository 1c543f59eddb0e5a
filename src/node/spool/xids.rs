//! The Xids of this boot, and how far the kernel's log has been read.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{PUBLIC, Spool, SpoolError, cannot, open_lock, store};
use crate::gpu::PciId;
use crate::os::wait;

const HEALTH: &str = "health";
/// The lock is held only for one read and one write.
const TIME_TO_LOCK: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub struct Xid {
    /// The kernel numbers its records from the boot on.
    pub sequence: u64,
    pub pci: PciId,
    pub number: u32,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CardXids {
    /// How often each has happened.
    pub since_boot: BTreeMap<u32, u64>,
    /// How often each has happened since a hook on this card last reported them.
    pub unreported: BTreeMap<u32, u64>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Xids {
    boot_id: String,
    /// Records before this one have been counted.
    next_sequence: u64,
    pub cards: BTreeMap<PciId, CardXids>,
}

impl Xids {
    /// Counts the Xids in `log` that are past the cursor.
    fn with(mut self, log: &[Xid]) -> Self {
        let start = self.next_sequence;
        for xid in log.iter().filter(|xid| xid.sequence >= start) {
            let card = self.cards.entry(xid.pci).or_default();
            *card.since_boot.entry(xid.number).or_default() += 1;
            *card.unreported.entry(xid.number).or_default() += 1;
            self.next_sequence = self.next_sequence.max(xid.sequence.saturating_add(1));
        }
        self
    }
}

impl Spool {
    /// The Xids on the spool, and the new ones in `log`. Nothing is written.
    pub fn xids(&self, boot_id: &str, log: &[Xid]) -> Xids {
        self.stored_xids(boot_id).with(log)
    }

    /// Stores the new Xids of every card, since the kernel may soon overwrite them, and makes
    /// `change` to those of one card. Returns that card's Xids from before the change.
    pub fn update_xids(
        &self,
        boot_id: &str,
        log: &[Xid],
        pci: PciId,
        change: fn(&mut CardXids),
    ) -> Result<CardXids, SpoolError> {
        let plan = || {
            let stored = self.stored_xids(boot_id);
            let mut xids = stored.clone().with(log);
            let own = xids.cards.get(&pci).cloned().unwrap_or_default();
            xids.cards.get_mut(&pci).into_iter().for_each(change);
            (own, (xids != stored).then_some(xids))
        };
        // Mostly there is nothing new, and then no lock is needed.
        if let (own, None) = plan() {
            return Ok(own);
        }
        let lock_path = self.subfolder(HEALTH, PUBLIC)?.join("xids.lock");
        let lock = open_lock(&lock_path)?;
        if !wait::until(TIME_TO_LOCK, || lock.try_lock().is_ok()) {
            return Err(cannot("lock", &lock_path)(io::ErrorKind::TimedOut.into()));
        }
        let (own, changed) = plan();
        if changed.is_some() {
            store(&self.xids_path(), changed.as_ref())?;
        }
        Ok(own)
    }

    fn stored_xids(&self, boot_id: &str) -> Xids {
        let stored = self
            .read_trusted(&self.xids_path())
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let stored = stored.filter(|xids: &Xids| xids.boot_id == boot_id);
        stored.unwrap_or_else(|| Xids { boot_id: boot_id.to_owned(), ..Xids::default() })
    }

    fn xids_path(&self) -> PathBuf {
        self.folder.join(HEALTH).join("xids.json")
    }
}
