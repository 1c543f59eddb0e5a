//! What `doctor` needs to examine a scheduler's settings. Nothing here changes anything.

mod cards;
mod findings;
pub mod hook;
pub mod permissions;
pub mod rules;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use cards::ShownCards;
pub use findings::{Advice, AdviceLevel, Findings, Message, Numbered};

use crate::config::Config;
use crate::gpu::Inventory;
use crate::os::environment::Environment;
use crate::os::host;

/// The name for [`Context::last_run`] of a scheduler's periodic `check --apply`.
pub const HEALTH_CHECK: &str = "check";

/// What an examination has to go on.
pub struct Context<'a> {
    pub config: &'a Config,
    pub config_path: &'a Path,
    /// The node's name in the scheduler, if `--node` gives it.
    pub node_name: Option<&'a str>,
    pub environment: &'a Environment,
    pub cards: &'a ShownCards,
    pub inventory: &'a Inventory,
    /// Whether a sick GPU fails a job's prolog.
    pub gate_fails_hooks: bool,
    /// Whether `usage.summary` is on.
    pub sends_reports: bool,
    /// Whether the node has MPS's program, and some job may be allowed to use it.
    pub offers_mps: bool,
    /// The names of gpumode's commands.
    pub commands: &'a [String],
    /// When this scheduler last ran gpumode's `prolog` or `epilog` for a job with GPUs.
    pub last_run: &'a dyn Fn(&str) -> Option<SystemTime>,
}

pub struct SchedulerCheck {
    pub title: &'static str,
    /// A variable that is set in the shell of someone who works with this scheduler.
    pub variable: &'static str,
    /// Finds the scheduler's files, if they are where they usually are.
    pub locate: fn(&Config, &Environment) -> Option<PathBuf>,
    pub examine: fn(&Context, &Path, &Findings),
}

impl Context<'_> {
    pub fn node_name(&self) -> String {
        self.node_name.map_or_else(host::own_name, str::to_owned)
    }

    /// Where to look for one of a scheduler's programs: in the caller's `PATH`, then in `folders`.
    pub fn places(&self, program: &str, folders: &[PathBuf]) -> Vec<PathBuf> {
        let path = self.environment.path("PATH").unwrap_or_default();
        let searched = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
        let places = searched.chain(folders.iter().cloned()).map(|folder| folder.join(program));
        places.filter(|place| place.exists()).collect()
    }

    /// A hook cannot roll back or say why if the scheduler gives up before `timeout_seconds`.
    pub fn check_time_limit(&self, setting: &str, seconds: u64, findings: &Findings) {
        let timeout = self.config.timeout.as_secs();
        if seconds <= timeout {
            findings.warning(
                format!("{setting} is {seconds} s, but gpumode may take {timeout} s"),
                format!("raise it to {}, or lower timeout_seconds", timeout + 10),
            );
        }
    }
}

/// The paths that match a pattern, as glob(3) would find them.
pub fn expand_pattern(pattern: &Path) -> Vec<PathBuf> {
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
    glob::glob_with(&pattern.to_string_lossy(), options).into_iter().flatten().flatten().collect()
}
