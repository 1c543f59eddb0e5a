//! One GPU in a survey. The fields are a public interface.

use serde::Serialize;

use crate::gpu::{GpuFacts, GpuUuid, Mode, PciId, Problem};
use crate::job::JobId;
use crate::node::spool::{Record, SpoolError};
use crate::setting::State;

#[derive(Default, Serialize)]
pub struct Row {
    pub index: Option<u32>,
    pub minor: Option<u32>,
    pub uuid: Option<GpuUuid>,
    pub pci: Option<PciId>,
    pub name: Option<String>,
    pub state: Condition,
    pub mode: Option<Mode>,
    pub expected_mode: Option<Mode>,
    pub baseline_mode: Option<Mode>,
    pub pinned_mode: Option<Mode>,
    pub power_watts: Option<u32>,
    pub expected_power_watts: Option<u32>,
    pub pinned_power_watts: Option<u32>,
    /// The errors since the driver was loaded, or since the count was cleared.
    pub ecc_uncorrected: Option<u64>,
    pub holders: Vec<HolderRow>,
    pub problem: Option<String>,
    #[serde(skip)]
    pub(super) power_milliwatts: Option<u32>,
    /// The GPU answers, and `problem` is about its record.
    #[serde(skip)]
    pub(super) has_bad_record: bool,
    #[serde(skip)]
    pub(super) card_problem: Option<Problem>,
    /// The state that the GPU would be in if it were not sick.
    #[serde(skip)]
    pub(super) record_state: Condition,
}

/// The first four fields are `None` for a job that the caller may not see.
#[derive(Serialize)]
pub struct HolderRow {
    pub scheduler: Option<String>,
    pub job: Option<JobId>,
    pub owner: Option<String>,
    pub since: Option<String>,
    pub mode: Option<Mode>,
    pub power_watts: Option<u32>,
    pub mps: bool,
    pub ended: bool,
    #[serde(skip)]
    pub has_vanished: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    #[default]
    Idle,
    /// The GPU is idle, in a mode or under a ceiling that an operator has set.
    Pinned,
    Held,
    /// The GPU's settings differ from those that its record or `idle_mode` calls for.
    Drifted,
    /// The GPU's job has ended, but the GPU has not been put back.
    Unrestored,
    Mig,
    Unsupported,
    /// The GPU has a record, but the driver does not show the GPU.
    Unseen,
    Error,
    /// The GPU fails a health signal.
    Sick,
}

impl Condition {
    pub fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Row {
    pub(super) fn of(gpu: &GpuFacts) -> Self {
        let GpuFacts { index, minor, pci, uuid, name, mode, ecc_uncorrected, .. } = gpu.clone();
        let state = match gpu.problem {
            Some(_) => Condition::Error,
            None if gpu.is_in_mig_mode() => Condition::Mig,
            None if gpu.lacks_mode() => Condition::Unsupported,
            None => Condition::Idle,
        };
        let power_watts = gpu.power_milliwatts.map(|milliwatts| milliwatts / 1000);
        let problem = gpu.problem.as_ref().map(ToString::to_string);
        Self {
            index,
            minor,
            pci,
            uuid,
            name,
            state,
            mode,
            power_watts,
            power_milliwatts: gpu.power_milliwatts,
            ecc_uncorrected,
            problem,
            card_problem: gpu.problem.clone(),
            ..Self::default()
        }
    }

    pub(super) fn add_bad_record(&mut self, error: SpoolError) {
        self.has_bad_record = matches!(error, SpoolError::Damaged { .. }) && self.problem.is_none();
        (self.state, self.problem) = (Condition::Error, Some(error.to_string()));
    }

    pub(super) fn add_record(&mut self, mut record: Record, idle_mode: Option<Mode>) {
        // Whoever has lowered the limit may change it again, and that is no drift.
        if let Some(limit) =
            self.power_milliwatts.filter(|_| record.ceilings.lowered_milliwatts.is_some())
            && record.note_limit(limit)
            && record.is_empty()
        {
            return;
        }
        if self.state == Condition::Idle {
            self.state = match record.holders.is_empty() {
                _ if record.awaits_restore() => Condition::Unrestored,
                true => Condition::Pinned,
                false => Condition::Held,
            };
        }
        let target = record.target(idle_mode);
        let State { mode, power_milliwatts: _, accounting: _ } = target;
        (self.expected_mode, self.expected_power_watts) = (mode, target.power_watts());
        (self.baseline_mode, self.pinned_mode) = (record.baseline.mode, record.pinned_mode);
        self.pinned_power_watts = record.ceilings.pinned_milliwatts.map(|limit| limit / 1000);
        self.pci = self.pci.or(record.pci);
        self.holders.extend(
            record.holders.into_iter().map(|holder| (!holder.is_nameless(), holder)).map(
                |(is_named, holder)| HolderRow {
                    mode: holder.wants.settings.mode,
                    power_watts: holder.wants.settings.power_watts(),
                    mps: holder.wants.mps.is_some(),
                    scheduler: is_named.then_some(holder.scheduler),
                    job: is_named.then_some(holder.job),
                    owner: holder.owner,
                    since: is_named.then_some(holder.since),
                    ended: holder.ended,
                    has_vanished: holder.has_vanished,
                },
            ),
        );
    }

    pub(super) fn judge(&mut self, idle_mode: Option<Mode>, is_sick: bool) {
        if matches!(self.state, Condition::Idle | Condition::Pinned) {
            self.expected_mode = self.expected_mode.or(idle_mode);
        }
        let can_drift = matches!(self.state, Condition::Idle | Condition::Pinned | Condition::Held);
        if can_drift && !self.drifts().is_empty() {
            self.state = Condition::Drifted;
        }
        self.record_state = self.state;
        if is_sick && !matches!(self.state, Condition::Error | Condition::Unseen) {
            self.state = Condition::Sick;
        }
    }

    /// Returns the found value and the expected value of each setting where the two differ.
    pub fn drifts(&self) -> Vec<(String, String)> {
        let found = State::in_watts(self.mode, self.power_watts).words();
        let expected = State::in_watts(self.expected_mode, self.expected_power_watts).words();
        let pairs =
            found.into_iter().zip(expected).filter_map(|(found, expected)| found.zip(expected));
        pairs.filter(|(found, expected)| found != expected).collect()
    }
}
