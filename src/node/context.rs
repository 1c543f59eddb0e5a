//! Where a run takes place: its configuration, and the real or simulated node.

use std::error::Error;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::event::Event;
use super::health::{self, Examiner, KernelLog, LeftoverName, StoryFile};
use super::leftovers::Search;
use super::outcome::Strictness;
use super::report::Report;
use super::spool::{Files, Records, Spool};
use super::{WorkerContext, mps};
use crate::config;
use crate::config::{Config, ConfigError, LastGood, Mps, TableParser};
use crate::gpu::{self, Backend, Gpu, GpuError, GpuUuid, Inventory, SimulatorError, Vendor};
use crate::job::ProcessLookup;
use crate::os::host;
use crate::os::syslog::Syslog;
use crate::os::worker::{self, Deadline, Sender, WorkerError};

const UNPREPARED: &str = "this job's GPUs may not be as it asked or as the site's defaults say, \
    since no prolog has recorded them; Slurm can skip the prolog after a requeue, so submit the \
    job again if they matter";

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Options of every command")]
pub struct ContextArgs {
    /// Read this configuration instead of /etc/gpumode/config.toml
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Work on a simulated node, with its spool and log, in this folder
    #[arg(long, global = true, value_name = "DIR")]
    pub simulate: Option<PathBuf>,
    /// Explain each step on standard error
    #[arg(long, global = true)]
    pub verbose: bool,
    /// The scheduler's name for the node, if the scheduler itself has started this run.
    #[arg(skip)]
    pub node_name: Option<String>,
}

impl ContextArgs {
    pub fn config_path(&self) -> PathBuf {
        let simulated = || Some(self.simulate.as_ref()?.join("config.toml"));
        self.config.clone().or_else(simulated).unwrap_or_else(|| config::DEFAULT_PATH.into())
    }
}

pub struct RunContext {
    /// If `config_error` is set, this configuration stands in for the file.
    pub config: Config,
    config_text: String,
    pub config_error: Option<ConfigError>,
    pub spool: Spool,
    pub syslog: Syslog,
    /// A real node's backend is chosen at its first use, which a job without GPUs never makes.
    pub backend: OnceLock<Arc<dyn Backend>>,
    /// The folder of a simulated node.
    pub simulation: Option<PathBuf>,
    pub deadline: Deadline,
    pub config_path: PathBuf,
    lookup: ProcessLookup,
    /// This run has added to the history.
    pub has_news: AtomicBool,
    /// The model test works on records that it can make fail.
    #[cfg(test)]
    pub model_records: Option<Box<dyn Records>>,
}

impl RunContext {
    pub fn open(
        args: &ContextArgs,
        parsers: &[TableParser],
        lookup: ProcessLookup,
    ) -> Result<Self, SimulatorError> {
        let start = Instant::now();
        let simulated = args.simulate.as_deref().map(gpu::simulated_backend).transpose()?;
        let simulation =
            args.simulate.as_ref().map(|it| std::path::absolute(it).unwrap_or_else(|_| it.clone()));
        let config_path = args.config_path();
        let load = |node_name: Option<&str>| load(args, node_name, simulation.as_deref(), parsers);
        let (mut config, mut config_text, mut config_error) = load(args.node_name.as_deref());
        if config.section_count > 0 || config.site_dir.is_some() {
            let spool = Spool::at(&config.spool_dir);
            if let Some(name) = &args.node_name {
                let _ = spool.store_node_name(name);
            } else if config.section_count > 0
                && let Some(name) = spool.node_name()
            {
                (config, config_text, config_error) = load(Some(&name));
            }
        }
        let spool = Spool::at(&config.spool_dir);
        let syslog = match &simulation {
            Some(folder) => Syslog::File(folder.join("syslog")),
            None => Syslog::Socket(config.syslog_socket.clone()),
        };
        let backend = simulated.map(OnceLock::from).unwrap_or_default();
        let deadline = Deadline::after(start, config.timeout);
        Ok(Self {
            config,
            config_text,
            config_error,
            spool,
            syslog,
            backend,
            simulation,
            deadline,
            config_path,
            lookup,
            has_news: AtomicBool::new(false),
            #[cfg(test)]
            model_records: None,
        })
    }

    /// Keeps the configuration for the day when the file has a mistake. A failure is no fault.
    pub fn keep_good_config(&self) {
        if self.config.mistake.is_some() {
            return;
        }
        let copies = LastGood::of(&self.config_path, &self.config, self.is_simulated());
        if let Err(error) = copies.keep(&self.config_text) {
            log::debug!("the configuration was not kept: {error}");
        }
    }

    /// The mistake in the configuration, if it leaves no policy to go by.
    pub fn policy_doubt(&self) -> Option<&str> {
        self.config.policy_doubt()
    }

    /// What to tell a job that has GPUs, though the spool has neither a record nor a note of it. A job
    /// from before gpumode was installed has neither too, so the notice needs a sign that a prolog failed.
    pub fn unprepared_notice(&self, was_requeued: bool) -> Option<String> {
        let forgives_faults = Strictness::of(&self.config).forgives_faults;
        let has_sign = was_requeued || forgives_faults || self.spool.doubt().is_some();
        (has_sign && self.may_have_gpus()).then(|| UNPREPARED.to_owned())
    }

    /// This check does not start the driver, so it needs no worker.
    pub fn may_have_gpus(&self) -> bool {
        self.inventory().may_have_gpus()
    }

    /// This read does not start the driver either.
    pub fn boot_id(&self) -> Result<String, GpuError> {
        self.inventory().boot_id()
    }

    pub fn backend(&self) -> &Arc<dyn Backend> {
        self.backend.get_or_init(|| gpu::real_backend(&self.config.nvml_library))
    }

    pub fn vendor(&self) -> Vendor {
        self.backend().vendor()
    }

    pub fn is_simulated(&self) -> bool {
        self.simulation.is_some()
    }

    pub fn is_confined(&self) -> bool {
        self.inventory().is_confined()
    }

    /// A simulated node has its own log, so that the real node's Xids stay out of a simulation.
    pub fn kernel_log(&self, dry_run: bool) -> KernelLog<'_> {
        let path = self.config.table::<health::Settings>().kernel_log.clone();
        let in_simulation =
            |path| self.simulation.as_ref().map_or(path, |folder| folder.join("kmsg"));
        KernelLog::new(path.map(in_simulation), &**self.backend(), &self.spool, dry_run)
    }

    pub fn story_file(&self) -> StoryFile<'_> {
        StoryFile { state_dir: &self.config.state_dir, spool: &self.spool }
    }

    pub fn examiner<'a>(&'a self, inventory: &'a Inventory, dry_run: bool) -> Examiner<'a> {
        Examiner {
            inventory,
            settings: self.config.table(),
            kernel_log: self.kernel_log(dry_run),
            story_file: self.story_file(),
            story: Default::default(),
            deadline: self.deadline,
        }
    }

    /// The seconds since the boot. This read does not start the driver.
    pub fn uptime(&self) -> f64 {
        self.inventory().uptime()
    }

    /// The processes on a GPU that no running job can own.
    pub fn leftovers_on(&self, gpu: &Gpu, boot_id: &str) -> Vec<LeftoverName> {
        let records = &Files { spool: &self.spool, dry_run: true };
        let Self { config, spool, lookup, deadline, .. } = self;
        Search { config, records, spool, lookup: *lookup, deadline: *deadline }
            .names_on(gpu, boot_id)
    }

    fn inventory(&self) -> Inventory {
        Inventory::new(self.backend().clone())
    }

    /// Starts the clock again, for a command that answers one request after another.
    pub fn renew_deadline(&mut self) {
        self.deadline = Deadline::after(Instant::now(), self.config.timeout);
    }

    /// Returns a path that a hook which runs as the user needs to read, but cannot.
    pub fn closed_to_users(&self) -> Option<&Path> {
        let is_closed =
            |path: &&Path| path.metadata().is_ok_and(|metadata| metadata.mode() & 0o004 == 0);
        [&*self.config_path, &*self.spool.folder].into_iter().find(is_closed)
    }

    /// Runs `work` on the node's GPUs, in a worker process and under the deadline.
    pub fn with_inventory<E: Serialize + DeserializeOwned + Send>(
        &self,
        work: impl FnOnce(&Inventory, &Sender<E>),
    ) -> (Vec<E>, Result<(), WorkerError>) {
        worker::run(self.deadline, self.inventory(), work)
    }

    /// Runs an operator's `work`, which may change GPUs and the spool, in a worker process.
    pub fn with_node<'e>(
        &self,
        dry_run: bool,
        work: impl FnOnce(&WorkerContext) -> Result<(), Box<dyn Error + 'e>>,
    ) -> Report {
        let events = self.work_on_node(dry_run, |node| {
            work(node).unwrap_or_else(|fault| node.send(Event::fault(fault)));
        });
        Report::new(events, Strictness::default())
    }

    /// Runs `work` in a worker process, and returns its events. A worker that does not finish is a fault.
    pub fn work_on_node(&self, dry_run: bool, work: impl FnOnce(&WorkerContext)) -> Vec<Event> {
        let (mut events, finished) = self.try_on_node(dry_run, work);
        events.extend(finished.err().map(|error| self.fault_of(&error)));
        events
    }

    /// Like [`Self::work_on_node`], but the caller handles a worker that did not finish.
    pub fn try_on_node(
        &self,
        dry_run: bool,
        work: impl FnOnce(&WorkerContext),
    ) -> (Vec<Event>, Result<(), WorkerError>) {
        self.with_inventory(|inventory, events| {
            if !dry_run && let Err(error) = self.spool.close_old_files() {
                log::debug!("old files are still open: {error}");
            }
            let records: &dyn Records = &Files { spool: &self.spool, dry_run };
            #[cfg(test)]
            let records = self.model_records.as_deref().unwrap_or(records);
            work(&WorkerContext {
                inventory,
                records,
                examiner: self.examiner(inventory, dry_run),
                spool: &self.spool,
                lookup: self.lookup,
                config: &self.config,
                dry_run,
                deadline: self.deadline,
                events: &|event| events.send(event),
            });
        })
    }

    /// The fault of a worker that did not finish. If it waited for one card alone, the fault is that card's.
    pub fn fault_of(&self, error: &WorkerError) -> Event {
        let [awaited] = error.awaited() else { return Event::fault(error) };
        let card =
            GpuUuid::try_from(awaited.clone()).ok().map(|uuid| match self.spool.peek(&uuid) {
                Ok(Some(record)) => record.card(),
                _ => uuid.into(),
            });
        Event::fault(error).about(card)
    }
}

/// Returns the configuration or its stand-in, the file's text, and the file's mistake.
fn load(
    args: &ContextArgs,
    node_name: Option<&str>,
    simulation: Option<&Path>,
    parsers: &[TableParser],
) -> (Config, String, Option<ConfigError>) {
    let (path, host, mut text) = (args.config_path(), host::own_name(), String::new());
    let names = &Vec::from_iter([&*host].into_iter().chain(node_name));
    let parsed = config::read(&path, args.config.is_some()).and_then(|read| {
        text = read;
        Config::parse_for_host(names, &text, &path, parsers)
    });
    let last_good = |essentials: &mut Config| {
        confine(essentials, simulation);
        let text = LastGood::of(&path, essentials, simulation.is_some()).read()?;
        Config::parse_last_good(&text, names, parsers)
    };
    let (mut config, error) = match parsed {
        Ok(config) => (config, None),
        Err(error) => (Config::stand_in(&text, &error, names, parsers, last_good), Some(error)),
    };
    confine(&mut config, simulation);
    // Only a file of its own can join a simulated node to a site, or it might write to the real one.
    let is_foreign =
        |folder: &Path| !std::path::absolute(&path).is_ok_and(|it| it.starts_with(folder));
    config.site_dir.take_if(|_| simulation.is_some_and(is_foreign));
    (config, text, error)
}

/// Whatever the configuration says, a simulation stays in its folder.
fn confine(config: &mut Config, simulation: Option<&Path>) {
    let Some(folder) = simulation else { return };
    (config.spool_dir, config.state_dir) = (folder.join("spool"), folder.join("state"));
    config.history_file = folder.join("history.jsonl");
    let program = Some(folder.join(mps::CONTROL));
    config.mps = Mps { program, folder: folder.join("mps"), is_simulated: true };
}
