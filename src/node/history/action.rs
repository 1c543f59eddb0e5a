//! What an entry of the history is about.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The spellings are part of the history's format, and start the lines in syslog.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    #[default]
    Prolog,
    Epilog,
    /// A prolog has taken a GPU from a job that missed its epilog.
    Takeover,
    StepStart,
    StepEnd,
    Set,
    Clear,
    EccReset,
    Recover,
    Sweep,
    /// A finding has been raised, or has changed its level.
    Finding,
    /// A finding has ended, or an operator has had a card forgotten.
    Cleared,
    Drain,
    Reboot,
    Test,
    Resume,
    /// A later release has written the entry.
    #[serde(untagged)]
    Other(String),
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
