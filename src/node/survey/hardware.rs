//! The findings about the hardware: of the cards that answer, of those that do not, and of the node.

use super::Survey;
use super::row::Condition;
use crate::gpu::{DriverError, GpuUuid, PciId};
use crate::node::audit;
use crate::node::context::RunContext;
use crate::node::health::gpu_count::{self, Counts};
use crate::node::health::{
    self, Examination, Finding, Level, Need, Presence, Settings, SignalName, Story, examiner,
};
use crate::os::clock;

impl Survey {
    /// Adds the finding for a driver that has failed or hung.
    pub(super) fn add_drivers_problem(&mut self) {
        if let Some(problem) = self.cards.problem.clone() {
            // A file server or a name service that stalls says nothing about the GPUs.
            let level = if self.cards.has_stalled { Level::Unknown } else { Level::Fail };
            let needs =
                (problem.cause == Some(DriverError::VersionMismatch)).then_some(Need::Reset);
            self.findings.push(
                Finding::new(SignalName::Driver, level, problem.text, problem.remedy)
                    .needing(needs),
            );
        }
    }

    pub(super) fn add_hardware(
        &mut self,
        context: &RunContext,
        story: &Story,
        expected: Option<usize>,
    ) {
        let settings: &Settings = context.config.table();
        self.examinations = std::mem::take(&mut self.cards.examinations);
        self.examine_silent_cards(story, settings);
        let (now, level_of_repeats) =
            (clock::unix_seconds(), settings.level_named(SignalName::Repeats));
        self.findings.extend(
            self.examinations.iter().flat_map(|look| story.verdict_on(look, now, level_of_repeats)),
        );

        self.findings.extend(health::of_fabric(&self.cards.log, settings));
        if self.errors().is_empty() {
            let shown = self.cards.gpus.len();
            let counts = Counts { shown, in_kernel: shown + self.cards.uncounted(), expected };
            self.findings.extend(
                gpu_count::shortfall(&counts, self.cards.vendor)
                    .and_then(|it| settings.finding(&gpu_count::SIGNAL, it)),
            );
        }
    }

    /// Whether the driver has shown this process every card that it has.
    pub fn is_whole(&self) -> bool {
        self.cards.problem.is_none() && !self.cards.is_confined()
    }

    /// Such a card is known from the driver's count, from a record, from the kernel's log, or from the story.
    fn examine_silent_cards(&mut self, story: &Story, settings: &Settings) {
        let vendor = self.cards.vendor;
        for place in 0..self.gpus.len() {
            let row = &self.gpus[place];
            let (problem, is_unseen) = (row.card_problem.clone(), row.state == Condition::Unseen);
            if problem.is_some() || (is_unseen && self.cards.problem.is_none()) {
                let look = self.examination_of((row.uuid.clone(), row.pci), settings);
                look.add(match problem {
                    Some(problem) if problem.is_denial => Finding::new(
                        SignalName::Lost,
                        Level::Fail,
                        format!("does not answer: {problem}"),
                        &problem.remedy,
                    ),
                    Some(problem) => {
                        examiner::unanswering(problem.cause.as_ref(), &problem, look, vendor)
                    }
                    None => examiner::lost("has a record, but the driver does not show it", look),
                });
            }
        }
        let is_short = self.is_whole() && self.cards.count_without_partitions() < story.most_cards;
        let are_all_named = self.is_whole() && self.cards.gpus.iter().all(|gpu| gpu.uuid.is_some());
        let installed = story.installed_cards().map(|(gpu, card)| (Some(gpu.clone()), card.pci));
        let with_findings = story.findings().map(|finding| (finding.gpu.clone(), finding.pci));
        for names in installed.chain(with_findings).filter(|names| *names != (None, None)) {
            let is_shown =
                self.cards.gpus.iter().any(|gpu| names.0.is_some() && gpu.uuid == names.0);
            let is_installed = names
                .0
                .as_ref()
                .and_then(|gpu| story.card(gpu))
                .is_some_and(|card| card.pci.is_some());
            let look = self.examination_of(names, settings);
            if is_shown || matches!(look.presence, Presence::Answers(_)) {
                continue;
            }
            if is_short && is_installed {
                settings
                    .finding(&gpu_count::SIGNAL, gpu_count::missing())
                    .into_iter()
                    .for_each(|it| look.add(it));
            } else if are_all_named && look.findings.is_empty() {
                (look.presence, look.unknown) = (Presence::Removed, Vec::new());
            }
        }
        for pci in Vec::from_iter(self.cards.log.cards.keys().copied()) {
            self.examination_of((None, Some(pci)), settings);
        }
    }

    /// Finds a card's examination, or starts that of a silent card.
    fn examination_of(
        &mut self,
        names: (Option<GpuUuid>, Option<PciId>),
        settings: &Settings,
    ) -> &mut Examination {
        let is_own =
            |look: &Examination| names != (None, None) && look.is_about(names.0.as_ref(), names.1);
        let place = self.examinations.iter().position(is_own).unwrap_or_else(|| {
            // The Xids in a slot are those of the card that is in it now.
            let is_taken = self.examinations.iter().any(|look| look.pci == names.1);
            let xids = self.cards.log.of(names.1.filter(|_| !is_taken));
            let time = (self.cards.boot_id.as_deref().unwrap_or_default(), self.uptime);
            self.examinations.push(examiner::of_silent_card(names, &xids, time, settings));
            self.examinations.len() - 1
        });
        &mut self.examinations[place]
    }

    /// Stores what the survey has found. Returns a finding if that will not outlast a reboot.
    /// `is_usual_count` is false if the caller has its own idea of how many cards there should be.
    pub fn remember(&self, context: &RunContext, is_usual_count: bool) -> Option<Finding> {
        let story_exists = || context.story_file().read().most_cards > 0;
        // A job's cgroup makes cards look lost, and a node without GPUs has no story.
        if self.cards.is_confined() || !(context.may_have_gpus() || story_exists()) {
            return None;
        }
        use SignalName::{Driver, GpuCount, Nvlinks, Nvswitch};
        let is_nodes = |it: &&Finding| {
            (it.gpu.is_none() && it.pci.is_none())
                && matches!(it.signal, Driver | GpuCount | Nvlinks | Nvswitch)
        };
        let can_count = is_usual_count && self.errors().is_empty();
        let of_node = Examination {
            boot_id: self.cards.boot_id.clone()?,
            uptime: self.uptime,
            findings: self
                .findings
                .iter()
                .filter(is_nodes)
                .filter(|it| can_count || it.signal != GpuCount)
                .cloned()
                .collect(),
            unknown: Vec::from_iter((!can_count).then_some(GpuCount)),
            ..Examination::default()
        };
        let of_cards =
            self.examinations.iter().filter(|look| look.gpu.is_some() || look.pci.is_some());
        let count_cards = |story: &mut Story| {
            story.most_cards = story.most_cards.max(self.cards.count_without_partitions())
        };
        let error = audit::remember(context, of_cards.chain([&of_node]), count_cards)?;
        let text = format!("the cards' past will be forgotten at the next reboot: {error}");
        Some(Finding::new(
            SignalName::State,
            Level::Warn,
            text,
            "let root write there, or set state_dir",
        ))
    }
}
