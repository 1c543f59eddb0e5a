//! OpenPBS and PBS Professional, through the mom hook in hooks/pbs.

mod doctor;
mod placement;
pub mod select;
mod settings;
mod setup;

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use placement::Placement;

use super::numbering::{self, Numbering};
use super::{Adapter, Allocation, Gpus, HookArgs, Scheduler, SchedulerError, Stream, mom, queues};
use crate::config::{Config, TableParser};
use crate::gpu::{GpuRef, Inventory, Vendor};
use crate::job::request::{Request, Source, Syntax};
use crate::job::{Job, JobInCgroup};
use crate::os::confinement::Confinement;
use crate::os::environment::Environment;
use crate::os::program::Program;
use crate::os::trust::{self, TrustError};
use crate::os::{files, text};
use crate::setting::Key;
use settings::Settings;

pub const SCHEDULER: Scheduler = Scheduler {
    name: "pbs",
    help: "Takes --job, --user, --queue, --request and --placement from the mom hook",
    options: &["--job", "--user", "--queue", "--request", "--placement", "--judge-only"],
    is_calling: |args, environment| args.job.is_some() && environment.is_defined("PBS_CONF_FILE"),
    adapter: |_, args, environment| Box::new(Pbs { args, environment, placement: OnceLock::new() }),
    tables: &[TableParser::of::<Settings>("pbs")],
    ended_jobs: |_, _, _| Vec::new(),
    enclosing_job: |environment| environment.text("PBS_JOBID"),
    array_tasks: |_, _, _, _| Default::default(),
    control: super::control::Control::Asks,
    job_in_cgroup: |folders| {
        JobInCgroup::with_id(folders.strip_prefix(&["pbs_jobs.service", "jobid"])?.first()?)
    },
    task_starter: Some("pbs_mom"),
    check: Some(doctor::CHECK),
    setup: Some(setup::SETUP),
    complete_job: |job, context| {
        queues::complete(job, context.policy, &client("qstat", context.environment))
    },
    count_gpus: None,
};

type Reader = fn(&Path) -> Result<Option<String>, PbsError>;

const LARGEST_FILE: u64 = 1024 * 1024;
const LARGEST_PLACEMENT: u64 = 64 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum PbsError {
    #[error("cannot read the job's placement from standard input: {0}")]
    Placement(io::Error),
    #[error("refusing a file of PBS's: {0}")]
    Untrusted(#[from] TrustError),
    #[error("cannot read {}: {source}", .path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} does not give PBS_HOME; set pbs.home", .0.display())]
    NoHome(PathBuf),
    #[error(
        "pbs_cgroups has this job in no cgroup of the form PREFIX.service/jobid/ID; an \
         administrator must install that hook from PBS 20 or later, and enable a subsystem in it"
    )]
    UnknownCgroups,
}

impl From<PbsError> for SchedulerError {
    fn from(error: PbsError) -> Self {
        Self::doubt(error)
    }
}

struct Pbs<'a> {
    args: &'a HookArgs,
    environment: &'a Environment,
    /// `job` reads the placement, because the worker has no standard input.
    placement: OnceLock<Placement>,
}

impl Pbs<'_> {
    fn gpus(&self, settings: &Settings, inventory: &Inventory) -> Result<Gpus, SchedulerError> {
        let id = self.args.job.as_deref().unwrap_or_default();
        let path = home(settings, self.environment, read_trusted)?.join(format!("aux/{id}.env"));
        let file = read_trusted(&path)?;
        let path = path.display();
        // The cgroups hook knows only NVIDIA's cards.
        let of_hook = file.as_deref().filter(|_| inventory.vendor() == Vendor::Nvidia);
        match of_hook.and_then(|text| last_value(text, "CUDA_VISIBLE_DEVICES")) {
            Some("") => {
                return Err(SchedulerError::doubt(format!(
                    "the pbs_cgroups hook gave this job no GPUs: CUDA_VISIBLE_DEVICES is empty in {path}"
                )));
            }
            // Before release 20 the cgroups hook wrote minor numbers.
            Some(list) => {
                return Ok(Gpus::named(read_ids(&list.replace('\\', ""), Numbering::Minor)?));
            }
            None => {}
        }
        let lack = if file.is_some() { "CUDA_VISIBLE_DEVICES in " } else { "" };
        let missing = |what: &str| {
            SchedulerError::doubt(match inventory.vendor() {
                Vendor::Nvidia => format!(
                    "nothing names this job's GPUs: the pbs_cgroups hook has left no {lack}{path}, and {what}"
                ),
                Vendor::Amd => format!("nothing names this job's GPUs: {what}"),
            })
        };
        let placement = self.placement.get().ok_or_else(|| missing("no --placement"))?;
        let elsewhere = || missing("none of its vnodes is named after this host");
        let mut names = Vec::new();
        for share in placement.local_gpus().ok_or_else(elsewhere)? {
            let ids = placement.gpu_ids.get(share.vnode).map_or("", String::as_str);
            let ids = read_ids(ids, settings.gpu_numbers)?;
            if ids.len() != share.count {
                let vnode = text::escaped(share.vnode);
                return Err(missing(&format!("vnode {vnode} is not one GPU with a gpu_id")));
            }
            names.extend(ids);
        }
        Ok(Gpus::named(numbering::check_indexes(names, inventory)?))
    }

    fn requests(&self) -> Vec<Source> {
        // The cgroups hook lists GPUs by host, not by chunk, so a host's chunks must agree.
        let of_chunks = self.placement.get().map(Placement::local_requests).unwrap_or_default();
        let of_job =
            self.args.request.as_ref().map(|text| Source::new("-l", Syntax::Request, text));
        of_chunks.into_iter().chain(of_job).collect()
    }
}

impl Adapter for Pbs<'_> {
    fn job(&self) -> Result<Job, SchedulerError> {
        if self.args.placement {
            let input = io::BufReader::new(io::stdin().take(LARGEST_PLACEMENT));
            let placement = serde_json::from_reader(input)
                .map_err(|error| PbsError::Placement(error.into()))?;
            self.placement.get_or_init(|| placement);
        }
        let mut job = SCHEDULER.described_job(self.args)?;
        if let Some(placement) = self.placement.get() {
            job.run.serial = placement.run_version;
            job.account.clone_from(&placement.account);
            // A preempting job must not take the suspended job for one that has ended.
            job.alive_while.clone_from(&placement.job_file);
        }
        Ok(job)
    }

    fn may_have_gpus(&self) -> bool {
        self.placement.get().and_then(Placement::local_gpus).is_none_or(|shares| !shares.is_empty())
    }

    fn allocation(
        &self,
        config: &Config,
        inventory: &Inventory,
    ) -> Result<Allocation, SchedulerError> {
        if !inventory.may_have_gpus() {
            return Ok(Allocation::default());
        }
        let requests = self.requests();
        // A resuming job must not displace the job that preempted it. No job joins an MPS job.
        let shared = self.placement.get().is_some_and(|placement| placement.has_begun)
            && !Request::read(&requests).is_ok_and(|request| request.has(Key::Mps));
        let gpus = match self.args.judge_only {
            true => Gpus::NotHere,
            false => self.gpus(config.table(), inventory)?,
        };
        Ok(Allocation { gpus, requests, shared, ..Allocation::default() })
    }

    fn known_requests(&self, _config: &Config) -> Option<Vec<Source>> {
        Some(self.requests())
    }

    fn mps_confinement(&self, config: &Config) -> Result<Confinement, Box<dyn std::error::Error>> {
        // The cgroups hook's `cgroup_prefix` comes before ".service".
        let id = self.args.job.as_deref().unwrap_or_default();
        let cgroups = mom::cgroups(|top| top.ends_with(".service"), &format!("jobid/{id}"))?;
        let home = home(config.table(), self.environment, read_trusted)?;
        if cgroups.is_empty() && home.join("mom_priv/hooks/hook_data").join(id).exists() {
            return Err(PbsError::UnknownCgroups.into());
        }
        let given = self.placement.get().into_iter().flat_map(|placement| &placement.limits);
        let limits = given.filter_map(|(name, value)| mom::process_limit(name, value)).collect();
        Ok(Confinement { cgroups, limits, ..Confinement::default() })
    }

    fn relays_notices(&self) -> bool {
        self.args.placement
    }

    fn has_output_files(&self) -> bool {
        self.placement.get().is_some_and(|placement| {
            placement.stdout_file.is_some() || placement.stderr_file.is_some()
        })
    }

    fn output_paths(&self, stream: Stream) -> Vec<PathBuf> {
        Vec::from_iter(self.placement.get().and_then(|placement| match stream {
            Stream::Output => placement.stdout_file.clone(),
            Stream::Error => placement.stderr_file.clone(),
        }))
    }
}

/// The mom's folder, by `pbs.home` or else by pbs.conf. A hook's environment is the mom's own.
fn home(settings: &Settings, environment: &Environment, read: Reader) -> Result<PathBuf, PbsError> {
    if let Some(home) = &settings.home {
        return Ok(home.clone());
    }
    let conf = conf_path(environment);
    let text = read(&conf)?.unwrap_or_default();
    let home = variable(&text, "PBS_MOM_HOME").or_else(|| variable(&text, "PBS_HOME"));
    home.map(PathBuf::from).ok_or(PbsError::NoHome(conf))
}

fn conf_path(environment: &Environment) -> PathBuf {
    environment.path("PBS_CONF_FILE").unwrap_or_else(|| "/etc/pbs.conf".into())
}

/// For `doctor` and `validate`. No hook asks the server.
fn client(name: &'static str, environment: &Environment) -> Program<'static> {
    let conf = conf_path(environment);
    let text = files::read_text(&conf, LARGEST_FILE).unwrap_or_default();
    let folder = Path::new(variable(&text, "PBS_EXEC").unwrap_or("/opt/pbs"));
    Program {
        name,
        setting: ("PBS_EXEC in pbs.conf", None),
        usual_places: vec![folder.join("bin").join(name)],
        variables: vec![("PBS_CONF_FILE".into(), conf.into())],
        admins: Vec::new(),
    }
}

fn read_ids(list: &str, numbering: Numbering) -> Result<Vec<GpuRef>, SchedulerError> {
    text::split_list(list).map(|id| Ok(numbering.read(id)?)).collect()
}

fn read_trusted(path: &Path) -> Result<Option<String>, PbsError> {
    let text = trust::check_path(path)?.then(|| files::read_text(path, LARGEST_FILE));
    text.transpose().map_err(|source| PbsError::Io { path: path.to_owned(), source })
}

/// The last value in a file of `NAME=value` lines, unless that is empty.
pub fn variable<'t>(text: &'t str, name: &str) -> Option<&'t str> {
    last_value(text, name).filter(|value| !value.is_empty())
}

fn last_value<'t>(text: &'t str, name: &str) -> Option<&'t str> {
    let value =
        text.lines().rev().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix('='))?;
    Some(value.trim().trim_matches('"'))
}
