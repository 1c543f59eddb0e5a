//! Picks a job's processes out of the driver's accounting records, by their start times.

use super::{Reason, Span};
use crate::gpu::{Inventory, NoAccounts, ProcessAccount};

/// The driver keeps this many finished processes for each GPU, and drops the oldest.
const KEPT_BY_DRIVER: usize = 128;

pub struct Processes {
    /// A process that still runs has its life so far as its duration.
    pub accounts: Vec<ProcessAccount>,
    /// The driver may have dropped some of the job's processes.
    pub may_lack_some: bool,
    pub memory_bytes: Option<u64>,
}

impl Processes {
    pub fn read(span: &Span, inventory: &Inventory) -> Result<Self, Reason> {
        span.require_own_gpu()?;
        match span.rise(|meter| meter.energy_millijoules) {
            _ if !span.is_persistent => return Err(Reason::NotPersistent),
            _ if !span.start.is_accounted => return Err(Reason::AccountingOff),
            // The energy counter shows that the driver was loaded anew, which erases the records.
            Err(Reason::Restarted) => return Err(Reason::Restarted),
            _ => {}
        }
        let all = span.gpu.process_accounts().map_err(|why| match why {
            NoAccounts::Off => Reason::AccountingOff,
            NoAccounts::Unreadable => Reason::Unsupported,
        })?;
        let finished = Vec::from_iter(all.iter().filter_map(ProcessAccount::end_microseconds));
        // The driver lists finished processes only to a caller in the first PID namespace.
        if finished.is_empty() && !inventory.is_in_first_pid_namespace() {
            return Err(Reason::PidNamespace);
        }
        let [start, end] = [span.start, &span.end].map(|meter| meter.unix_milliseconds * 1000);
        let so_far = |account: &ProcessAccount| {
            let until_now = end.saturating_sub(account.start_microseconds) / 1000;
            ProcessAccount { milliseconds: account.milliseconds.or(Some(until_now)), ..*account }
        };
        let own = all.iter().filter(|account| account.start_microseconds >= start);
        Ok(Self {
            accounts: own.map(so_far).collect(),
            // A record from before the job proves that no later record was dropped.
            may_lack_some: finished.len() >= KEPT_BY_DRIVER
                && finished.iter().all(|end| *end >= start),
            memory_bytes: span.gpu.read_if_possible(|device| device.memory_bytes()),
        })
    }
}
