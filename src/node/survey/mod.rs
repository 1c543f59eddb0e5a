//! The node's GPUs beside their records: what `status`, `check` and `metrics` show.

mod cards;
mod row;

use serde::Serialize;

pub use cards::{Cards, Trouble};
pub use row::{Condition, HolderRow, Row};

use super::site::Site;
use super::spool::SpoolError;
use crate::gpu::GpuUuid;

/// The JSON of `status`. Its fields are a public interface.
#[derive(Default, Serialize)]
pub struct Survey {
    pub gpus: Vec<Row>,
    pub warnings: Vec<String>,
    /// These errors kept the survey from showing the whole node.
    pub errors: Vec<String>,
    #[serde(skip)]
    pub cards: Cards,
}

impl Survey {
    pub fn take(site: &Site) -> Self {
        let cards = Cards::read(site);
        let (gpus, boot_id) = (cards.gpus.iter().map(Row::of).collect(), cards.boot_id.clone());
        let errors = cards.problem.iter().map(ToString::to_string).collect();
        let mut survey = Self { gpus, warnings: Vec::new(), errors, cards };
        if let Err(error) = survey.add_records(site, boot_id.as_deref()) {
            survey.errors.push(error.to_string());
        }
        match site.config.fatal_mistake() {
            Some(mistake) => survey.errors.push(mistake.to_owned()),
            None => survey.warnings.extend(site.config.mistake.iter().map(ToString::to_string)),
        }
        survey.gpus.iter_mut().for_each(|row| row.judge(site.config.idle_mode));
        survey
    }

    fn add_records(&mut self, site: &Site, boot_id: Option<&str>) -> Result<(), SpoolError> {
        for uuid in site.spool.list()? {
            match site.spool.peek(&uuid) {
                Ok(Some(record)) if boot_id.is_none_or(|id| !record.is_void(id)) => {
                    self.row_of(uuid).add_record(record, site.config.idle_mode);
                }
                Ok(_) => {}
                Err(error) => self.row_of(uuid).add_bad_record(error),
            }
        }
        for path in site.spool.list_damaged()? {
            let path = path.display();
            self.warnings
                .push(format!("a damaged record was set aside; check its GPU, then delete {path}"));
        }
        Ok(())
    }

    fn row_of(&mut self, uuid: GpuUuid) -> &mut Row {
        let position =
            self.gpus.iter().position(|row| row.uuid.as_ref() == Some(&uuid)).unwrap_or_else(
                || {
                    self.gpus.push(Row {
                        uuid: Some(uuid),
                        state: Condition::Unseen,
                        ..Row::default()
                    });
                    self.gpus.len() - 1
                },
            );
        &mut self.gpus[position]
    }
}
