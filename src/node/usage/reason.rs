//! Why a figure is unknown.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::os::text;

/// The spellings are part of the history's format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    #[serde(rename = "accounting off")]
    AccountingOff,
    Clock,
    Implausible,
    Late,
    Leftover,
    #[serde(rename = "log overwritten")]
    LogOverwritten,
    Mig,
    #[serde(rename = "no answer")]
    NoAnswer,
    #[serde(rename = "no kernel log")]
    NoKernelLog,
    #[serde(rename = "not persistent")]
    NotPersistent,
    #[serde(rename = "not read")]
    NotRead,
    #[serde(rename = "older process")]
    OlderProcess,
    #[serde(rename = "part of card")]
    PartOfCard,
    #[serde(rename = "pid namespace")]
    PidNamespace,
    #[serde(rename = "records dropped")]
    RecordsDropped,
    Restarted,
    Shared,
    Unsupported,
    Wrapped,
    /// A later release has written the entry.
    #[serde(untagged)]
    Other(String),
}

impl Reason {
    /// Returns the end of a sentence that starts with "Not known, since".
    pub(super) fn explain(&self) -> String {
        let known = match self {
            Self::AccountingOff => "the driver's accounting was off",
            Self::Clock => "the node's clock was set back",
            Self::Implausible => "the card's counter stood still, or rose too fast to be true",
            Self::Late => "the job's epilog did not run",
            Self::Leftover => "a process from before the job was still on the GPU",
            Self::LogOverwritten => "the kernel's log lost some of its records",
            Self::Mig => "the card is in MIG mode",
            Self::NoAnswer => "the card did not answer",
            Self::NoKernelLog => "the kernel's log cannot be read",
            Self::NotPersistent => "the card's persistence mode is off",
            Self::NotRead => "this node did not record it",
            Self::OlderProcess => {
                "an older process, such as an MPS server, may have done the job's work"
            }
            Self::PartOfCard => "the job had only a part of the card",
            Self::PidNamespace => "the driver hides finished processes inside a container",
            Self::RecordsDropped => "the driver keeps only a GPU's last 128 processes",
            Self::Restarted => "the driver's counters started again",
            Self::Shared => "another job shared the GPU",
            Self::Unsupported => "the card or its driver does not count it",
            Self::Wrapped => "the card's counter is too small for so long a job",
            Self::Other(word) => return text::quoted(word),
        };
        known.to_owned()
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
