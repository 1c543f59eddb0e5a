//! A simulated card's accounting, kept as NVIDIA's open kernel module keeps it. This file is built
//! twice, as `model.rs` is.

use serde::{Deserialize, Serialize};

const FINISHED_KEPT: usize = 128;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Accounting {
    pub on: bool,
    /// Every process that has used the card since accounting was turned on.
    pub records: Vec<Account>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Account {
    pub pid: u32,
    pub start_microseconds: u64,
    /// This is left out while the process runs.
    pub milliseconds: Option<u64>,
    /// This is left out if the card cannot tell, and so is the peak.
    pub busy_percent: Option<u32>,
    pub peak_mib: Option<u64>,
}

impl Accounting {
    pub fn is_usual(&self) -> bool {
        *self == Self::default()
    }

    /// Turning accounting off erases the records.
    pub fn turn(&mut self, on: bool) {
        self.on = on;
        self.records.retain(|_| on);
    }

    /// The records that a caller is shown. While accounting is off there are none, and no error.
    pub fn listed(&self, hides_finished: bool) -> Vec<Account> {
        let (mut finished, running): (Vec<Account>, Vec<Account>) =
            self.records.iter().cloned().partition(|record| record.milliseconds.is_some());
        let end = |record: &Account| {
            (record.milliseconds.unwrap_or_default() * 1000).wrapping_add(record.start_microseconds)
        };
        finished.sort_by_key(end);
        let mut kept: Vec<Account> = Vec::new();
        for record in finished.into_iter().filter(|_| !hides_finished) {
            // A pid that is used again keeps only its last record.
            kept.retain(|earlier| earlier.pid != record.pid);
            kept.push(record);
            kept.drain(..kept.len().saturating_sub(FINISHED_KEPT));
        }
        if self.on { [kept, running].concat() } else { Vec::new() }
    }
}
