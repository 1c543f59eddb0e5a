//! What `doctor` reads of Slurm's configuration.

use std::path::{Path, PathBuf};

pub use super::conf_file::ConfError;

use super::conf_file::{Line, Mistake, Reader, starts_with_key};
use super::gres::{self, AutoDetect, Declared, Described};
use super::hostlist::Hostlist;
use super::layout_error::LayoutError;
use super::{GpuOrder, layout};
use crate::gpu::{GpuRef, Inventory};
use crate::os::environment::Environment;
use crate::os::host::is_same_host;
use crate::scheduler::Gpus;

/// Lines that describe a thing of their own, and hold no setting of the cluster's.
const ENTITIES: [&str; 5] = ["nodename", "partitionname", "nodeset", "downnodes", "frontendname"];

pub struct SlurmConf {
    pub path: PathBuf,
    /// In the order written, includes followed.
    settings: Vec<(String, String)>,
}

/// What the files say of one node's GPUs, short of which cards they are.
pub struct NodeGpus {
    /// 0 if the files do not count them.
    pub count: usize,
    pub is_detected: bool,
    /// `AutoDetect=nvml` is their only source.
    pub needs_nvml: bool,
    pub is_shared: bool,
}

impl SlurmConf {
    pub fn read(path: &Path) -> Result<Self, ConfError> {
        let mut conf = Self { path: path.to_owned(), settings: Vec::new() };
        // An Include may have the cluster's name in it, which a first reading gets as far as.
        let _ = conf.read_settings();
        conf.read_settings().map(|()| conf)
    }

    fn read_settings(&mut self) -> Result<(), ConfError> {
        let mut settings = Vec::new();
        let is_setting = |text: &str| !ENTITIES.iter().any(|key| starts_with_key(text, key));
        let read = self.reader().read(&self.path, &is_setting, |line| {
            settings.extend(line.pairs().map(|(key, value)| (key.to_owned(), value.to_owned())));
            Ok(())
        });
        self.settings = settings;
        read
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }

    /// Every value that a key is given.
    pub fn all(&self, key: &str) -> Vec<&str> {
        let given = self.settings.iter().filter(|(other, _)| other.eq_ignore_ascii_case(key));
        given.map(|(_, value)| value.as_str()).filter(|value| !value.is_empty()).collect()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).pop()
    }

    /// The nodes that have this name, or else those on the host that has it.
    pub fn nodes_called(&self, host: &str) -> Result<Vec<String>, ConfError> {
        let short = host.split('.').next().unwrap_or(host);
        let (mut named, mut hosted) = (Vec::new(), Vec::new());
        let visit = |line: &Line| -> Result<(), Mistake> {
            let Ok(names) = Hostlist::parse(line.get("NodeName").unwrap_or_default()) else {
                return Ok(());
            };
            named.extend([host, short].into_iter().find(|name| names.contains(name)));
            let hosts = Hostlist::parse(line.get("NodeHostname").unwrap_or_default())?;
            if hosts.contains(host) || hosts.contains(short) {
                // The two lists run in step.
                let pairs = names.expand()?.into_iter().zip(hosts.expand()?.into_iter().cycle());
                hosted.extend(pairs.filter(|(_, at)| is_same_host(at, host)).map(|(name, _)| name));
            }
            Ok(())
        };
        self.reader().read(&self.path, &|text| starts_with_key(text, "nodename"), visit)?;
        Ok(named.first().map_or(hosted, |name| vec![name.to_string()]))
    }

    pub fn gpus_of(&self, node: &str) -> Result<NodeGpus, ConfError> {
        let reader = self.reader();
        let declared = Declared::read(&reader, &self.path, node)?;
        let described = match Described::read(&reader, node) {
            // Whether the prolog can do without it is the prolog's to say.
            Err(_) if !self.folder().join("gres.conf").exists() => Described::default(),
            described => described?,
        };
        let merged = gres::merge(&declared, &described);
        Ok(NodeGpus {
            count: merged.entries.len(),
            is_detected: matches!(merged.autodetect, AutoDetect::Nvml | AutoDetect::Full),
            needs_nvml: merged.autodetect == AutoDetect::Nvml && merged.files().is_empty(),
            is_shared: declared.shares || described.shares,
        })
    }

    fn reader(&self) -> Reader<'_> {
        let cluster = self.get("ClusterName").unwrap_or_default().to_owned();
        Reader { folder: self.folder(), cluster }
    }
}

/// The GPUs that a prolog with this environment would take for the job's.
pub fn job_gpus(
    environment: &Environment,
    order: &GpuOrder,
    inventory: &Inventory,
) -> Result<Vec<GpuRef>, LayoutError> {
    Ok(match layout::allocation(environment, order, inventory)?.gpus {
        Gpus::Named(names) => names,
        _ => Vec::new(),
    })
}
