//! The node's GPUs beside their records: what `status`, `check` and `metrics` show.

mod row;

use serde::{Deserialize, Serialize};

pub use row::{Condition, HolderRow, Row};

use crate::environment::Environment;
use crate::gpu::{GpuError, GpuUuid, Inventory, Machine};
use crate::parallel;
use crate::scheduler::Scheduler;
use crate::scheduler::slurm::{Slurm, controller};
use crate::site::Site;
use crate::spool::{Doubt, Holder, SpoolError};
use crate::worker::Sender;

/// The JSON of `status`. Its fields are a public interface.
#[derive(Default, Serialize)]
pub struct Survey {
    pub gpus: Vec<Row>,
    pub warnings: Vec<String>,
    /// What kept it from showing everything.
    pub errors: Vec<String>,
    /// The driver failed or hung, so the node may well be at fault.
    #[serde(skip)]
    pub has_bad_driver: bool,
    /// How many GPUs the kernel has, that NVML does not count.
    #[serde(skip)]
    pub uncounted: usize,
    /// Jobs that hold GPUs though their scheduler says that they are over.
    #[serde(skip)]
    pub gone: Vec<Holder>,
    /// Why prologs cannot work out jobs' GPUs. It is among the warnings too.
    #[serde(skip)]
    pub doubt: Option<String>,
}

#[derive(Serialize, Deserialize)]
enum Finding {
    Boot(String),
    Gone(Vec<Holder>),
    Uncounted(usize),
    Doubt(String),
    Gpu(Row),
    Error(String),
}

impl Survey {
    pub fn take(site: &Site, asks_scheduler: bool) -> Self {
        let (findings, finished) = site.with_machine(|machine, findings| {
            if let Err(error) = look(site, asks_scheduler, machine, findings) {
                findings.send(Finding::Error(error.to_string()));
            }
        });
        let mut survey = Self::default();
        let mut boot_id = None;
        for finding in findings {
            match finding {
                Finding::Boot(id) => boot_id = Some(id),
                Finding::Gone(holders) => survey.gone = holders,
                Finding::Uncounted(count) => survey.uncounted = count,
                Finding::Doubt(cause) => survey.doubt = Some(cause),
                Finding::Gpu(row) => survey.gpus.push(row),
                Finding::Error(error) => survey.errors.push(error),
            }
        }
        survey.gpus.sort_by_key(|row| row.index);
        survey.errors.extend(finished.err().map(|error| error.to_string()));
        survey.has_bad_driver = !survey.errors.is_empty();
        if let Err(error) = survey.add_records(site, boot_id.as_deref()) {
            survey.errors.push(error.to_string());
        }
        survey.warnings.extend(
            survey.doubt.iter().map(|cause| format!("jobs' GPUs are left as they are: {cause}")),
        );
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
        let place =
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
        &mut self.gpus[place]
    }
}

fn look(
    site: &Site,
    asks_scheduler: bool,
    machine: &Machine,
    findings: &Sender<Finding>,
) -> Result<(), GpuError> {
    let boot_id = machine.boot_id()?;
    findings.send(Finding::Boot(boot_id.clone()));
    if asks_scheduler {
        let holders = site.spool.live_holders(&boot_id);
        findings.send(Finding::Gone(controller::gone(holders, &site.config.slurm, site.deadline)));
    }
    if machine.is_nvidia()? {
        findings.send(Finding::Uncounted(if machine.is_confined() {
            0
        } else {
            machine.uncounted()?
        }));
        let indexes = Vec::from_iter(0..machine.count()?);
        parallel::map(&indexes, |index| findings.send(Finding::Gpu(Row::read(machine, *index))));
    }
    lasting_doubt(site, machine).into_iter().for_each(|cause| findings.send(Finding::Doubt(cause)));
    Ok(())
}

/// The doubt that a hook last had, unless the same question now has an answer.
fn lasting_doubt(site: &Site, machine: &Machine) -> Option<String> {
    let Doubt { cause, variables } = site.spool.doubt()?;
    if variables.is_empty() {
        return Some(cause);
    }
    let environment = Environment::of(variables);
    let (config, slurm) = (&site.config, Slurm { environment: &environment });
    slurm.claim(config, machine).err().map(|error| error.to_string())
}
