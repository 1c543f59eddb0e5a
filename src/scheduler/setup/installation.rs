//! Where gpumode is on this site, and the shipped files as they must read there.

use std::path::{Path, PathBuf};

use super::{SetupError, cannot};
use crate::config;

/// As the shipped files have them.
const USUAL_BINARY: &str = "/usr/bin/gpumode";
const USUAL_LINKS: &str = "/usr/bin/qgpu";
const PACKAGED_HOOKS: &str = "/usr/share/gpumode/hooks";
/// Not the package's folder, whose files an upgrade replaces.
const SUGGESTED_HOOKS: &str = "/etc/gpumode/hooks";
/// Stands for the binary and its `--config` where Slurm takes only a path.
pub const WRAPPER: &str = "slurm/with-config.sh";

/// Its paths are absolute, and need no quotes in a shell, Python, Lua, C or any scheduler's
/// settings. Some of those have no quotes to offer.
pub struct Installation {
    pub binary: String,
    /// Unless it is the usual one.
    pub config: Option<String>,
    pub hooks: String,
}

impl Installation {
    pub fn new(config: Option<&Path>, hooks: Option<&Path>) -> Result<Self, SetupError> {
        let binary = std::env::current_exe().map_err(cannot("find", "this binary".as_ref()))?;
        let config = config.map(|path| plain("the configuration", path)).transpose()?;
        Ok(Self {
            binary: plain("this binary", &binary)?,
            config: config.filter(|path| path != config::DEFAULT_PATH),
            hooks: plain("the folder", hooks.unwrap_or(SUGGESTED_HOOKS.as_ref()))?,
        })
    }

    fn options(&self) -> String {
        self.config.as_ref().map(|path| format!(" --config {path}")).unwrap_or_default()
    }

    /// The binary with its options.
    pub fn command(&self) -> String {
        format!("{}{}", self.binary, self.options())
    }

    /// The same as one path.
    pub fn program(&self) -> String {
        match self.config {
            Some(_) => format!("{}/{WRAPPER}", self.hooks),
            None => self.binary.clone(),
        }
    }

    /// The folder of the binary, where its links belong too.
    pub fn bin(&self) -> &str {
        self.binary.rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    /// The text of a shipped file, with this site's paths.
    pub fn adapt(&self, name: &str, text: &str) -> String {
        let binary = match (name, &self.config) {
            ("slurm/slurm.conf", _) => self.program(),
            ("slurm/spank/plugstack.conf", Some(path)) => format!("{} config={path}", self.binary),
            _ if name.starts_with("slurm/spank/") => self.binary.clone(),
            // It is the one item of a list.
            _ if name.ends_with(".py") => self.command().replace(' ', r#"", ""#),
            _ => self.command(),
        };
        // A quoted variable's default must stay one word.
        let as_default = format!("{USUAL_BINARY}}}\"");
        let default = format!("{}}}\"{}", self.binary, self.options());
        let links = format!("{}/qgpu", self.bin());
        let local = format!("{} --local *", self.options());
        let changes = [
            (as_default.as_str(), default.as_str()),
            (USUAL_BINARY, &binary),
            (USUAL_LINKS, &links),
            (PACKAGED_HOOKS, &self.hooks),
            (" --local *", &local),
        ];
        replace_all(text, &changes)
    }
}

/// What one change puts in, no other touches.
fn replace_all(text: &str, changes: &[(&str, &str)]) -> String {
    let Some(((old, new), others)) = changes.split_first() else { return text.to_owned() };
    text.split(old).map(|between| replace_all(between, others)).collect::<Vec<_>>().join(new)
}

fn plain(what: &'static str, path: &Path) -> Result<String, SetupError> {
    let path: PathBuf = std::path::absolute(path).map_err(cannot("find", path))?.iter().collect();
    let is_plain =
        |text: &&str| text.chars().all(|c| c.is_ascii_alphanumeric() || "/._+-".contains(c));
    let text = path.to_str().filter(is_plain).map(str::to_owned);
    text.ok_or(SetupError::OddPath { what, path })
}
