//! One GPU in a survey. The fields are a public interface.

use serde::{Deserialize, Serialize};

use crate::gpu::{EccCounter, EccKind, GpuError, GpuUuid, Machine, PciId};
use crate::job::JobId;
use crate::mode::Mode;
use crate::spool::{Record, SpoolError};

#[derive(Default, Serialize, Deserialize)]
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
    /// Since the driver was loaded, or the count was cleared.
    pub ecc_uncorrected: Option<u64>,
    pub holders: Vec<HolderRow>,
    pub problem: Option<String>,
    /// The problem is only with its record.
    #[serde(skip)]
    pub has_bad_record: bool,
}

#[derive(Serialize, Deserialize)]
pub struct HolderRow {
    pub scheduler: String,
    pub job: JobId,
    pub owner: Option<String>,
    pub since: String,
    pub mode: Option<Mode>,
    pub power_watts: Option<u32>,
    pub mps: bool,
    pub ended: bool,
    #[serde(skip)]
    pub has_vanished: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    #[default]
    Idle,
    /// Idle, in a mode that an operator has set.
    Pinned,
    Held,
    /// Not in the state it should be in.
    Drifted,
    /// Its job has ended, but it has not been put back.
    Unrestored,
    Mig,
    Unsupported,
    /// Has a record, but the driver does not show it.
    Unseen,
    Error,
}

impl Condition {
    pub fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Row {
    pub(super) fn read(machine: &Machine, index: u32) -> Self {
        let mut row = Self { index: Some(index), ..Self::default() };
        if let Err(error) = row.read_gpu(machine, index) {
            row.fail(error);
        }
        row
    }

    fn read_gpu(&mut self, machine: &Machine, index: u32) -> Result<(), GpuError> {
        let gpu = machine.at(index)?;
        (self.uuid, self.minor, self.pci) = (Some(gpu.uuid.clone()), gpu.minor, gpu.pci);
        self.name = gpu.name();
        let limit = gpu.read("power limit", |device| device.power_limit());
        self.power_watts = limit.ok().flatten().map(|milliwatts| milliwatts / 1000);
        let errors = gpu.read("ECC errors", |device| {
            device.ecc_errors(EccKind::Uncorrected, EccCounter::Volatile)
        });
        self.ecc_uncorrected = errors.ok().flatten();
        if gpu.is_in_mig_mode()? {
            self.state = Condition::Mig;
            return Ok(());
        }
        self.mode = gpu.read("mode", |device| device.mode())?;
        if self.mode.is_none() {
            self.state = Condition::Unsupported;
        }
        Ok(())
    }

    fn fail(&mut self, problem: impl ToString) {
        self.state = Condition::Error;
        self.problem = Some(problem.to_string());
    }

    pub(super) fn add_bad_record(&mut self, error: SpoolError) {
        self.has_bad_record = matches!(error, SpoolError::Damaged { .. }) && self.problem.is_none();
        self.fail(error);
    }

    pub(super) fn add_record(&mut self, record: Record, idle_mode: Option<Mode>) {
        if self.state == Condition::Idle {
            self.state = match record.holders.is_empty() {
                _ if record.awaits_restore() => Condition::Unrestored,
                true => Condition::Pinned,
                false => Condition::Held,
            };
        }
        let target = record.target(idle_mode);
        (self.expected_mode, self.expected_power_watts) = (target.mode, target.power_watts());
        (self.baseline_mode, self.pinned_mode) = (record.baseline.mode, record.pinned_mode);
        self.pci = self.pci.or(record.pci);
        self.holders.extend(record.holders.into_iter().map(|holder| HolderRow {
            mode: holder.wants.mode,
            power_watts: holder.wants.power_watts(),
            mps: holder.wants.mps.is_some(),
            scheduler: holder.scheduler,
            job: holder.job,
            owner: holder.owner,
            since: holder.since,
            ended: holder.ended,
            has_vanished: holder.has_vanished,
        }));
    }

    pub(super) fn judge(&mut self, idle_mode: Option<Mode>) {
        if self.state == Condition::Idle {
            self.expected_mode = idle_mode;
        }
        let can_drift = matches!(self.state, Condition::Idle | Condition::Pinned | Condition::Held);
        if can_drift && !self.drifts().is_empty() {
            self.state = Condition::Drifted;
        }
    }

    /// Each setting that is not as it should be, as it is and as it should be.
    pub fn drifts(&self) -> Vec<(String, String)> {
        let modes = self.mode.zip(self.expected_mode).map(|(a, b)| (a.to_string(), b.to_string()));
        let watts = self
            .power_watts
            .zip(self.expected_power_watts)
            .map(|(a, b)| (format!("{a}W"), format!("{b}W")));
        modes.into_iter().chain(watts).filter(|(found, expected)| found != expected).collect()
    }
}
