//! `gpumode status`

use anstyle::{AnsiColor, Style};
use serde::{Deserialize, Serialize};

use super::{FAILURE, device_file};
use crate::gpu::{GpuError, GpuUuid, Inventory, Machine, PciId};
use crate::job::JobId;
use crate::mode::Mode;
use crate::output::{self, Table, or_dash};
use crate::site::Site;
use crate::spool::{Record, SpoolError};
use crate::text;
use crate::worker::Sender;

/// The JSON document. Its fields are a public interface.
#[derive(Default, Serialize)]
struct Status {
    gpus: Vec<Row>,
    warnings: Vec<String>,
    /// What kept it from showing everything.
    errors: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Row {
    index: Option<u32>,
    minor: Option<u32>,
    uuid: Option<GpuUuid>,
    pci: Option<PciId>,
    name: Option<String>,
    state: State,
    mode: Option<Mode>,
    expected_mode: Option<Mode>,
    baseline_mode: Option<Mode>,
    holders: Vec<HolderRow>,
    problem: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct HolderRow {
    scheduler: String,
    job: JobId,
    owner: Option<String>,
    since: String,
    mode: Option<Mode>,
    ended: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum State {
    #[default]
    Idle,
    Held,
    /// Not in the mode it should be in.
    Drifted,
    /// Its job has ended, but putting it back failed.
    Unrestored,
    Mig,
    Unsupported,
    /// Has a record, but the driver does not show it.
    Unseen,
    Error,
}

#[derive(Serialize, Deserialize)]
enum Finding {
    Boot(String),
    Gpu(Row),
    Error(String),
}

pub fn run(json: bool, site: &Site) -> u8 {
    let status = match &site.config_error {
        Some(error) => Status { errors: vec![error.to_string()], ..Status::default() },
        None => Status::gather(site),
    };
    if json {
        output::print(serde_json::to_string_pretty(&status).unwrap_or_default());
    } else {
        status.print_table();
        let problems = status.gpus.iter().filter_map(|row| row.problem.as_ref());
        problems.chain(&status.warnings).for_each(output::complain);
    }
    status.errors.iter().for_each(output::complain);
    if status.errors.is_empty() { 0 } else { FAILURE }
}

fn read_gpus(machine: &Machine, findings: &Sender<Finding>) -> Result<(), GpuError> {
    findings.send(Finding::Boot(machine.boot_id()?));
    if machine.is_nvidia()? {
        for index in 0..machine.count()? {
            let mut row = Row { index: Some(index), ..Row::default() };
            if let Err(error) = row.read_gpu(machine, index) {
                row.fail(error);
            }
            findings.send(Finding::Gpu(row));
        }
    }
    Ok(())
}

impl Status {
    fn gather(site: &Site) -> Self {
        let (findings, finished) = site.with_machine(|machine, findings| {
            if let Err(error) = read_gpus(machine, findings) {
                findings.send(Finding::Error(error.to_string()));
            }
        });
        let mut status = Self::default();
        let mut boot_id = None;
        for finding in findings {
            match finding {
                Finding::Boot(id) => boot_id = Some(id),
                Finding::Gpu(row) => status.gpus.push(row),
                Finding::Error(error) => status.errors.push(error),
            }
        }
        status.errors.extend(finished.err().map(|error| error.to_string()));
        if let Err(error) = status.add_records(site, boot_id.as_deref()) {
            status.errors.push(error.to_string());
        }
        for row in &mut status.gpus {
            row.judge(site.config.idle_mode);
        }
        status
    }

    fn add_records(&mut self, site: &Site, boot_id: Option<&str>) -> Result<(), SpoolError> {
        for uuid in site.spool.list()? {
            match site.spool.peek(&uuid) {
                Ok(Some(record)) if boot_id.is_none_or(|id| !record.is_void(id)) => {
                    self.row_of(uuid).add_record(record, site.config.idle_mode);
                }
                Ok(_) => {}
                Err(error) => self.row_of(uuid).fail(error),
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
        let place = self
            .gpus
            .iter()
            .position(|row| row.uuid.as_ref() == Some(&uuid))
            .unwrap_or_else(|| {
                self.gpus.push(Row { uuid: Some(uuid), state: State::Unseen, ..Row::default() });
                self.gpus.len() - 1
            });
        &mut self.gpus[place]
    }

    fn print_table(&self) {
        if self.gpus.is_empty() {
            if self.errors.is_empty() {
                output::print("This node has no NVIDIA GPU.");
            }
            return;
        }
        let mut table =
            Table::new(&["GPU", "DEVICE", "UUID", "NAME", "MODE", "BASELINE", "STATE", "JOBS"]);
        for row in &self.gpus {
            table.add(row.state.style(), &row.cells());
        }
        table.print();
    }
}

impl Row {
    fn read_gpu(&mut self, machine: &Machine, index: u32) -> Result<(), GpuError> {
        let gpu = machine.at(index)?;
        (self.uuid, self.minor, self.pci) = (Some(gpu.uuid.clone()), gpu.minor, gpu.pci);
        self.name = gpu.name();
        match gpu.mode() {
            Err(GpuError::Modeless { .. }) if gpu.is_in_mig_mode()? => self.state = State::Mig,
            Err(GpuError::Modeless { .. }) => self.state = State::Unsupported,
            mode => self.mode = Some(mode?),
        }
        Ok(())
    }

    fn fail(&mut self, problem: impl ToString) {
        self.state = State::Error;
        self.problem = Some(problem.to_string());
    }

    fn add_record(&mut self, record: Record, idle_mode: Option<Mode>) {
        if self.state == State::Idle {
            self.state = if record.awaits_restore() { State::Unrestored } else { State::Held };
        }
        self.pci = self.pci.or(record.pci);
        self.expected_mode = Some(record.target(idle_mode));
        self.baseline_mode = Some(record.baseline.mode);
        self.holders.extend(record.holders.into_iter().map(|holder| HolderRow {
            scheduler: holder.scheduler,
            job: holder.job,
            owner: holder.owner,
            since: holder.since,
            mode: holder.wants.mode,
            ended: holder.ended,
        }));
    }

    fn judge(&mut self, idle_mode: Option<Mode>) {
        if self.state == State::Idle {
            self.expected_mode = idle_mode;
        }
        let has_drifted = self.expected_mode.is_some_and(|expected| self.mode != Some(expected));
        if has_drifted && matches!(self.state, State::Idle | State::Held) {
            self.state = State::Drifted;
        }
    }

    fn cells(&self) -> [String; 8] {
        let job = |holder: &HolderRow| match &holder.owner {
            Some(owner) => format!("{} ({})", holder.job, text::escaped(owner)),
            None => holder.job.to_string(),
        };
        let jobs: Vec<String> = self.holders.iter().map(job).collect();
        // Long enough to tell GPUs apart, and accepted wherever a UUID is.
        let short_uuid =
            self.uuid.as_ref().map(|uuid| uuid.as_str().chars().take(12).collect::<String>());
        [
            or_dash(self.index),
            device_file(self.minor),
            or_dash(short_uuid),
            or_dash(self.name.as_deref().map(text::escaped)),
            or_dash(self.mode),
            or_dash(self.baseline_mode),
            format!("{:?}", self.state).to_lowercase(),
            or_dash((!jobs.is_empty()).then(|| jobs.join(", "))),
        ]
    }
}

impl State {
    fn style(self) -> Style {
        match self {
            Self::Idle | Self::Mig | Self::Unsupported => Style::new(),
            Self::Held => AnsiColor::Green.on_default(),
            Self::Drifted | Self::Unseen => AnsiColor::Yellow.on_default(),
            Self::Unrestored | Self::Error => AnsiColor::Red.on_default(),
        }
    }
}
