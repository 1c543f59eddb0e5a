//! Grid Engine, where the user controls the root hook's environment, limits and working directory.
//!
//! So this adapter has no `Environment`. It learns everything from its arguments, the job's
//! shepherd, and qstat or the server JSV's stamp.

pub mod ancestry;
mod job_xml;
pub mod qconf;
pub mod requests;
mod shepherd;
pub mod stamp;

use std::io;
use std::path::PathBuf;

use nix::unistd::{Uid, User};

use job_xml::{Description, Share};
use shepherd::Shepherd;

use super::{Claim, Gpus, Kind, Scheduler, SchedulerError, Stage, numbering};
use crate::cli::HookArgs;
use crate::config::{Config, GridEngine as Settings};
use crate::gpu::Inventory;
use crate::job::Job;
use crate::limits;
use crate::program::Program;
use crate::report::Outcome;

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
    #[error("qstat did not print XML: {0}")]
    NotXml(roxmltree::Error),
    #[error(
        "cannot tell which GPUs are the job's: {0} is an RSMAP, but qstat shows no granted ids"
    )]
    NoGrant(String),
}

pub struct GridEngine<'a> {
    stage: Stage,
    arguments: &'a [String],
    shepherd: Option<Shepherd>,
}

impl<'a> GridEngine<'a> {
    pub fn new(stage: Stage, args: &'a HookArgs) -> Self {
        Self { stage, arguments: &args.arguments, shepherd: Shepherd::find() }
    }

    fn shepherd(&self) -> Result<&Shepherd, GridEngineError> {
        self.shepherd.as_ref().ok_or(GridEngineError::NoShepherd)
    }

    fn describe(&self, settings: &Settings) -> Result<Description, SchedulerError> {
        let (shepherd, id) = (self.shepherd()?, self.id()?);
        let (job, task) = id.split_once('.').unwrap_or((&id, "1"));
        let here = shepherd.placement()?;
        if settings.server_jsv
            && let Some(environment) = shepherd.environment()
            && let Some(stamped) = stamp::read(&environment, job, &settings.gpu_complex, here.slots)
        {
            return Ok(stamped);
        }
        let qstat = Program {
            name: "qstat",
            setting: ("gridengine.qstat", settings.qstat.as_deref()),
            usual_places: vec![shepherd.program.with_file_name("qstat"), "/usr/bin/qstat".into()],
            variables: shepherd.cell_variables()?,
            admins: shepherd.admins(),
        };
        job_xml::read(&qstat.ask(&["-j", job, "-xml"])?, task, &here, settings)
    }

    /// `JOB.TASK`
    fn id(&self) -> Result<String, SchedulerError> {
        let named = match self.arguments {
            [] => return Ok(self.shepherd()?.job_id()),
            // A job that is no array is task 0 in its arguments, and task 1 everywhere else.
            [job, task] if task == "0" => format!("{job}.1"),
            [job, task] => format!("{job}.{task}"),
            _ => {
                return Err(SchedulerError::Usage(
                    "after -- give just $job_id $ja_task_id".to_owned(),
                ));
            }
        };
        match self.shepherd.as_ref().map(Shepherd::job_id) {
            Some(actual) if actual != named => {
                Err(GridEngineError::OtherJob { named, actual }.into())
            }
            _ => Ok(named),
        }
    }
}

impl Scheduler for GridEngine<'_> {
    fn job(&self) -> Result<Job, SchedulerError> {
        let mut job = Kind::GridEngine.job(&self.id()?)?;
        if let Some(shepherd) = &self.shepherd {
            job.uid = shepherd.job_uid();
            job.user = job
                .uid
                .and_then(|uid| User::from_uid(Uid::from_raw(uid)).ok()?)
                .map(|user| user.name);
            job.queue = shepherd.placement().ok().map(|here| here.queue);
            job.alive_while = Some(shepherd.folder.clone());
        }
        Ok(job)
    }

    fn claim(&self, config: &Config, node: &dyn Inventory) -> Result<Claim, SchedulerError> {
        // qstat costs a quarter of a second.
        if !node.may_be_nvidia() {
            return Ok(Claim::default());
        }
        let settings = &config.gridengine;
        let description = self.describe(settings)?;
        let gpus = match description.share {
            Share::Count(0) => Gpus::None,
            Share::Count(count) => Gpus::AnyFree {
                count,
                among: numbering::check_indexes(settings.gpus.clone(), node)?,
            },
            Share::Ids(ids) => {
                let names: Result<_, _> =
                    ids.iter().map(|id| settings.gpu_numbers.read(id)).collect();
                Gpus::named(numbering::check_indexes(names?, node)?)
            }
        };
        Ok(Claim { gpus, requests: description.requests, ..Claim::default() })
    }

    fn export(&self, name: &str, value: &str) -> Result<(), SchedulerError> {
        Ok(self.shepherd()?.export(name, value)?)
    }

    fn users_share_in_faults(&self) -> Option<String> {
        let binding = limits::still_binding().join(", ");
        (self.stage == Stage::Prolog && !binding.is_empty()).then(|| {
            format!("the job's own limits ({binding}) bind its prolog too, and may be too low")
        })
    }

    fn exit_status(&self, outcome: Outcome) -> u8 {
        match outcome {
            // Anything else would run a finished job again.
            _ if self.stage == Stage::Epilog => 0,
            Outcome::Done => 0,
            Outcome::Fault => 1,
            Outcome::Shortage => 99,
            Outcome::Refused => 100,
        }
    }
}
