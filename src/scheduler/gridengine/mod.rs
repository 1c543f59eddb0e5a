//! Grid Engine, where the user controls the root hook's environment, limits and working directory.
//!
//! So this adapter has no `Environment`. It learns everything from its arguments, the job's
//! shepherd, and qstat or the server JSV's stamp.

pub mod amount;
mod doctor;
mod job_xml;
pub mod jsv;
mod launcher;
pub mod load_values;
mod project;
mod qconf;
mod requests;
mod settings;
mod setup;
mod shepherd;
pub mod stamp;

use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nix::unistd::{Uid, User};

use job_xml::{Description, Share};
use shepherd::Shepherd;

use super::{Adapter, Allocation, Gpus, HookArgs, Scheduler, SchedulerError, Stage, numbering};
use crate::config::{Config, TableParser};
use crate::gpu::Inventory;
use crate::job::policy::Kind;
use crate::job::request::Source;
use crate::job::{Job, Outcome};
use crate::os::confinement::Confinement;
use crate::os::limits;
use crate::os::program::Program;
use crate::os::worker::{self, Deadline};
use settings::Settings;

pub const SCHEDULER: Scheduler = Scheduler {
    name: "gridengine",
    help: "Takes -- $job_id $ja_task_id",
    options: &["--"],
    is_calling: |_, environment| environment.is_defined("SGE_JOB_SPOOL_DIR"),
    adapter: |stage, HookArgs { arguments, .. }, _| {
        let shepherd = Shepherd::find();
        Box::new(GridEngine { stage, arguments, shepherd, requests: OnceLock::new() })
    },
    tables: &[TableParser::of::<Settings>("gridengine")],
    ended_jobs: |_, _, _| Vec::new(),
    enclosing_job: |environment| {
        // The task's number is "undefined" in a job that is no array.
        let task = environment.number("SGE_TASK_ID").unwrap_or(1);
        Some(format!("{}.{task}", environment.number("JOB_ID")?))
    },
    array_tasks: |_, _, _, _| Default::default(),
    control: super::control::Control::Asks,
    job_in_cgroup: |_| None,
    task_starter: Some("sge_shepherd"),
    check: Some(doctor::CHECK),
    setup: Some(setup::SETUP),
    complete_job: project::complete,
    count_gpus: None,
};

/// The name service gets this long, which must be less than the shortest `timeout_seconds`.
const LOOK_UP_TIME: Duration = Duration::from_millis(600);

#[derive(Debug, thiserror::Error)]
pub enum GridEngineError {
    #[error("no sge_shepherd started this run: it belongs in a queue's prolog entry, as root@")]
    NoShepherd,
    #[error(
        "the arguments name job {named}, but the shepherd is that of {actual}; pass $job_id $ja_task_id"
    )]
    OtherJob { named: String, actual: String },
    #[error("cannot use {}: {source}", .path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("qstat did not answer within half of timeout_seconds")]
    Silent,
    #[error("qstat did not print XML: {0}")]
    NotXml(roxmltree::Error),
    #[error(
        "cannot tell which GPUs are the job's: {0} is an RSMAP, but qstat shows no granted ids"
    )]
    NoGrant(String),
    #[error(
        "a newline in the job's options or arguments hides its project; put that text in a script"
    )]
    HiddenProject,
    #[error(
        "a newline in the job's options or arguments hides its group; put that text in a script"
    )]
    HiddenGroup,
    #[error(
        "Grid Engine confines the job in a systemd scope, which it makes only after the prolog; \
         start the daemon in the job, or have an administrator set ENABLE_SYSTEMD=false in execd_params"
    )]
    LateScope,
}

impl From<GridEngineError> for SchedulerError {
    fn from(error: GridEngineError) -> Self {
        match error {
            GridEngineError::HiddenProject => Self::UsersDoing(error.to_string()),
            error => Self::doubt(error),
        }
    }
}

struct GridEngine<'a> {
    stage: Stage,
    arguments: &'a [String],
    shepherd: Option<Shepherd>,
    /// `allocation` keeps the requests here, once the job is known to have GPUs.
    requests: OnceLock<Vec<Source>>,
}

impl GridEngine<'_> {
    fn shepherd(&self) -> Result<&Shepherd, GridEngineError> {
        self.shepherd.as_ref().ok_or(GridEngineError::NoShepherd)
    }

    fn describe(&self, config: &Config) -> Result<Description, SchedulerError> {
        let settings = config.table::<Settings>();
        let (shepherd, id) = (self.shepherd()?, self.id()?);
        let (job, task) = id.split_once('.').unwrap_or((&id, "1"));
        let here = shepherd.placement()?;
        if settings.server_jsv
            && let Some(environment) = shepherd.read("environment")
            && let Some(stamped) = stamp::read(&environment, job, &settings.gpu_complex, here.slots)
        {
            return Ok(stamped);
        }
        let qstat = Program {
            name: "qstat",
            setting: ("gridengine.qstat", settings.qstat.as_deref()),
            usual_places: vec![shepherd.program.with_file_name("qstat"), "/usr/bin/qstat".into()],
            variables: shepherd.cell_variables.clone(),
            admins: shepherd.admins(),
        };
        // Reaching the deadline would be a fault, and a silent qmaster is not this node's trouble.
        let until = Instant::now() + config.timeout / 2;
        let xml = qstat.start(&["-j", job, "-xml"])?.answer(until)?;
        job_xml::read(&xml.ok_or(GridEngineError::Silent)?, task, &here, settings)
    }

    /// `JOB.TASK`
    fn id(&self) -> Result<String, SchedulerError> {
        let named = match self.arguments {
            [] => return Ok(self.shepherd()?.job_id()),
            // A job that is no array is task 0 in its arguments, and task 1 everywhere else.
            [job, task] if task == "0" => format!("{job}.1"),
            [job, task] => format!("{job}.{task}"),
            _ => return Err(SchedulerError::doubt("after -- give just $job_id $ja_task_id")),
        };
        match self.shepherd.as_ref().map(Shepherd::job_id) {
            Some(actual) if actual != named => {
                Err(GridEngineError::OtherJob { named, actual }.into())
            }
            _ => Ok(named),
        }
    }
}

/// Asks in a worker, because the name service may stall and this process must stay one thread.
fn name_of(uid: u32) -> Option<String> {
    let deadline = Deadline::after(Instant::now(), LOOK_UP_TIME);
    let (mut names, _) = worker::run(deadline, (), |(), names| {
        if let Ok(Some(user)) = User::from_uid(Uid::from_raw(uid)) {
            names.send(user.name);
        }
    });
    names.pop()
}

/// Without the launcher, the C library has read these variables, and some values crash a worker.
fn has_tuned_c_library() -> bool {
    let is_tuning = |name: &[u8]| {
        ["GLIBC_", "MALLOC_", "LD_"].iter().any(|start| name.starts_with(start.as_bytes()))
    };
    std::env::vars_os().any(|(name, _)| is_tuning(name.as_encoded_bytes()))
}

impl Adapter for GridEngine<'_> {
    fn job(&self) -> Result<Job, SchedulerError> {
        let mut job = SCHEDULER.job(&self.id()?)?;
        if let Some(shepherd) = &self.shepherd {
            job.uid = shepherd.job_uid();
            job.user = job.uid.and_then(name_of).or_else(|| shepherd.recorded_owner());
            job.queue = shepherd.placement().ok().map(|here| here.queue);
            job.account = shepherd.recorded_project().ok().flatten();
            job.alive_while = Some(shepherd.folder.clone());
        }
        Ok(job)
    }

    fn allocation(
        &self,
        config: &Config,
        inventory: &Inventory,
    ) -> Result<Allocation, SchedulerError> {
        // qstat costs a quarter of a second.
        if !inventory.may_have_gpus() {
            return Ok(Allocation::default());
        }
        let settings = config.table::<Settings>();
        let description = match self.describe(config) {
            // The node is not in doubt, and loading the driver's library could end this run.
            Err(error)
                if limits::is_memory_scarce()
                    && !matches!(error, SchedulerError::UsersDoing(_)) =>
            {
                let notices = vec![format!(
                    "any GPUs of this job are left as they are: its own h_vmem or h_data binds its \
                     prolog too, and is too low ({error})"
                )];
                return Ok(Allocation { gpus: Gpus::NotHere, notices, ..Allocation::default() });
            }
            description => description?,
        };
        if matches!(description.share, Ok(Share::Count(0))) {
            return Ok(Allocation::default());
        }
        self.requests.get_or_init(|| description.requests.clone());
        // A user must not escape a project's rule by hiding the project.
        if config.policy.names(Kind::Account).next().is_some() {
            self.shepherd()?.recorded_project()?;
        }
        let gpus = match description.share? {
            Share::Count(count) => Gpus::AnyFree {
                count,
                among: numbering::check_indexes(settings.gpus.clone(), inventory)?,
            },
            Share::Ids(ids) => {
                let names: Result<_, _> =
                    ids.iter().map(|id| settings.gpu_numbers.read(id)).collect();
                Gpus::named(numbering::check_indexes(names?, inventory)?)
            }
        };
        if !matches!(gpus, Gpus::None) {
            self.shepherd()?.check_export()?;
        }
        Ok(Allocation { gpus, requests: description.requests, ..Allocation::default() })
    }

    /// Without qstat the job's variables are known, but not whether it has GPUs to refuse it for.
    fn known_requests(&self, _config: &Config) -> Option<Vec<Source>> {
        self.requests.get().cloned()
    }

    fn job_variable(&self, name: &str) -> Option<String> {
        self.shepherd.as_ref()?.job_variable(name)
    }

    fn export(&self, name: &str, value: &str) -> Result<(), SchedulerError> {
        Ok(self.shepherd()?.export(name, value)?)
    }

    /// The prolog already has the job's limits, and the shepherd's cpuset.
    fn mps_confinement(&self, _: &Config) -> Result<Confinement, Box<dyn std::error::Error>> {
        Ok(Confinement { group: self.shepherd()?.job_group()?, ..Confinement::default() })
    }

    fn tells_job_its_gpus(&self) -> bool {
        self.stage == Stage::Prolog && self.shepherd.is_some()
    }

    fn limit_that_may_cause_faults(&self) -> Option<String> {
        let binding = limits::still_binding().join(", ");
        (self.stage == Stage::Prolog && !binding.is_empty()).then(|| {
            format!("the job's own limits ({binding}) bind its prolog too, and may be too low")
        })
    }

    fn prints_to_owner(&self) -> bool {
        true
    }

    /// A job's limits and variables reach both hooks, and a user's doing must not drain the host. The
    /// load sensor finds what is really wrong.
    fn fault_stops_node(&self) -> bool {
        self.shepherd.is_some() && limits::still_binding().is_empty() && !has_tuned_c_library()
    }

    fn exit_status(&self, outcome: Outcome) -> u8 {
        match outcome {
            // Any other status would run a finished job again.
            _ if self.stage == Stage::Epilog => 0,
            Outcome::Done => 0,
            Outcome::Fault => 1,
            Outcome::Shortage => 99,
            Outcome::Refused => 100,
        }
    }
}
