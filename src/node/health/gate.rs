//! What a hook does about the health of its job's GPUs.

use std::collections::BTreeSet;

use super::news::{self, JobsTime};
use super::{Examination, Finding, Gate, Level, Settings, SignalName, card_name, examiner, xid};
use crate::gpu::{CardId, DriverError, Gpu, GpuError, GpuRef, GpuUuid, PciId};
use crate::job::Outcome;
use crate::node::WorkerContext;
use crate::node::event::{Event, Message};
use crate::node::outcome::Strictness;
use crate::node::spool::CardXids;
use crate::os::{clock, parallel};

#[derive(Clone, Copy)]
pub enum Moment<'a> {
    BeforeJob,
    /// Other jobs may be working on the GPU, so it may well be hot.
    BeforeSharing,
    AfterJob(JobsTime<'a>),
    /// The job's owner has been told already, or the card may not be the job's.
    WithoutOwner,
}

impl WorkerContext<'_> {
    pub fn health_settings(&self) -> &Settings {
        self.config.table()
    }

    /// Whether the hooks leave out the driver's fields and the kernel's log.
    pub fn skips_health_reads(&self) -> bool {
        self.health_settings().gate == Gate::Off && !self.usage_settings().is_on()
    }

    /// Stores what is new in the kernel's log, while the spool still shows whose jobs are on the cards.
    pub fn catch_up_with_kernel_log(&self) {
        if !self.skips_health_reads() && self.inventory.may_have_gpus() {
            self.examiner.kernel_log.xids(&self.examiner.boot_id());
        }
    }

    /// Reports what is wrong with one of a job's GPUs. Returns whether the gate lets the GPU pass.
    pub fn pass_gate(&self, gpu: &Gpu, moment: Moment) -> bool {
        let gate = self.health_settings().gate;
        if gate == Gate::Off {
            return true;
        }
        let look = self.examiner.examine(gpu, !matches!(moment, Moment::BeforeJob), &[]);
        !self.report_examination(look, moment, gate == Gate::Fail)
    }

    /// Setting a card can cause an Xid too. So a card that has been through the gate goes through it again,
    /// if the log has said more of it since.
    pub fn pass_gate_again(&self, gpu: &Gpu) -> bool {
        !self.examiner.kernel_log.has_news_of(gpu.pci) || self.pass_gate(gpu, Moment::BeforeSharing)
    }

    /// Whether a failing signal speaks against choosing this GPU. Only the story hears of it.
    pub fn is_sick(&self, gpu: &Gpu) -> bool {
        // The card is free, so it is judged as the gate will judge it before the job.
        self.health_settings().gate != Gate::Off
            && self
                .judge(self.examiner.examine(gpu, false, &[]))
                .iter()
                .any(|it| it.level == Level::Fail)
    }

    /// Reports a GPU that gives `error` in place of an answer, with the Xids that may say why. The
    /// error itself is the fault, whatever the gate is set to.
    pub fn report_silent(
        &self,
        names: (Option<GpuUuid>, Option<PciId>),
        error: &GpuError,
        moment: Moment,
    ) {
        let (boot_id, settings) = (self.examiner.boot_id(), self.health_settings());
        let xids = (settings.gate != Gate::Off)
            .then(|| self.examiner.kernel_log.xids(&boot_id).of(names.1));
        let time = (&*boot_id, self.inventory.uptime());
        let mut look = examiner::of_silent_card(names, &xids.unwrap_or_default(), time, settings);
        let cause = error.cause().cloned().unwrap_or(DriverError::NotFound);
        look.add(examiner::unanswering(Some(&cause), &cause, &look, self.inventory.vendor()));
        self.report_examination(look, moment, false);
    }

    /// A prolog could not find its job's cards, perhaps because one was lost between jobs. This reports
    /// each card that the kernel has had in this boot, and that does not answer.
    pub fn report_silent_cards(&self) {
        let (log, story) =
            (self.examiner.kernel_log.xids(&self.examiner.boot_id()), self.examiner.story());
        let in_kernel = self.inventory.kernel_cards();
        let with_xids =
            log.cards.iter().filter(|(_, xids)| xids.has_dropped_out || !xids.standing.is_empty());
        let places = BTreeSet::from_iter(
            in_kernel.iter().map(|card| card.pci).chain(with_xids.map(|(pci, _)| *pci)),
        );
        let remembered = story.installed_cards().filter_map(|(_, card)| card.pci);
        parallel::map(&places | &remembered.collect(), |pci| {
            let Err(error) = self.inventory.find(&GpuRef::Pci(pci)) else { return };
            let is_hidden =
                error.is_denial() || (error.is_unknown_name() && self.inventory.is_confined());
            // A card that only the story knows may have been taken out on purpose.
            let is_due = places.contains(&pci) || error.cause() == Some(&DriverError::Lost);
            if matches!(error, GpuError::Open { .. }) && is_due && !is_hidden {
                let by_kernel =
                    in_kernel.iter().find(|card| card.pci == pci).and_then(|it| it.uuid.as_ref());
                let gpu = by_kernel.or(story.card_at(pci)).cloned();
                self.report_silent((gpu, Some(pci)), &error, Moment::WithoutOwner);
            }
        });
    }

    /// Sends the examination on for the story, and returns all that stands against its card.
    fn judge(&self, look: Examination) -> Vec<Finding> {
        let level_of_repeats = self.health_settings().level_named(SignalName::Repeats);
        let findings =
            self.examiner.story().verdict_on(&look, clock::unix_seconds(), level_of_repeats);
        // With the gate off the log was not read, and the story must not take that for a clean bill.
        if self.health_settings().gate != Gate::Off {
            self.send(Event::Examined(look.into()));
        }
        findings
    }

    /// Tells the administrator of each finding and each new Xid, and tells the job's owner once. Returns
    /// whether a finding is a fault, which only one of a gate that `may_fail` can be.
    fn report_examination(&self, look: Examination, moment: Moment, may_fail: bool) -> bool {
        let (name, pci) = (card_name(look.gpu.as_ref(), look.pci), look.pci);
        let card = look.gpu.clone().map(|uuid| CardId { uuid, pci, minor: None });
        let findings = self.judge(look);
        let is_fault = |finding: &Finding| may_fail && finding.level == Level::Fail;
        for finding in &findings {
            self.send(Event::HealthFinding {
                finding: finding.clone(),
                is_fault: is_fault(finding),
            });
        }
        let xids = self.take_unreported_xids(pci);
        for &number in xids.unreported.keys() {
            if findings.iter().all(|finding| Some(finding.signal) != xid::signal_of(number)) {
                let text = format!("{name} has had {}", xid::describe(number, &xids.unreported));
                self.send(Event::for_admin(text).about(card.clone()));
            }
        }
        let has_fault = findings.iter().any(is_fault);
        let is_kept_off =
            has_fault && Strictness::of(self.config).effect_of_fault() != Outcome::Done;
        let news = match moment {
            Moment::BeforeJob | Moment::BeforeSharing => {
                news::before_job(&name, &findings, is_kept_off)
            }
            Moment::AfterJob(time) => news::after_job(&name, &findings, &xids.since_boot, time),
            Moment::WithoutOwner => None,
        };
        news.into_iter().for_each(|text| {
            self.send(Event::HealthNews(Message { card: card.clone(), ..Message::new(text) }))
        });
        has_fault
    }

    /// Returns the card's Xids, and marks those as reported that were not yet.
    fn take_unreported_xids(&self, pci: Option<PciId>) -> CardXids {
        if self.health_settings().gate == Gate::Off {
            return CardXids::default();
        }
        let (boot_id, log) = (self.examiner.boot_id(), &self.examiner.kernel_log);
        let xids = log.xids(&boot_id).of(pci);
        if let Some(pci) = pci.filter(|_| !xids.unreported.is_empty()) {
            // If this write fails, the next hook reports them again.
            let _ = log.update(&boot_id, |log| {
                let own = log.cards.entry(pci).or_default();
                own.unreported.retain(|number, count| xids.unreported.get(number) < Some(&*count));
            });
        }
        xids
    }
}
