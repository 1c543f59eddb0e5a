//! The configuration file.

mod last_good;
pub mod mistake;
pub mod remote;
mod sections;
mod site_policy;
mod stand_in;
pub mod values;

use std::any::Any;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use sections::Sections;
use values::{absolute_path, any_case, library_name, some_absolute_path, timeout};

pub use last_good::LastGood;
pub use stand_in::Mistake;

use crate::gpu::Mode;
use crate::job::policy::Policy;
use crate::os::trust::{self, TrustError};
use crate::os::{files, host};

pub const DEFAULT_PATH: &str = "/etc/gpumode/config.toml";
const DEFAULT_SPOOL: &str = "/run/gpumode";
const DEFAULT_STATE: &str = "/var/lib/gpumode";
const MOST_BYTES: u64 = 1024 * 1024;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "absolute_path")]
    pub spool_dir: PathBuf,
    #[serde(deserialize_with = "absolute_path")]
    pub state_dir: PathBuf,
    #[serde(deserialize_with = "some_absolute_path")]
    pub site_dir: Option<PathBuf>,
    #[serde(deserialize_with = "library_name")]
    pub nvml_library: PathBuf,
    #[serde(deserialize_with = "absolute_path")]
    pub syslog_socket: PathBuf,
    #[serde(rename = "timeout_seconds", deserialize_with = "timeout")]
    pub timeout: Duration,
    /// Hooks change nothing and never fail, but log what they would have done.
    pub observe: bool,
    pub idle_mode: Option<Mode>,
    pub shared_gpus: bool,
    #[serde(deserialize_with = "any_case")]
    pub on_fault: OnFault,
    #[serde(deserialize_with = "any_case")]
    pub on_doubt: OnFault,
    #[serde(deserialize_with = "absolute_path")]
    pub history_file: PathBuf,
    #[serde(deserialize_with = "any_case")]
    pub leftovers: Leftovers,
    /// Processes of these users, and processes that run these commands, are never leftovers.
    pub exempt_users: Vec<String>,
    pub exempt_commands: Vec<String>,
    /// A uid below this number belongs to a system account.
    pub first_user_uid: u32,
    /// `check` reports a problem if the node has fewer GPUs than this number.
    pub expected_gpus: Option<usize>,
    pub mps: Mps,
    pub policy: Policy,
    pub remote: remote::Remote,
    /// The file's mistake, if this configuration stands in for a faulty file.
    #[serde(skip)]
    pub mistake: Option<Mistake>,
    /// The host lists of the node sections that apply, in the file's order.
    #[serde(skip)]
    pub own_sections: Vec<String>,
    /// How many node sections the file has.
    #[serde(skip)]
    pub section_count: usize,
    /// The file's text, which has the other hosts' sections.
    #[serde(skip)]
    text: String,
    /// The schedulers' tables. Each table has the type that its `TableParser` produces.
    #[serde(skip)]
    tables: Vec<AnyTable>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            spool_dir: DEFAULT_SPOOL.into(),
            state_dir: DEFAULT_STATE.into(),
            site_dir: None,
            nvml_library: "libnvidia-ml.so.1".into(),
            syslog_socket: "/dev/log".into(),
            timeout: Duration::from_secs(20),
            observe: false,
            idle_mode: None,
            shared_gpus: false,
            on_fault: OnFault::Fail,
            on_doubt: OnFault::Continue,
            history_file: "/var/log/gpumode/history.jsonl".into(),
            leftovers: Leftovers::Auto,
            exempt_users: Vec::new(),
            exempt_commands: Vec::new(),
            first_user_uid: 1000,
            expected_gpus: None,
            mps: Mps::default(),
            policy: Policy::default(),
            remote: remote::Remote::default(),
            mistake: None,
            own_sections: Vec::new(),
            section_count: 0,
            text: String::new(),
            tables: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnFault {
    Fail,
    Continue,
}

/// What to do about leftover processes.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Leftovers {
    Ignore,
    Warn,
    /// Ends what a finished job provably left, and names the rest.
    Auto,
    Fail,
    Kill,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mps {
    #[serde(deserialize_with = "some_absolute_path")]
    pub program: Option<PathBuf>,
    /// Users write to this folder. Clients must share /dev/shm with their daemon, so jobs can see the default.
    #[serde(deserialize_with = "absolute_path")]
    pub folder: PathBuf,
    /// A simulated node keeps all its files in one folder, on whatever file system.
    #[serde(skip)]
    pub is_simulated: bool,
}

impl Default for Mps {
    fn default() -> Self {
        Self { program: None, folder: "/dev/shm".into(), is_simulated: false }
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

type AnyTable = Box<dyn Any + Send + Sync>;

/// How a scheduler reads a table of its own, such as `[slurm]`.
#[derive(Clone, Copy)]
pub struct TableParser {
    pub name: &'static str,
    /// A table that the file leaves out gets its defaults.
    parse: fn(Option<Spanned<DeValue>>) -> Result<AnyTable, toml::de::Error>,
}

impl TableParser {
    pub const fn of<T: DeserializeOwned + Default + Any + Send + Sync>(name: &'static str) -> Self {
        Self {
            name,
            parse: |table| {
                let parsed =
                    table.map(|table| T::deserialize(table.into_deserializer())).transpose()?;
                Ok(Box::new(parsed.unwrap_or_default()))
            },
        }
    }
}

impl Config {
    /// Parses the text of a configuration file for this host. `path` is used only in error messages.
    pub fn parse(text: &str, path: &Path, parsers: &[TableParser]) -> Result<Self, ConfigError> {
        Self::parse_for_host(&[&host::own_name()], text, path, parsers)
    }

    /// `names` are all that the host goes by. A mistake in another host's section counts too, so a file is good on every host or on none.
    pub fn parse_for_host(
        names: &[&str],
        text: &str,
        path: &Path,
        parsers: &[TableParser],
    ) -> Result<Self, ConfigError> {
        let explainer = mistake::Explainer(parsers);
        let invalid = |mistake| ConfigError::Invalid { path: path.into(), mistake };
        let explain = |error| invalid(explainer.explain(text, &error));
        let file = DeTable::parse(text).map_err(explain)?;
        let config = Self::of_host(names, file.clone(), parsers).map_err(explain)?;
        match explainer.swallowed_key(text, file.get_ref(), "") {
            Some(mistake) => Err(invalid(mistake)),
            None => Ok(Self { text: text.to_owned(), ..config }),
        }
    }

    fn of_host(
        names: &[&str],
        file: Spanned<DeTable>,
        parsers: &[TableParser],
    ) -> Result<Self, toml::de::Error> {
        sections::check_headers(file.get_ref())?;
        let sections = Sections::of(file);
        // No key depends on another, so any mixture of good sections is good.
        for section in &sections.list {
            Self::of(section.table.clone(), parsers)?;
        }
        let (own, section_count) = (sections.of_host(names), sections.list.len());
        if own.is_empty() {
            return Ok(Self { section_count, ..Self::of(sections.common, parsers)? });
        }
        Self::of(sections.common.clone(), parsers)?;
        let merged = sections.merge(&own);
        let mut config = Self::of(merged.table, parsers)?;
        config.policy.sections = merged.policy_sections;
        let own_sections = own.iter().map(|section| section.hosts.clone()).collect();
        Ok(Self { own_sections, section_count, ..config })
    }

    /// Reads keys among which there is no node section.
    fn of(mut file: Spanned<DeTable>, parsers: &[TableParser]) -> Result<Self, toml::de::Error> {
        let parse = |parser: &TableParser| (parser.parse)(file.get_mut().remove(parser.name));
        let tables = parsers.iter().map(parse).collect::<Result<_, _>>()?;
        Ok(Self { tables, ..Self::deserialize(file.into_deserializer())? })
    }

    /// The mode that idle GPUs are brought to, and checked against.
    pub fn enforced_idle_mode(&self) -> Option<Mode> {
        self.idle_mode.filter(|_| !self.observe)
    }

    /// The headers of the node sections that apply, for the end of a sentence.
    pub fn describe_own_sections(&self) -> String {
        let headers = self.own_sections.iter().map(|hosts| format!("[node.\"{hosts}\"]"));
        match self.own_sections.is_empty() {
            true => "no node section".to_owned(),
            false => Vec::from_iter(headers).join(", "),
        }
    }

    /// Returns the scheduler's table that has the type `T`.
    pub fn table<T: Any>(&self) -> &T {
        let table = self.tables.iter().find_map(|table| table.downcast_ref());
        table.expect("each scheduler lists the parsers of its tables")
    }
}

/// Reads a configuration file. A missing file counts as empty, unless `must_exist` is set.
pub fn read(path: &Path, must_exist: bool) -> Result<String, ConfigError> {
    match trust::check_path(path)? {
        true => read_unchecked(path),
        false if must_exist => {
            let source = nix::errno::Errno::ENOENT.into();
            Err(ConfigError::Unreadable { path: path.to_owned(), source })
        }
        false => Ok(String::new()),
    }
}

/// Reads a configuration file, whoever can change it. Nothing may act on the text.
pub fn read_unchecked(path: &Path) -> Result<String, ConfigError> {
    let bytes = files::read(path, MOST_BYTES)
        .map_err(|source| ConfigError::Unreadable { path: path.to_owned(), source })?;
    String::from_utf8(bytes).map_err(|source| ConfigError::NotText { path: path.into(), source })
}
