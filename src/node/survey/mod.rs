//! The node's GPUs beside their records, and all that is wrong with them.

mod cards;
mod findings;
mod hardware;
mod row;

pub use cards::Cards;
pub use findings::Lapse;
pub use row::{Condition, HolderRow, Row};

use super::context::RunContext;
use super::health::{Examination, Finding, Level, SignalName};
use super::history;
use super::mps::Installation;
use super::spool::{Record, SpoolError};
use crate::gpu::{GpuUuid, PciId};
use crate::os::files;

#[derive(Default)]
pub struct Survey {
    pub gpus: Vec<Row>,
    pub findings: Vec<Finding>,
    pub cards: Cards,
    examinations: Vec<Examination>,
    /// The seconds since the boot when the survey began.
    uptime: f64,
}

/// A reason why a scheduler should not count on the node's GPUs.
#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error("{0}")]
    Found(Finding),
    /// This says nothing about the node, only about where gpumode was run.
    #[error("some of the node's GPUs are hidden from this process; run it outside any job")]
    Confined,
}

impl Survey {
    /// The level of the gravest finding.
    pub fn level(&self) -> Option<Level> {
        self.findings.iter().map(|finding| finding.level).max()
    }

    /// `expected` is the number of GPUs that the node should have.
    pub fn take(context: &RunContext, expected: Option<usize>) -> Self {
        let (story, uptime) = (context.story_file().read(), context.uptime());
        let cards = Cards::read(context, &story);
        let (gpus, boot_id) = (cards.gpus.iter().map(Row::of).collect(), cards.boot_id.clone());
        let mut survey = Self { gpus, cards, uptime, ..Self::default() };
        survey.add_drivers_problem();
        if let Err(error) = survey.add_records(context, boot_id.as_deref()) {
            survey.findings.push(Finding::new(
                SignalName::Spool,
                Level::Unknown,
                error,
                "run gpumode doctor",
            ));
        }
        // No prolog can record its job then, so each fails.
        if let Some(error) =
            files::write_error(&context.spool.folder).filter(|_| !survey.gpus.is_empty())
        {
            let text =
                format!("the spool {} cannot be written: {error}", context.spool.folder.display());
            let remedy = "make room on its file system, and let root write there";
            survey.findings.push(Finding::new(SignalName::Spool, Level::Fail, text, remedy));
        }
        if let Some(mistake) = &context.config.mistake {
            let level =
                if context.config.fatal_mistake().is_some() { Level::Unknown } else { Level::Warn };
            survey.findings.push(Finding::new(
                SignalName::Configuration,
                level,
                mistake,
                "mend that file",
            ));
        }
        if let Some((text, remedy)) = history::obstacle(&context.config.history_file) {
            survey.findings.push(Finding::new(SignalName::History, Level::Warn, text, remedy));
        }
        if !survey.gpus.is_empty()
            && let Some(Err(unusable)) = Installation::if_offered(&context.config)
        {
            let text = format!("jobs get no MPS: {unusable}");
            survey.findings.push(Finding::new(
                SignalName::Mps,
                Level::Warn,
                text,
                unusable.remedy(),
            ));
        }
        survey.add_hardware(context, &story, expected);
        for row in &mut survey.gpus {
            let is_own = |finding: &Finding| finding.gpu.is_some() && finding.gpu == row.uuid;
            let is_sick = survey.findings.iter().any(|it| it.level == Level::Fail && is_own(it));
            row.judge(context.config.enforced_idle_mode(), is_sick);
            survey.findings.extend(row.finding_on_record());
            survey
                .findings
                .extend(boot_id.as_ref().and_then(|id| row.finding_on_limit(&context.spool, id)));
        }
        survey
    }

    /// The survey of a node that could not even be looked at.
    pub fn of(finding: Finding) -> Self {
        Self { findings: vec![finding], ..Self::default() }
    }

    /// Says why no job should be sent to this node's GPUs, if that is so.
    pub fn trouble(&self) -> Option<Trouble> {
        self.first_trouble(|finding| finding.level == Level::Fail)
    }

    /// Says why the survey may lack some of the node's GPUs, if that is so.
    pub fn gap(&self) -> Option<Trouble> {
        self.first_trouble(|finding| match finding.signal {
            SignalName::GpuCount => finding.gpu.is_none(),
            SignalName::Driver | SignalName::Lost => finding.level > Level::Warn,
            _ => false,
        })
    }

    fn first_trouble(&self, is_trouble: fn(&&Finding) -> bool) -> Option<Trouble> {
        match self.cards.is_confined() && self.cards.problem.is_none() {
            true => Some(Trouble::Confined),
            false => self.findings.iter().find(is_trouble).cloned().map(Trouble::Found),
        }
    }

    /// Lists what has kept the survey from showing the whole node.
    pub fn errors(&self) -> Vec<String> {
        use SignalName::{Configuration, Driver, Spool};
        let errors = self.findings.iter().filter(|finding| {
            matches!(finding.signal, Driver | Spool | Configuration) && finding.level > Level::Warn
        });
        errors.map(|finding| finding.text.clone()).collect()
    }

    /// Lists the other findings about gpumode's own files and work.
    pub fn warnings(&self) -> Vec<String> {
        let warning = |Finding { signal, level, gpu, text, remedy, .. }: &Finding| match signal {
            SignalName::Configuration if *level == Level::Warn => Some(text.clone()),
            SignalName::History | SignalName::State | SignalName::Site | SignalName::Doubt => {
                Some(text.clone())
            }
            SignalName::Record if gpu.is_none() => Some(format!("{text}; {remedy}")),
            _ => None,
        };
        self.findings.iter().filter_map(warning).collect()
    }

    fn add_records(
        &mut self,
        context: &RunContext,
        boot_id: Option<&str>,
    ) -> Result<(), SpoolError> {
        for job in boot_id.iter().flat_map(|id| context.spool.running_mig_jobs(id)) {
            for card in job.cards() {
                // The job has no record, and wants nothing of its card.
                let mut record = Record::of_card(card.clone(), &job.boot_id);
                record.holders.push(job.holder.clone());
                self.row_of(card.uuid.clone(), card.pci).add_record(record, None);
            }
        }
        for uuid in context.spool.list()? {
            match context.spool.peek(&uuid) {
                Ok(Some(record)) if boot_id.is_none_or(|id| !record.is_from_earlier_boot(id)) => {
                    self.row_of(uuid, record.pci).add_record(record, context.config.idle_mode);
                }
                Ok(_) => {}
                Err(error) => self.row_of(uuid, None).add_bad_record(error),
            }
        }
        for path in context.spool.list_damaged()? {
            let remedy = format!("check its GPU, then delete {}", path.display());
            self.findings.push(Finding::new(
                SignalName::Record,
                Level::Warn,
                "a damaged record was set aside",
                remedy,
            ));
        }
        Ok(())
    }

    /// NVML orders cards by PCI id. So where the kernel does not name a card that fails to open, its
    /// neighbours show whether it can be the card at `pci`. Returns the only row that can.
    fn silent_row_at(&self, pci: PciId) -> Option<usize> {
        let cards = &self.cards.gpus;
        let fits = |&position: &usize| {
            self.gpus[position].uuid.is_none()
                && cards[..position].iter().filter_map(|card| card.pci).all(|other| other < pci)
                && cards[position..].iter().filter_map(|card| card.pci).all(|other| other > pci)
        };
        let mut positions = (0..cards.len()).filter(fits);
        positions.next().filter(|_| positions.next().is_none())
    }

    /// Finds or adds a GPU's row. A lost GPU may be known only by its PCI id.
    fn row_of(&mut self, uuid: GpuUuid, pci: Option<PciId>) -> &mut Row {
        let is_own = |row: &Row| {
            row.uuid.as_ref().map_or(pci.is_some() && row.pci == pci, |own| *own == uuid)
        };
        let position = self.gpus.iter().position(is_own).or_else(|| self.silent_row_at(pci?));
        let position = position.unwrap_or_else(|| {
            self.gpus.push(Row { state: Condition::Unseen, ..Row::default() });
            self.gpus.len() - 1
        });
        let row = &mut self.gpus[position];
        row.uuid = Some(uuid);
        row
    }
}
