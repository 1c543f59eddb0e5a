//! What a hook does about the health of its job's GPUs.

use super::{Finding, Gate, Level, Settings, SignalName, card_name, xid};
use crate::gpu::{CardId, Gpu, GpuUuid, PciId};
use crate::node::WorkerContext;
use crate::node::event::Event;
use crate::node::spool::CardXids;
use crate::os::worker;

#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    BeforeJob,
    /// Other jobs may be working on the GPU, so it may well be hot.
    BeforeSharing,
    AfterJob,
    /// Another job may have caused the card's Xids.
    AfterSharingJob,
}

impl WorkerContext<'_> {
    pub fn health_settings(&self) -> &Settings {
        self.config.table()
    }

    /// Whether the hooks leave out the driver's fields and the kernel's log.
    pub fn skips_health_reads(&self) -> bool {
        self.health_settings().gate == Gate::Off && !self.usage_settings().is_on()
    }

    /// Reports what is wrong with one of a job's GPUs. Returns whether the gate lets the GPU pass.
    pub fn pass_gate(&self, gpu: &Gpu, moment: Moment) -> bool {
        let settings = self.health_settings();
        if settings.gate == Gate::Off {
            return true;
        }
        let _waiting = worker::waiting_for(&gpu.uuid);
        let has_been_working = moment != Moment::BeforeJob;
        let mut findings = super::of_card(gpu, settings, has_been_working, &[], self.deadline);
        findings.extend(self.report_xids(&gpu.uuid, gpu.pci, moment));
        let fails = |finding: &Finding| settings.gate == Gate::Fail && finding.level == Level::Fail;
        for finding in &findings {
            self.send(Event::HealthFinding { finding: finding.clone(), is_fault: fails(finding) });
        }
        !findings.iter().any(fails)
    }

    /// Whether a failing signal speaks against choosing this GPU. Nothing is reported.
    pub fn is_sick(&self, gpu: &Gpu) -> bool {
        let settings = self.health_settings();
        if settings.gate == Gate::Off {
            return false;
        }
        let boot_id = self.inventory.boot_id().unwrap_or_default();
        // The card is free, so it is judged as the gate will judge it before the job.
        let mut findings = super::of_card(gpu, settings, false, &[], self.deadline);
        if let Some(pci) = gpu.pci {
            let xids = self.kernel_log.peek(&boot_id).remove(&pci).unwrap_or_default();
            findings.extend(xid::findings(&xids, Some(&gpu.uuid), pci, settings));
        }
        findings.iter().any(|finding| finding.level == Level::Fail)
    }

    /// Reports a GPU that could not be opened after its job, with the Xids that may say why.
    pub fn report_lost(&self, uuid: &GpuUuid, pci: Option<PciId>, moment: Moment) {
        let text = "was lost during this job, and the job's results may be incomplete";
        let remedy = super::remedy_for_lost(Some(uuid), pci);
        let mut findings =
            vec![Finding::new(SignalName::Lost, Level::Fail, text, remedy).on(Some(uuid), pci)];
        if self.health_settings().gate != Gate::Off {
            findings.extend(self.report_xids(uuid, pci, moment));
        }
        // The restore that failed is the fault, whatever the gate is set to.
        for finding in findings {
            self.send(Event::HealthFinding { finding, is_fault: false });
        }
    }

    /// Returns the card's findings. Its other new Xids are logged, and a job is told of its own.
    fn report_xids(&self, uuid: &GpuUuid, pci: Option<PciId>, moment: Moment) -> Vec<Finding> {
        let (Some(pci), settings) = (pci, self.health_settings()) else { return Vec::new() };
        let xids = self.take_unreported_xids(pci);
        for (number, text) in xid::others(&xids, settings) {
            let text = format!("{} {text}", card_name(Some(uuid), Some(pci)));
            let card = CardId { uuid: uuid.clone(), pci: Some(pci), minor: None };
            self.send_about(
                card,
                match (moment, xid::is_applications(number)) {
                    (Moment::AfterJob, true) => Event::for_user(format!("during this job, {text}")),
                    (Moment::AfterSharingJob, true) => Event::for_user(format!(
                        "on a card that this job shares, {text}; the cause may be another job"
                    )),
                    _ => Event::for_admin(text),
                },
            );
        }
        xid::findings(&xids, Some(uuid), pci, settings)
    }

    /// Returns the card's Xids, and marks them on the spool as reported.
    fn take_unreported_xids(&self, pci: PciId) -> CardXids {
        let (boot_id, log) = (self.inventory.boot_id().unwrap_or_default(), &self.kernel_log);
        let taken =
            (!self.dry_run).then(|| log.update(&boot_id, pci, |xids| xids.unreported.clear()));
        // A spool that takes no writes must not hide a fatal Xid.
        taken
            .and_then(Result::ok)
            .unwrap_or_else(|| log.peek(&boot_id).remove(&pci).unwrap_or_default())
    }
}
