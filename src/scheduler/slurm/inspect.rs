//! The settings and nodes in slurm.conf.

use std::path::{Path, PathBuf};

use super::conf_file::{ConfError, Line, Mistake, Reader, starts_with_key};
use super::gres::{self, Declared, Described, NodeGres};
use crate::os::host::is_same_host;
use crate::os::hostlist::Hostlist;

/// A slurmd without files of its own keeps the controller's files in the last two folders.
pub const USUAL_FOLDERS: [&str; 6] = [
    "/etc/slurm",
    "/etc/slurm-llnl",
    "/usr/local/etc",
    "/opt/slurm/etc",
    "/run/slurm/conf",
    "/var/spool/slurmd/conf-cache",
];

/// A line that starts with one of these keys holds no setting of the whole cluster.
const ENTITIES: [&str; 5] = ["nodename", "partitionname", "nodeset", "downnodes", "frontendname"];

pub struct SlurmConf {
    pub path: PathBuf,
    /// slurm.conf and its includes.
    pub files: Vec<PathBuf>,
    /// The settings are in the order written, with includes followed.
    settings: Vec<(String, String)>,
}

impl SlurmConf {
    pub fn read(path: &Path) -> Result<Self, ConfError> {
        let mut conf = Self { path: path.to_owned(), files: Vec::new(), settings: Vec::new() };
        // An Include may contain the cluster's name, so a first reading looks for that name.
        let _ = conf.read_settings();
        conf.read_settings().map(|()| conf)
    }

    fn read_settings(&mut self) -> Result<(), ConfError> {
        let mut settings = Vec::new();
        let is_setting = |text: &str| !ENTITIES.iter().any(|key| starts_with_key(text, key));
        let read = self.reader().read(&self.path, &is_setting, |line| {
            settings.extend(line.0.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())));
            Ok(())
        });
        self.settings = settings;
        read.map(|files| self.files = files)
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }

    pub fn all(&self, key: &str) -> Vec<&str> {
        let given = self.settings.iter().filter(|(other, _)| other.eq_ignore_ascii_case(key));
        given.map(|(_, value)| value.as_str()).filter(|value| !value.is_empty()).collect()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).pop()
    }

    /// Returns the node that is called `host`, or else the nodes that run on that host.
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

    pub fn partitions(&self) -> Result<Vec<String>, ConfError> {
        let mut names = Vec::new();
        self.reader().read(&self.path, &|text| starts_with_key(text, "partitionname"), |line| {
            names.extend(line.get("PartitionName").map(str::to_owned));
            Ok(())
        })?;
        Ok(names)
    }

    pub fn gpus_of(&self, node: &str) -> Result<NodeGres, ConfError> {
        let reader = self.reader();
        let declared = Declared::read(&reader, &self.path, node)?;
        let described = match Described::read(&reader, node) {
            // Only the prolog can say whether a node works without gres.conf.
            Err(_) if !self.folder().join("gres.conf").exists() => Described::default(),
            described => described?,
        };
        Ok(gres::merge(&declared, &described))
    }

    pub fn reader(&self) -> Reader<'_> {
        let cluster = self.get("ClusterName").unwrap_or_default().to_owned();
        Reader { folder: self.folder(), cluster }
    }
}
