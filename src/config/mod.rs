//! The configuration file.

pub mod features;
mod mistake;
pub mod remote;
pub mod schedulers;
mod stand_in;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

pub use schedulers::{GpuOrder, GridEngine, Numbering, Pbs, Slurm, Torque};
pub use stand_in::Mistake;

use crate::files;
use crate::mode::Mode;
use crate::policy::Policy;
use crate::trust::{self, TrustError};

pub const DEFAULT_PATH: &str = "/etc/gpumode/config.toml";
pub const DEFAULT_SPOOL: &str = "/run/gpumode";
const TABLES: [&str; 8] =
    ["policy", "slurm", "gridengine", "pbs", "torque", "mps", "features", "remote"];
const MOST_BYTES: u64 = 1024 * 1024;
const LONGEST_TIMEOUT_SECONDS: u64 = 3600;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "absolute_path")]
    pub spool_dir: PathBuf,
    #[serde(deserialize_with = "library_name")]
    pub nvml_library: PathBuf,
    #[serde(deserialize_with = "absolute_path")]
    pub syslog_socket: PathBuf,
    #[serde(rename = "timeout_seconds", deserialize_with = "timeout")]
    pub timeout: Duration,
    pub idle_mode: Option<Mode>,
    pub shared_gpus: bool,
    #[serde(deserialize_with = "any_case")]
    pub on_fault: OnFault,
    #[serde(deserialize_with = "any_case")]
    pub on_doubt: OnFault,
    #[serde(deserialize_with = "absolute_path")]
    pub history_file: PathBuf,
    /// The epilog tells the job what its GPUs used.
    pub energy_summary: bool,
    #[serde(deserialize_with = "any_case")]
    pub leftovers: Leftovers,
    /// Whose processes, and which, are never leftovers.
    pub exempt_users: Vec<String>,
    pub exempt_commands: Vec<String>,
    /// Those below it are the system's.
    pub first_user_uid: u32,
    /// With fewer, `check` complains.
    pub expected_gpus: Option<usize>,
    pub mps: Mps,
    pub policy: Policy,
    pub slurm: Slurm,
    pub gridengine: GridEngine,
    pub pbs: Pbs,
    pub torque: Torque,
    pub features: features::Features,
    pub remote: remote::Remote,
    /// Set if the file has a mistake, and this configuration stands in for it.
    #[serde(skip)]
    pub mistake: Option<Mistake>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            spool_dir: DEFAULT_SPOOL.into(),
            nvml_library: "libnvidia-ml.so.1".into(),
            syslog_socket: "/dev/log".into(),
            timeout: Duration::from_secs(20),
            idle_mode: None,
            shared_gpus: false,
            on_fault: OnFault::Fail,
            on_doubt: OnFault::Continue,
            history_file: "/var/log/gpumode/history.jsonl".into(),
            energy_summary: false,
            leftovers: Leftovers::Warn,
            exempt_users: Vec::new(),
            exempt_commands: Vec::new(),
            first_user_uid: 1000,
            expected_gpus: None,
            mps: Mps::default(),
            policy: Policy::default(),
            slurm: Slurm::default(),
            gridengine: GridEngine::default(),
            pbs: Pbs::default(),
            torque: Torque::default(),
            features: features::Features::default(),
            remote: remote::Remote::default(),
            mistake: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnFault {
    Fail,
    Continue,
}

/// From the mildest to the harshest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Leftovers {
    Ignore,
    Warn,
    Fail,
    Kill,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mps {
    #[serde(deserialize_with = "some_absolute_path")]
    pub program: Option<PathBuf>,
    /// Not in the spool, which a user could then fill.
    #[serde(deserialize_with = "absolute_path")]
    pub folder: PathBuf,
}

impl Default for Mps {
    fn default() -> Self {
        Self { program: None, folder: "/var/spool/gpumode".into() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("refusing the configuration: {0}")]
    Untrusted(#[from] TrustError),
    #[error("cannot read the configuration {}: {source}", .path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("the configuration {} is not plain text ({source}); save it as UTF-8", .path.display())]
    NotText { path: PathBuf, source: std::string::FromUtf8Error },
    #[error("{} {mistake}", .path.display())]
    Invalid { path: PathBuf, mistake: String },
}

impl Config {
    /// `path` is only for the error.
    pub fn parse(text: &str, path: &Path) -> Result<Self, ConfigError> {
        toml::from_str(text).map_err(|error| ConfigError::Invalid {
            path: path.into(),
            mistake: mistake::explain(text, &error),
        })
    }
}

/// The text of a configuration file. A file that need not exist, and does not, is empty.
pub fn read(path: &Path, must_exist: bool) -> Result<String, ConfigError> {
    let unreadable = |source| ConfigError::Unreadable { path: path.to_owned(), source };
    let bytes = match trust::exists(path)? {
        true => files::read(path, MOST_BYTES).map_err(unreadable)?,
        false if must_exist => return Err(unreadable(nix::errno::Errno::ENOENT.into())),
        false => Vec::new(),
    };
    String::from_utf8(bytes).map_err(|source| ConfigError::NotText { path: path.into(), source })
}

/// A hook's working directory may be a user's choice, so no path may depend on it.
fn absolute_path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    Some(PathBuf::deserialize(deserializer)?)
        .filter(|path| path.is_absolute())
        .ok_or_else(|| de::Error::custom("the path must start with /"))
}

fn library_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    Some(String::deserialize(deserializer)?)
        // The loader would expand $ORIGIN and its like, to a path that was never checked.
        .filter(|name| !name.is_empty() && !name.contains('$'))
        .filter(|name| name.starts_with('/') || !name.contains('/'))
        .map(PathBuf::from)
        .ok_or_else(|| {
            de::Error::custom("give a file name, or a path that starts with /, without $")
        })
}

fn timeout<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    u64::deserialize(deserializer)
        .ok()
        .filter(|seconds| (1..=LONGEST_TIMEOUT_SECONDS).contains(seconds))
        .map(Duration::from_secs)
        .ok_or_else(|| {
            de::Error::custom(format!("give a whole number from 1 to {LONGEST_TIMEOUT_SECONDS}"))
        })
}

fn any_case<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let word = String::deserialize(deserializer)?.trim().to_lowercase();
    T::deserialize(de::value::StringDeserializer::new(word))
}

fn some_absolute_path<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<PathBuf>, D::Error> {
    absolute_path(deserializer).map(Some)
}
