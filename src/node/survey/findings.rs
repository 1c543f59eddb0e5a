//! The findings that come from comparing a GPU with its record.

use serde::{Deserialize, Serialize};

use super::row::{Condition, HolderRow, Row};
use crate::gpu::Vendor;
use crate::node::health::{Finding, Level, SignalName};
use crate::node::spool::{Holder, Spool};
use crate::os::output::or_dash;

const RECOVER: &str = "run gpumode recover";

/// What has gone wrong with a job that the spool still shows as running.
#[derive(Serialize, Deserialize)]
pub enum Lapse {
    /// The job's scheduler reports that the job has left this node.
    EndedJob(Holder),
    DeadDaemon(Holder),
}

impl Row {
    /// Says why the GPU's record cannot be read, if that is so.
    pub(super) fn finding_on_record(&self) -> Option<Finding> {
        let problem = self.problem.clone().filter(|_| self.card_problem.is_none())?;
        let level = if self.has_bad_record { Level::Warn } else { Level::Fail };
        Some(self.finding(SignalName::Record, level, problem, "run gpumode doctor"))
    }

    pub(super) fn finding_on_limit(&self, spool: &Spool, boot_id: &str) -> Option<Finding> {
        let (gpu, low) = (
            self.short_name(),
            spool.left_low(self.uuid.as_ref()?, boot_id, self.power_milliwatts?)?,
        );
        let command = match Vendor::of_card(self.minor) {
            Vendor::Nvidia => "nvidia-smi -pl",
            Vendor::Amd => "amd-smi set --power-cap",
        };
        let remedy = format!(
            "raise it with {command}, or accept it with gpumode set --gpus {gpu} --power none"
        );
        Some(self.finding(SignalName::Drift, Level::Warn, format!("{gpu} {low}"), &remedy))
    }

    /// Returns the findings that a hook at work on the GPU would also cause, for a moment.
    pub fn transient_findings(&self, lapses: &[Lapse]) -> Vec<Finding> {
        let gpu = self.short_name();
        let mut findings = Vec::new();
        if self.record_state == Condition::Unrestored && self.holders.is_empty() {
            findings.push(self.finding(
                SignalName::Unrestored,
                Level::Fail,
                format!("{gpu} was not put back"),
                RECOVER,
            ));
        }
        for (found, expected) in
            self.drifts().into_iter().filter(|_| self.record_state == Condition::Drifted)
        {
            let text = format!("{gpu} is {found} instead of {expected}");
            findings.push(match self.holders.is_empty() {
                true => self.finding(SignalName::Drift, Level::Warn, text, RECOVER),
                false => self.finding(
                    SignalName::Drift,
                    Level::Warn,
                    text + " under its job",
                    "find out what else changes it",
                ),
            });
        }
        // `recover` cannot put back a card that does not answer, and that card has its own finding.
        if self.card_problem.is_none() && self.state != Condition::Unseen {
            findings
                .extend(self.holders.iter().filter_map(|holder| self.finding_of(holder, lapses)));
        }
        findings
    }

    fn finding_of(&self, holder: &HolderRow, lapses: &[Lapse]) -> Option<Finding> {
        let gpu = self.short_name();
        let is_own = |other: &Holder| {
            holder.scheduler.as_ref() == Some(&other.scheduler)
                && holder.job.as_ref() == Some(&other.job)
        };
        let has_left =
            lapses.iter().any(|lapse| matches!(lapse, Lapse::EndedJob(other) if is_own(other)));
        let lacks_daemon =
            lapses.iter().any(|lapse| matches!(lapse, Lapse::DeadDaemon(other) if is_own(other)));
        let finding = if holder.has_vanished || has_left {
            self.finding(
                SignalName::EndedJob,
                Level::Warn,
                format!("a job is gone but holds {gpu}"),
                RECOVER,
            )
        } else if holder.ended && self.record_state == Condition::Mig {
            let text = format!("{gpu} went into MIG mode under a job");
            self.finding(
                SignalName::Unrestored,
                Level::Warn,
                text,
                "run gpumode recover once it is out of it",
            )
        } else if holder.ended {
            self.finding(
                SignalName::Unrestored,
                Level::Fail,
                format!("{gpu} was not put back after a job"),
                RECOVER,
            )
        } else if lacks_daemon {
            // The daemon is the user's own process, so its death must not take the node out of service.
            let text = format!("the MPS daemon of the job on {gpu} is dead");
            self.finding(
                SignalName::Mps,
                Level::Warn,
                text,
                "tell the job's owner to submit it again",
            )
        } else {
            return None;
        };
        Some(finding.naming(holder.job.as_ref().map(|id| format!("job {id}"))))
    }

    fn finding(&self, signal: SignalName, level: Level, text: String, remedy: &str) -> Finding {
        Finding {
            gpu: self.uuid.clone(),
            pci: self.pci,
            ..Finding::new(signal, level, text, remedy)
        }
    }

    fn short_name(&self) -> String {
        or_dash(self.uuid.as_ref().map(|uuid| uuid.short()))
    }
}
