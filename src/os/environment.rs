//! The environment the process was started with, read once.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

/// A copy of the environment. It says what the job is, never how gpumode behaves.
pub struct Environment(HashMap<OsString, OsString>);

impl Environment {
    pub fn capture() -> Self {
        Self(std::env::vars_os().collect())
    }

    pub fn of(variables: Vec<(String, String)>) -> Self {
        Self(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }

    /// An invented environment, for working out what a hook would do in it.
    pub fn imagined(variables: impl IntoIterator<Item = (&'static str, OsString)>) -> Self {
        Self(variables.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    pub fn without(&self, name: &str) -> Self {
        let mut variables = self.0.clone();
        variables.remove(OsStr::new(name));
        Self(variables)
    }

    /// The value as text, with bytes that are not UTF-8 replaced. Empty counts as unset.
    pub fn text(&self, name: &str) -> Option<String> {
        self.raw(name).map(|value| value.to_string_lossy().into_owned())
    }

    pub fn number(&self, name: &str) -> Option<u32> {
        self.text(name)?.parse().ok()
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.raw(name).map(PathBuf::from)
    }

    pub fn has(&self, name: &str) -> bool {
        self.raw(name).is_some()
    }

    /// Whether the variable is set, even to an empty string.
    pub fn is_defined(&self, name: &str) -> bool {
        self.0.contains_key(OsStr::new(name))
    }

    fn raw(&self, name: &str) -> Option<&OsString> {
        self.0.get(OsStr::new(name)).filter(|value| !value.is_empty())
    }
}
