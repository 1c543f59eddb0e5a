//! The node's GPUs beside their records, and all that is wrong with them.

mod cards;
mod findings;
mod row;

use serde::Serialize;

pub use cards::{Cards, Trouble};
pub use findings::Lapse;
pub use row::{Condition, HolderRow, Row};

use super::context::RunContext;
use super::health::{self, Counts, Finding, Level, xid};
use super::history;
use super::spool::SpoolError;
use crate::gpu::{GpuUuid, PciId};

/// The JSON of `status`. Its fields are a public interface.
#[derive(Default, Serialize)]
pub struct Survey {
    pub gpus: Vec<Row>,
    pub findings: Vec<Finding>,
    pub warnings: Vec<String>,
    /// These errors kept the survey from showing the whole node.
    pub errors: Vec<String>,
    #[serde(skip)]
    pub cards: Cards,
}

impl Survey {
    /// `expected` is the number of GPUs that the node should have.
    pub fn take(context: &RunContext, expected: Option<usize>) -> Self {
        let cards = Cards::read(context);
        let (gpus, boot_id) = (cards.gpus.iter().map(Row::of).collect(), cards.boot_id.clone());
        let mut survey = Self { gpus, cards, ..Self::default() };
        if let Some(problem) = survey.cards.problem.clone() {
            survey.add(Finding::new("driver", Level::Fail, problem.text, problem.remedy));
        }
        if let Err(error) = survey.add_records(context, boot_id.as_deref()) {
            survey.add(Finding::new("spool", Level::Unknown, error, "run gpumode doctor"));
        }
        if let Some(mistake) = &context.config.mistake {
            let level =
                if context.config.fatal_mistake().is_some() { Level::Unknown } else { Level::Warn };
            survey.add(Finding::new("configuration", level, mistake, "mend that file"));
        }
        if let Some((text, remedy)) = history::obstacle(&context.config.history_file) {
            survey.add(Finding::new("history", Level::Warn, text, remedy));
        }
        survey.add_health(context, expected);
        survey
    }

    /// Says why a scheduler should not count on this node's GPUs, if that is so.
    pub fn trouble(&self, expected: Option<usize>) -> Option<Trouble> {
        let failing = self.findings.iter().find(|finding| finding.level == Level::Fail);
        match (self.cards.trouble(expected), failing) {
            // `health.levels` can make the count of GPUs a mere warning.
            (Some(Trouble::Uncounted | Trouble::TooFew { .. }), None) => None,
            (
                Some(trouble @ (Trouble::Confined | Trouble::Uncounted | Trouble::TooFew { .. })),
                _,
            ) => Some(trouble),
            (trouble, failing) => {
                failing.map(|finding| Trouble::Fault(finding.to_string())).or(trouble)
            }
        }
    }

    /// Adds a finding about the whole node, which `errors` or `warnings` lists as well.
    fn add(&mut self, finding: Finding) {
        let list = if finding.level == Level::Warn { &mut self.warnings } else { &mut self.errors };
        list.push(finding.text.clone());
        self.findings.push(finding);
    }

    fn add_health(&mut self, context: &RunContext, expected: Option<usize>) {
        let (settings, is_driver_up) = (context.config.table(), self.cards.problem.is_none());
        let mut signals = self.cards.findings.clone();
        for (pci, xids) in &self.cards.xids {
            let uuid = self
                .gpus
                .iter()
                .find(|row| row.pci == Some(*pci))
                .and_then(|row| row.uuid.as_ref());
            signals.extend(xid::findings(xids, uuid, *pci, settings));
        }
        for row in &mut self.gpus {
            let is_own = |finding: &Finding| finding.gpu.is_some() && finding.gpu == row.uuid;
            let is_sick =
                signals.iter().any(|finding| finding.level == Level::Fail && is_own(finding));
            row.judge(context.config.enforced_idle_mode(), is_sick);
            self.findings.extend(row.lasting_finding(is_driver_up));
        }
        self.findings.extend(signals);
        if self.errors.is_empty() {
            let shown = self.cards.gpus.len();
            let counts = Counts { shown, in_kernel: shown + self.cards.uncounted(), expected };
            self.findings.extend(health::of_node(&counts, settings));
        }
    }

    fn add_records(
        &mut self,
        context: &RunContext,
        boot_id: Option<&str>,
    ) -> Result<(), SpoolError> {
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
            self.warnings.push(format!("a damaged record was set aside; {remedy}"));
            self.findings.push(Finding::new(
                "record",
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
