//! Where a run takes place: its configuration, and the real or simulated node.

use std::error::Error;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cli::SiteArgs;
use crate::config::{self, Config, ConfigError, Mps};
use crate::gpu::{Host, Machine, SimulatedNode, SimulatorError};
use crate::mps;
use crate::node::Node;
use crate::report::{Event, Report};
use crate::spool::{Files, Spool};
use crate::syslog::Syslog;
use crate::worker::{self, Deadline, Sender, WorkerError};

pub struct Site {
    /// If `config_error` is set, only what could be salvaged.
    pub config: Config,
    pub config_error: Option<ConfigError>,
    pub spool: Spool,
    pub syslog: Syslog,
    simulated: Option<SimulatedNode>,
    pub deadline: Deadline,
    pub config_path: PathBuf,
}

impl Site {
    pub fn open(args: &SiteArgs) -> Result<Self, SimulatorError> {
        let start = Instant::now();
        let simulated = args.simulate.as_deref().map(SimulatedNode::open).transpose()?;
        let usual_config = match &args.simulate {
            Some(folder) => folder.join("config.toml"),
            None => PathBuf::from(config::DEFAULT_PATH),
        };
        let config_path = args.config.clone().unwrap_or(usual_config);
        let (mut config, config_error) = Config::load(&config_path, args.config.is_some());
        // Whatever the configuration says, a simulation stays in its folder.
        let (spool, syslog) = match &args.simulate {
            Some(folder) => {
                let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.clone());
                config.history_file = folder.join("history.jsonl");
                config.mps =
                    Mps { program: Some(folder.join(mps::CONTROL)), folder: folder.join("mps") };
                (Spool::at(&folder.join("spool")), Syslog::File(folder.join("syslog")))
            }
            None => (Spool::at(&config.spool_dir), Syslog::Socket(config.syslog_socket.clone())),
        };
        let deadline = Deadline::after(start, config.timeout);
        Ok(Self { config, config_error, spool, syslog, simulated, deadline, config_path })
    }

    /// Starts the clock again, for a command that answers one request after another.
    pub fn renew_deadline(&mut self) {
        self.deadline = Deadline::after(Instant::now(), self.config.timeout);
    }

    /// What a hook that runs as the user would need to read, and could not.
    pub fn closed_to_users(&self) -> Option<&Path> {
        let is_closed =
            |path: &&Path| path.metadata().is_ok_and(|metadata| metadata.mode() & 0o004 == 0);
        [&*self.config_path, &*self.spool.folder].into_iter().find(is_closed)
    }

    /// Runs `work` on the node's GPUs, in a worker process and under the deadline.
    pub fn with_machine<E: Serialize + DeserializeOwned>(
        &self,
        work: impl FnOnce(&Machine, &Sender<E>),
    ) -> (Vec<E>, Result<(), WorkerError>) {
        let machine = match &self.simulated {
            Some(node) => Machine::new(node.clone()),
            None => Machine::new(Host { nvml_library: self.config.nvml_library.clone() }),
        };
        worker::run(self.deadline, machine, work)
    }

    /// The same, for work that changes GPUs and the spool.
    pub fn with_node<'e>(
        &self,
        dry_run: bool,
        work: impl FnOnce(&Node) -> Result<(), Box<dyn Error + 'e>>,
    ) -> Report {
        let (events, finished) = self.with_machine(|machine, events| {
            let node = Node {
                machine,
                records: &Files { spool: &self.spool, dry_run },
                config: &self.config,
                dry_run,
                deadline: self.deadline,
                events: &|event| events.send(event),
            };
            if let Err(fault) = work(&node) {
                events.send(Event::fault(fault));
            }
        });
        let mut report = Report { events };
        if let Err(fault) = finished {
            report.fail(fault);
        }
        report
    }
}
