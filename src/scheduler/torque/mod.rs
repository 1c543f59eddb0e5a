//! Torque, through the scripts in hooks/torque.

mod doctor;
mod release;
mod resources;
mod settings;
mod setup;
pub mod submit;

use std::io;
use std::path::PathBuf;
use std::time::Instant;

pub use resources::{asks_for_gpus, has_gpus, requests};

use super::numbering::{self, Numbering, NumberingError};
use super::{Adapter, Allocation, Gpus, HookArgs, Scheduler, SchedulerError, Stage, mom, queues};
use crate::config::{Config, TableParser};
use crate::gpu::Inventory;
use crate::gpu::Vendor;
use crate::job::request::Source;
use crate::job::{Job, JobInCgroup, Outcome};
use crate::os::confinement::Confinement;
use crate::os::environment::Environment;
use crate::os::host::{self, is_same_host};
use crate::os::{files, text};
use settings::Settings;

pub const SCHEDULER: Scheduler = Scheduler {
    name: "torque",
    help: "Takes the prologue's or epilogue's arguments after --",
    options: &["--"],
    is_calling: |_, environment| environment.is_defined("PBS_MSHOST"),
    adapter: |stage, args, environment| Box::new(Torque { stage, args, environment }),
    tables: &[TableParser::of::<Settings>("torque")],
    ended_jobs: |_, _, _| Vec::new(),
    enclosing_job: |environment| environment.text("PBS_JOBID"),
    array_tasks: |_, _, _, _| Default::default(),
    control: super::control::Control::Asks,
    job_in_cgroup: |folders| JobInCgroup::with_id(folders.strip_prefix(&["torque"])?.first()?),
    task_starter: Some("pbs_mom"),
    check: Some(doctor::CHECK),
    setup: Some(setup::SETUP),
    complete_job: |job, context| {
        queues::complete(job, context.policy, &context.config.table::<Settings>().qstat())
    },
    count_gpus: None,
};

const LARGEST_GPU_FILE: u64 = 16 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum TorqueError {
    #[error("PBS_NODEFILE is not set, so there is no GPU file")]
    NoNodeFile,
    #[error("cannot read the GPU file {}: {source}", .path.display())]
    GpuFile { path: PathBuf, source: io::Error },
    #[error("{} is not of the form HOST-gpuN", text::quoted(.0))]
    Entry(String),
    #[error("qstat did not answer within half of timeout_seconds")]
    Silent,
    #[error("qstat shows no {0}")]
    NoAttribute(&'static str),
    #[error("{} is not among the job's hosts; set torque.host to this host's name in Torque", text::quoted(.0))]
    UnknownHost(String),
    #[error(
        "Torque's numbers may be device files' or NVML's, and qstat --version does not say which; \
         set torque.gpu_numbers"
    )]
    UnknownNumbering,
}

impl From<TorqueError> for SchedulerError {
    fn from(error: TorqueError) -> Self {
        Self::doubt(format!("cannot tell which GPUs are the job's: {error}"))
    }
}

struct Torque<'a> {
    stage: Stage,
    args: &'a HookArgs,
    environment: &'a Environment,
}

impl Torque<'_> {
    /// Arguments are counted from 1, as in a script.
    fn argument(&self, in_prologue: usize, in_epilogue: usize) -> Option<&str> {
        let number = if self.stage == Stage::Prolog { in_prologue } else { in_epilogue };
        self.args.arguments.get(number - 1).map(String::as_str)
    }

    /// Commas in values are not escaped, so a user can imitate any resource. A resource may say
    /// what the user asks for, but never which GPUs the job has.
    fn resource(&self, name: &str) -> Option<&str> {
        let resources = self.argument(5, 6)?;
        let after_commas = resources.match_indices(',').map(|(at, _)| &resources[at + 1..]);
        let mut rests = std::iter::once(resources).chain(after_commas);
        rests.find_map(|rest| rest.strip_prefix(name)?.strip_prefix('='))
    }

    /// Torque itself sets this variable, whereas a user can imitate the resources argument.
    fn asked_for_gpus(&self) -> bool {
        has_gpus(&self.environment.text("PBS_RESOURCE_NODES").unwrap_or_default())
    }

    /// The job has `-l gpus=1` outside `nodes`. Only some sites give such a job GPUs.
    fn asked_by_gres(&self) -> bool {
        asks_for_gpus("", &self.environment.text("PBS_RESOURCE_GRES").unwrap_or_default())
    }

    fn is_sister(&self) -> bool {
        self.environment.number("PBS_NODENUM").is_some_and(|number| number > 0)
    }

    /// The job's first host has a file with a line `HOST-gpuN` for each GPU of every host.
    fn gpu_file(&self) -> Result<Vec<String>, TorqueError> {
        let mut path = self.environment.path("PBS_NODEFILE").ok_or(TorqueError::NoNodeFile)?;
        path.as_mut_os_string().push("gpu");
        match files::read_text(&path, LARGEST_GPU_FILE) {
            Ok(text) => Ok(text.split_whitespace().map(str::to_owned).collect()),
            // `-L` requests have GPUs but no `nodes`, so the file is looked for in any case.
            Err(error) if error.kind() == io::ErrorKind::NotFound && !self.asked_for_gpus() => {
                Ok(Vec::new())
            }
            Err(source) => Err(TorqueError::GpuFile { path, source }),
        }
    }

    /// A sister has no GPU file, and must ask the server for `HOST-gpu/N+...`.
    fn exec_gpus(&self, config: &Config, host: &str) -> Result<Vec<String>, SchedulerError> {
        let id = self.argument(1, 1).unwrap_or_default();
        // Reaching the deadline would be a fault, and a silent server is not this node's trouble.
        let until = Instant::now() + config.timeout / 2;
        let listing = config.table::<Settings>().qstat().start(&["-f", id])?.answer(until)?;
        let listing = listing.ok_or(TorqueError::Silent)?.replace("\n\t", "");
        let mut hosts =
            attribute(&listing, "exec_host")?.split('+').filter_map(|item| item.split('/').next());
        if !hosts.any(|other| is_same_host(other, host)) {
            return Err(TorqueError::UnknownHost(host.to_owned()).into());
        }
        // A job without `nodes=...:gpus` may have no GPUs. Its only `exec_gpus` is then the user's.
        if !self.asked_for_gpus() && !has_true_exec_gpus(&listing) {
            return Ok(Vec::new());
        }
        let entries = attribute(&listing, "exec_gpus")?.split('+');
        Ok(entries.map(|entry| entry.replace("-gpu/", "-gpu")).collect())
    }

    fn host(&self, settings: &Settings) -> String {
        let first_host = self.environment.text("PBS_MSHOST").filter(|_| !self.is_sister());
        first_host.or(settings.host.clone()).unwrap_or_else(host::own_name)
    }

    fn requests(&self) -> (Vec<Source>, Vec<String>) {
        // The argument leaves out what does not fit in 2,048 bytes.
        let given = |variable, name| {
            let in_argument = || Some(self.resource(name)?.split(',').next()?.to_owned());
            self.environment.text(variable).or_else(in_argument).unwrap_or_default()
        };
        let (nodes, gres) =
            (given("PBS_RESOURCE_NODES", "nodes"), given("PBS_RESOURCE_GRES", "gres"));
        requests(self.resource("other"), &nodes, &gres)
    }
}

impl Adapter for Torque<'_> {
    fn job(&self) -> Result<Job, SchedulerError> {
        let no_job =
            || SchedulerError::doubt(r#"pass the script's arguments on, after -- as "$@""#);
        Ok(Job {
            user: self.argument(2, 2).map(str::to_owned),
            queue: self.argument(6, 8).map(str::to_owned),
            account: self.argument(7, 9).filter(|name| !name.is_empty()).map(str::to_owned),
            ..SCHEDULER.job(self.argument(1, 1).ok_or_else(no_job)?)?
        })
    }

    fn may_have_gpus(&self) -> bool {
        self.asked_for_gpus()
            || self.asked_by_gres()
            || (!self.is_sister() && self.environment.has("PBS_NODEFILE"))
    }

    fn allocation(
        &self,
        config: &Config,
        inventory: &Inventory,
    ) -> Result<Allocation, SchedulerError> {
        let settings = config.table::<Settings>();
        let host = self.host(settings);
        let entries =
            if self.is_sister() { self.exec_gpus(config, &host)? } else { self.gpu_file()? };
        let (mut numbers, mut other_hosts) = (Vec::new(), Vec::new());
        for entry in &entries {
            // Hosts have names like gpu-1-11.
            let malformed = || TorqueError::Entry(entry.clone());
            let (owner, number) = entry.rsplit_once("-gpu").ok_or_else(malformed)?;
            let number = number.parse().map_err(|_| malformed())?;
            if is_same_host(owner, &host) {
                numbers.push(number);
            } else if !self.is_sister() {
                other_hosts.push(owner.to_owned());
            }
        }
        // A sister cannot end the job for garbling qstat's output, so this host looks too.
        if !self.is_sister()
            && numbers.len() < entries.len()
            && let Err(refusal @ SchedulerError::UsersDoing(_)) = self.exec_gpus(config, &host)
        {
            return Err(refusal);
        }
        let gpus = match name_gpus(&numbers, config, inventory)? {
            // Only the first host can end a job, so it judges for the others.
            Gpus::None if !self.is_sister() && !entries.is_empty() => Gpus::NotHere,
            gpus => gpus,
        };
        if entries.is_empty() && !self.is_sister() && self.asked_by_gres() {
            let notice =
                "-l gpus: Torque gave this job no GPUs; ask as in -l nodes=1:gpus=1:shared";
            let notices = vec![notice.to_owned()];
            return Ok(Allocation { gpus: Gpus::NotHere, notices, ..Allocation::default() });
        }
        let (requests, notices) = self.requests();
        let mode_is_preset = settings.mom_sets_mode;
        Ok(Allocation {
            gpus,
            requests,
            notices,
            mode_is_preset,
            other_hosts,
            ..Allocation::default()
        })
    }

    /// A job that may have no GPUs must not be refused for its request.
    fn known_requests(&self, _config: &Config) -> Option<Vec<Source>> {
        let (requests, _) = self.requests();
        (requests.is_empty() || self.asked_for_gpus() || self.asked_by_gres()).then_some(requests)
    }

    /// The mom's own configuration decides whether a job's memory resources limit each process, so
    /// only the cgroups limit the daemon's memory.
    fn mps_confinement(&self, _: &Config) -> Result<Confinement, Box<dyn std::error::Error>> {
        let cgroups = mom::cgroups(|top| top == "torque", self.argument(1, 1).unwrap_or_default())?;
        // The lowest value holds, so a user gains nothing by imitating a resource.
        let given = self.argument(5, 6).unwrap_or_default().split(',');
        let given = given.filter_map(|it| it.split_once('=')).filter(|(name, _)| *name != "pvmem");
        let limits = given.filter_map(|(name, value)| mom::process_limit(name, value)).collect();
        Ok(Confinement { cgroups, limits, ..Confinement::default() })
    }

    fn can_refuse(&self) -> bool {
        !self.is_sister()
    }

    fn prints_to_owner(&self) -> bool {
        true
    }

    fn exit_status(&self, outcome: Outcome) -> u8 {
        match outcome {
            _ if self.stage == Stage::Epilog => 0,
            Outcome::Done => 0,
            // On a sister, 1 would requeue the job for ever. The first host's prologue ends the job.
            Outcome::Refused if self.is_sister() => 0,
            Outcome::Refused => 1,
            Outcome::Fault | Outcome::Shortage => 2,
        }
    }
}

/// Names the cards that Torque's numbers stand for on this host.
fn name_gpus(
    numbers: &[u32],
    config: &Config,
    inventory: &Inventory,
) -> Result<Gpus, SchedulerError> {
    if numbers.is_empty() {
        return Ok(Gpus::None);
    }
    let names = |numbering: Numbering| {
        numbering::check_indexes(numbers.iter().map(|n| numbering.name(*n)).collect(), inventory)
    };
    // Torque knows nothing of AMD's cards, and only counts them.
    if inventory.vendor() == Vendor::Amd {
        return Ok(Gpus::Named(names(Numbering::Nvml)?));
    }
    if let Some(numbering) = release::numbering(config.table(), Instant::now() + config.timeout / 4)
    {
        return Ok(Gpus::Named(names(numbering)?));
    }
    // The release does not matter if both numberings give the same cards.
    for name in names(Numbering::Nvml)? {
        let minor = inventory.find(&name).map_err(NumberingError::from)?.minor;
        if !minor.is_some_and(|minor| numbers.contains(&minor)) {
            return Err(SchedulerError::UnknownGpus(TorqueError::UnknownNumbering.into()));
        }
    }
    Ok(Gpus::Named(names(Numbering::Minor)?))
}

/// Torque prints `exec_gpus` right after `exec_host` and `exec_port`, where no user's text can stand.
fn has_true_exec_gpus(listing: &str) -> bool {
    let lines = listing.lines().map(str::trim).skip_while(|line| !line.starts_with("exec_host = "));
    let next = lines.skip(1).find(|line| !line.starts_with("exec_port = "));
    next.is_some_and(|line| line.starts_with("exec_gpus = "))
}

/// qstat prints users' values as they are, newlines included, so a line that looks like an
/// attribute counts only if it is the only one.
fn attribute<'t>(listing: &'t str, name: &'static str) -> Result<&'t str, SchedulerError> {
    let mut values =
        listing.lines().filter_map(|line| line.trim().strip_prefix(name)?.strip_prefix(" = "));
    match (values.next(), values.next()) {
        (Some(value), None) => Ok(value),
        (Some(_), Some(_)) => {
            Err(SchedulerError::UsersDoing(format!("the job's own text imitates {name}")))
        }
        (None, _) => Err(TorqueError::NoAttribute(name).into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::request::Request;
    use crate::setting::Cap;
    use crate::testing::arbitrary;

    fn other_in(resources: &str) -> Option<Request> {
        let arguments = ["1", "alice", "users", "job", resources].map(str::to_owned).to_vec();
        let (args, environment) =
            (HookArgs { arguments, ..HookArgs::default() }, Environment::capture());
        let torque = Torque { stage: Stage::Prolog, args: &args, environment: &environment };
        Request::read(&requests(torque.resource("other"), "", "").0).ok()
    }

    #[test]
    fn settings_read_back_from_among_other_resources() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let cap = Cap::Watts(random.u32(1..1000));
            let mut resources = [
                format!("other=gpu_power={cap}:gpu_mps=yes"),
                format!("another={}", arbitrary::word(&mut random)),
                "nodes=1:gpus=2:shared".to_owned(),
            ];
            random.shuffle(&mut resources);
            let request = other_in(&resources.join(",")).unwrap();
            assert_eq!(
                (request.power, request.mps, request.notices),
                (Some(cap), Some(true), vec![])
            );
        }
    }

    #[test]
    fn any_text_asks_only_for_what_it_names() {
        let pieces =
            ["other=", "gpu_mps=", "yes", ":", "+", "#", "gpus=", "1", ":gpus=1", "shared"];
        for text in arbitrary::texts(&pieces, 12) {
            assert!(
                other_in(&text).is_none_or(|request| request.is_empty()) || text.contains("other=")
            );
            assert!(has_gpus(&text) || requests(None, &text, "").0.is_empty());
        }
        arbitrary::assert_refused_past("other=x", 65 * 1024, |text| other_in(text).is_none());
    }
}
