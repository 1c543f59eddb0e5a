//! Where gpumode is on this site, and the shipped files as they must read there.

use std::path::{Path, PathBuf};

use crate::config;
use crate::os::text;

/// The shipped files have these paths.
const USUAL_BINARY: &str = "/usr/bin/gpumode";
const USUAL_LINKS: &str = "/usr/bin/qgpu";
const PACKAGED_HOOKS: &str = "/usr/share/gpumode/hooks";
const PACKAGED_LAUNCHER: &str = "/usr/libexec/gpumode/launcher";
/// The launcher's path within a folder that `setup` has written.
pub const LAUNCHER: &str = "gridengine/launcher";
/// An upgrade replaces the files in the package's folder, so setup suggests another folder.
const SUGGESTED_HOOKS: &str = "/etc/gpumode/hooks";

/// Every path is absolute, and needs no quotes in a shell, Python, Lua, C or any scheduler's
/// settings. Some schedulers' settings have no quotes at all.
pub struct Installation {
    pub binary: String,
    /// `None` stands for the usual path.
    pub config: Option<String>,
    pub hooks: String,
}

#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error(
        "the path of {what}, {}, cannot stand in a scheduler's settings; use one with only \
         letters, digits and /._+-",
        text::quoted(&.path.to_string_lossy())
    )]
    Odd { what: &'static str, path: PathBuf },
    #[error("cannot find this binary or the working folder: {0}")]
    Unknown(#[from] std::io::Error),
}

impl Installation {
    pub fn new(config: Option<&Path>, hooks: Option<&Path>) -> Result<Self, PathError> {
        let binary = std::env::current_exe()?;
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

    /// The files that a host needs to run gpumode. Without the configuration, no policy applies.
    pub fn needed_files(&self) -> Vec<String> {
        let usual = || format!("{}, if you use one", config::DEFAULT_PATH);
        vec![self.binary.clone(), self.config.clone().unwrap_or_else(usual)]
    }

    /// The folder of the binary, where its links belong too.
    pub fn bin(&self) -> &str {
        self.binary.rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    /// The text of a shipped file, with this site's paths.
    pub fn adapt(&self, text: &str, command: &str) -> String {
        // A quoted variable's default must stay one word.
        let as_default = format!("{USUAL_BINARY}}}\"");
        let default = format!("{}}}\"{}", self.binary, self.options());
        let links = format!("{}/qgpu", self.bin());
        let local = format!("{} --local *", self.options());
        let launcher = format!("{}/{LAUNCHER}", self.hooks);
        let changes = [
            (as_default.as_str(), default.as_str()),
            (USUAL_BINARY, command),
            (USUAL_LINKS, &links),
            (PACKAGED_HOOKS, &self.hooks),
            (PACKAGED_LAUNCHER, &launcher),
            (" --local *", &local),
        ];
        replace_all(text, &changes)
    }
}

/// No change touches the text that another change has put in.
fn replace_all(text: &str, changes: &[(&str, &str)]) -> String {
    let Some(((old, new), others)) = changes.split_first() else { return text.to_owned() };
    text.split(old).map(|between| replace_all(between, others)).collect::<Vec<_>>().join(new)
}

fn plain(what: &'static str, path: &Path) -> Result<String, PathError> {
    let path: PathBuf = std::path::absolute(path)?.iter().collect();
    let text = path.to_str().filter(|text| text::is_word(text, "/._+-")).map(str::to_owned);
    text.ok_or(PathError::Odd { what, path })
}
