//! Picks a job's processes out of the driver's accounting records, by their start times.

use super::{Reason, Span};
use crate::gpu::{Inventory, NoAccounts, ProcessAccount};

/// The driver keeps this many finished processes for each GPU, and drops the oldest.
const KEPT_BY_DRIVER: usize = 128;
/// A process that ended "before" it began has a life of at least this, since the driver's numbers
/// have no sign.
const NEGATIVE_MILLISECONDS: u64 = u64::MAX / 2000;

pub struct Processes {
    pub own: Vec<Process>,
    /// Why some of the job's work may be missing from `own`.
    pub gap: Option<Reason>,
    pub memory_bytes: Option<u64>,
}

/// The driver times a process by the time of day. If that clock was set during the job, only bounds
/// of the process's life are known.
pub struct Process {
    pub account: ProcessAccount,
    pub least_milliseconds: u64,
    pub most_milliseconds: u64,
}

impl Processes {
    pub fn read(span: &Span, inventory: &Inventory) -> Result<Self, Reason> {
        if span.is_on_amd() {
            return Err(Reason::Unsupported);
        }
        span.require_own_gpu()?;
        span.require_no_restart()?;
        if !span.start.is_accounted {
            return Err(Reason::AccountingOff);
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

        let elapsed = span.start.milliseconds_until(&span.end).ok_or(Reason::Clock)?;
        let (end, due_end) = (span.end.unix_milliseconds, span.start.unix_milliseconds + elapsed);
        let (set_forward, set_back) = (end.saturating_sub(due_end), due_end.saturating_sub(end));
        let start = span.start.unix_milliseconds.saturating_sub(set_back) * 1000;
        // A clock that was set back, during the job or before it, mixes older records with the job's.
        if span.start.newest_account_microseconds >= Some(start) {
            return Err(Reason::Clock);
        }
        let process = |account: ProcessAccount| {
            let so_far = end.saturating_sub(account.start_microseconds / 1000);
            let life = account.milliseconds.unwrap_or(so_far);
            let life = if life < NEGATIVE_MILLISECONDS { life } else { 0 };
            // A life that is shorter than a step forward cannot include that step, and a life that is
            // longer than the job must.
            let least = life.checked_sub(set_forward).unwrap_or(life);
            let most = if life > elapsed { least } else { life } + set_back;
            Process { account, least_milliseconds: least, most_milliseconds: most }
        };
        let (own, older): (Vec<ProcessAccount>, Vec<ProcessAccount>) =
            all.iter().partition(|account| account.start_microseconds >= start);

        // The driver credits the work of an MPS server's clients to the server. The server has no
        // record at all if it began before accounting was turned on.
        let ran_into_job = |account: &ProcessAccount| {
            account.end_microseconds().is_none_or(|end| end / 1000 > span.start.unix_milliseconds)
        };
        let has_older = span.start.has_older_process || older.iter().any(ran_into_job);
        // A record from before the job proves that no later record was dropped.
        let is_cut = finished.len() >= KEPT_BY_DRIVER && finished.iter().all(|end| *end >= start);
        let gap = has_older.then_some(Reason::OlderProcess);
        match gap.or(is_cut.then_some(Reason::RecordsDropped)) {
            Some(gap) if own.is_empty() => Err(gap),
            gap => Ok(Self {
                own: own.into_iter().map(process).collect(),
                gap,
                memory_bytes: span.gpu.read_if_possible(|device| device.memory_bytes()),
            }),
        }
    }
}

impl Process {
    pub fn may_have_run_at(&self, microseconds: u64) -> bool {
        let life = self.account.milliseconds.unwrap_or(u64::MAX).max(self.most_milliseconds);
        let age = microseconds.checked_sub(self.account.start_microseconds);
        age.is_some_and(|age| age / 1000 <= life)
    }
}
