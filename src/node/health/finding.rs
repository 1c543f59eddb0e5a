//! One thing that is wrong with a node. Every command shows the same findings.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::SignalName;
use crate::gpu::{CardId, GpuUuid, PciId};

/// From the mildest to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ignore,
    Warn,
    /// gpumode could not look. No signal has this level, so a site cannot write it.
    #[serde(skip_deserializing)]
    Unknown,
    Fail,
}

/// Its fields are a public interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub gpu: Option<GpuUuid>,
    pub pci: Option<PciId>,
    pub signal: SignalName,
    pub level: Level,
    /// This may become the node's reason, which every user can read. So it names no job and no process.
    pub text: String,
    /// The job or the processes that the text is about, for the administrator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub names: Option<String>,
    pub remedy: String,
    /// What the remedy comes to, if it is one that a program can act on.
    pub needs: Option<Need>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Need {
    /// A reset of the card, or a reboot of the node. A reboot does for both.
    Reset,
    Replacement,
}

impl Level {
    pub fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Finding {
    pub fn new(
        signal: SignalName,
        level: Level,
        text: impl ToString,
        remedy: impl ToString,
    ) -> Self {
        let (text, remedy) = (text.to_string(), remedy.to_string());
        Self { gpu: None, pci: None, signal, level, text, names: None, remedy, needs: None }
    }

    pub fn naming(self, names: impl Into<Option<String>>) -> Self {
        Self { names: names.into(), ..self }
    }

    /// The finding's sentence, as the log and the administrator get it.
    pub fn with_names(&self) -> String {
        match &self.names {
            Some(names) => format!("{} ({names}), so {}", self.text, self.remedy),
            None => self.to_string(),
        }
    }

    pub fn needing(self, needs: impl Into<Option<Need>>) -> Self {
        Self { needs: needs.into(), ..self }
    }

    /// Picks the failure that says most: one that no reboot mends, or else an Xid, or else a card's.
    pub fn most_telling<'f>(findings: impl IntoIterator<Item = &'f Self>) -> Option<&'f Self> {
        let failures = findings.into_iter().filter(|finding| finding.level == Level::Fail);
        failures.min_by_key(|finding| {
            let is_xid = matches!(finding.signal, SignalName::OneXid(_));
            (finding.needs != Some(Need::Replacement), !is_xid, finding.pci.is_none())
        })
    }

    pub fn card(&self) -> Option<CardId> {
        Some(CardId { uuid: self.gpu.clone()?, pci: self.pci, minor: None })
    }

    /// The finding as one about a card, whose name then starts the text.
    pub fn on(self, gpu: Option<&GpuUuid>, pci: Option<PciId>) -> Self {
        let text = format!("{} {}", card_name(gpu, pci), self.text);
        Self { gpu: gpu.cloned(), pci, text, ..self }
    }
}

/// A name such as `GPU-a1f3c9d0 (0000:3b:00.0)`. The PCI id is as dmesg and lspci write it.
pub fn card_name(gpu: Option<&GpuUuid>, pci: Option<PciId>) -> String {
    let gpu = gpu.map_or_else(|| "a GPU".to_owned(), |uuid| uuid.short().to_string());
    pci.map_or_else(|| gpu.clone(), |pci| format!("{gpu} ({})", pci.as_in_kernel()))
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}, so {}", self.text, self.remedy)
    }
}
