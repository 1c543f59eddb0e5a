//! What the kernel's log has said of the GPUs in this boot, and how far it has been read.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{HEALTH, Spool, SpoolError, store};
use crate::gpu::PciId;
use crate::gpu::amd::CardEvent;

/// A record of the kernel's log that matters to gpumode. No text of it is kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Logged {
    Xid {
        pci: PciId,
        number: u32,
        detail: XidDetail,
    },
    OfAmdgpu(PciId, CardEvent),
    /// The card has fallen off the bus, or the driver could not start it.
    Dropout(PciId),
    FatalSwitchError,
    /// The driver could not tell which NVLinks a card has. The record names no card.
    LinkDetectionFailure,
}

impl Logged {
    pub fn card(self) -> Option<PciId> {
        match self {
            Self::Xid { pci, .. } | Self::OfAmdgpu(pci, _) | Self::Dropout(pci) => Some(pci),
            Self::FatalSwitchError | Self::LinkDetectionFailure => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum XidDetail {
    None,
    /// The driver calls this NVLink error fatal.
    Fatal,
    /// The driver has begun or ceased to ask for a reset or a reboot.
    AsksForReset,
}

/// What one run has read of the log. The kernel numbers its records from the boot on.
#[derive(Default)]
pub struct Excerpt {
    pub records: Vec<(u64, Logged)>,
    /// From this number on, the excerpt lacks no record.
    pub whole_since: u64,
    pub next_sequence: u64,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CardXids {
    /// How often each has happened.
    pub since_boot: BTreeMap<u32, u64>,
    /// How often each has happened since a hook on this card last reported them.
    pub unreported: BTreeMap<u32, u64>,
    /// The Xids that no reset and no `--forget` has ended.
    #[serde(default)]
    pub standing: BTreeMap<u32, StandingXid>,
    #[serde(default)]
    pub has_dropped_out: bool,
    /// The driver was asking for a reset when the log had this many records.
    #[serde(default)]
    pub reset_asked_at: Option<u64>,
    /// Only an AMD card that has been examined has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errors: Option<KnownErrors>,
}

/// An AMD card's uncorrected errors. The card's own count outlasts a reset.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct KnownErrors {
    count: u64,
    /// So many errors are from before a reset, or were forgotten.
    pub excused: u64,
    /// The log had this many records when gpumode first saw the latest error.
    noticed_at: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct StandingXid {
    pub count: u64,
    pub count_without_job: u64,
    pub is_called_fatal: bool,
    last_sequence: u64,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Xids {
    /// A file without a version has only the counts since the boot, and the unreported ones.
    version: u64,
    boot_id: String,
    /// Records before this one have been counted, or were lost.
    pub next_sequence: u64,
    /// The log has lost no record from this one on.
    pub whole_since: u64,
    pub cards: BTreeMap<PciId, CardXids>,
    pub fatal_switch_errors: u64,
    pub link_detection_failures: u64,
}

const VERSION: u64 = 2;

impl Xids {
    /// Counts the records of `log` that are past the cursor. `has_job` says whether a job holds a card.
    pub fn with(mut self, log: &Excerpt, has_job: impl Fn(PciId) -> bool) -> Self {
        let start = self.next_sequence;
        if log.whole_since > start {
            self.whole_since = log.whole_since;
        }
        self.next_sequence = start.max(log.next_sequence);
        for &(sequence, record) in log.records.iter().filter(|(sequence, _)| *sequence >= start) {
            match record {
                Logged::Xid { pci, number, detail } => {
                    self.cards.entry(pci).or_default().add(sequence, number, detail, has_job(pci));
                }
                Logged::Dropout(pci) | Logged::OfAmdgpu(pci, CardEvent::FailedStart) => {
                    self.cards.entry(pci).or_default().has_dropped_out = true
                }
                Logged::OfAmdgpu(pci, event) => {
                    let card = self.cards.entry(pci).or_default();
                    card.add(sequence, event as u32, XidDetail::None, has_job(pci));
                    if event == CardEvent::Reset {
                        card.standing.remove(&(CardEvent::FailedReset as u32));
                    }
                }
                Logged::FatalSwitchError => self.fatal_switch_errors += 1,
                Logged::LinkDetectionFailure => self.link_detection_failures += 1,
            }
        }
        self
    }

    pub fn of(&self, pci: Option<PciId>) -> CardXids {
        pci.and_then(|pci| self.cards.get(&pci).cloned()).unwrap_or_default()
    }
}

impl CardXids {
    fn add(&mut self, sequence: u64, number: u32, detail: XidDetail, has_job: bool) {
        *self.since_boot.entry(number).or_default() += 1;
        *self.unreported.entry(number).or_default() += 1;
        let standing = self.standing.entry(number).or_default();
        standing.count += 1;
        standing.count_without_job += u64::from(!has_job);
        standing.is_called_fatal |= detail == XidDetail::Fatal;
        standing.last_sequence = sequence;
        if detail == XidDetail::AsksForReset {
            self.reset_asked_at = Some(sequence.saturating_add(1));
        }
    }

    /// The driver asks for no reset, as read once the log had `position` records. If it had asked for
    /// one before then, the card has been reset, which ends the Xids that led to the request.
    pub fn note_that_no_reset_is_asked(&mut self, position: u64) {
        if let Some(asked_at) = self.reset_asked_at.take_if(|asked_at| *asked_at <= position) {
            self.standing.retain(|_, xid| xid.last_sequence >= asked_at);
            self.unreported.retain(|number, _| self.standing.contains_key(number));
            self.has_dropped_out = false;
        }
    }

    /// An AMD card has `count` uncorrected errors, as read when the log had `position` records.
    ///
    /// A reset excuses only the errors that gpumode had seen before it. The driver resets a card by itself
    /// after most errors, and each error must fail the card once.
    pub fn note_errors(&mut self, count: Option<u64>, position: u64) {
        let [error, reset] = [CardEvent::UncorrectedError, CardEvent::Reset]
            .map(|event| self.standing.get(&(event as u32)).map(|it| it.last_sequence));
        // At the first look, the log is all that says whether a reset has followed the errors.
        let noticed_at = error.map_or(0, |sequence| sequence.saturating_add(1));
        let first = KnownErrors { count: count.unwrap_or(0), excused: 0, noticed_at };
        let known = self.errors.get_or_insert(first);
        let count = count.unwrap_or(known.count);
        // The count falls only when the driver is loaded anew.
        if count < known.count {
            (known.count, known.excused) = (0, 0);
        }
        if count > known.count || error >= Some(known.noticed_at) {
            (known.count, known.noticed_at) = (count, position);
        } else if reset >= Some(known.noticed_at) {
            known.excused = count;
            self.standing.remove(&(CardEvent::UncorrectedError as u32));
        }
    }

    /// The counts since the boot stay, since running jobs are told of their Xids by those.
    pub fn forget(&mut self) {
        let errors = self.errors.map(|known| KnownErrors { excused: known.count, ..known });
        *self =
            Self { since_boot: std::mem::take(&mut self.since_boot), errors, ..Self::default() };
    }
}

impl Spool {
    pub fn xids(&self, boot_id: &str) -> Xids {
        let stored = self
            .read_trusted(&self.xids_path())
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let mut xids = stored.filter(|xids: &Xids| xids.boot_id == boot_id).unwrap_or_default();
        if xids.version < VERSION {
            for card in xids.cards.values_mut() {
                let standing = |(number, count): (&u32, &u64)| {
                    (*number, StandingXid { count: *count, ..StandingXid::default() })
                };
                card.standing = card.since_boot.iter().map(standing).collect();
            }
        }
        Xids { version: VERSION, boot_id: boot_id.to_owned(), ..xids }
    }

    /// Stores what `change` makes of the stored Xids, and returns the result.
    pub fn update_xids(
        &self,
        boot_id: &str,
        change: impl Fn(Xids) -> Xids,
    ) -> Result<Xids, SpoolError> {
        // Mostly there is nothing new, and then no lock is needed.
        let stored = self.xids(boot_id);
        if change(stored.clone()) == stored {
            return Ok(stored);
        }
        let _lock = self.lock_briefly("xids.lock")?;
        let changed = change(self.xids(boot_id));
        store(&self.xids_path(), Some(&changed)).map(|()| changed)
    }

    fn xids_path(&self) -> PathBuf {
        self.folder.join(HEALTH).join("xids.json")
    }
}
