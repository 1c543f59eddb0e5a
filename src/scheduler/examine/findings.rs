//! What an examination found.

use serde::{Deserialize, Serialize};

use crate::gpu::{GpuFacts, GpuUuid, PciId};
use crate::os::worker::Sender;

#[derive(Serialize, Deserialize)]
pub struct Advice {
    pub level: AdviceLevel,
    pub text: String,
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AdviceLevel {
    Ok,
    Note,
    Warning,
    Error,
}

/// A card, with what the scheduler calls it.
#[derive(Serialize, Deserialize)]
pub struct Numbered {
    pub number: String,
    pub index: Option<u32>,
    pub minor: Option<u32>,
    pub pci: Option<PciId>,
    pub uuid: Option<GpuUuid>,
    pub name: Option<String>,
    pub mig: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    Advice(Advice),
    Numbered(Numbered),
}

/// Where an examination reports. A problem cannot be reported without its remedy.
pub struct Findings<'a>(pub &'a Sender<'a, Message>);

impl Findings<'_> {
    pub fn ok(&self, text: impl ToString) {
        self.send(AdviceLevel::Ok, text.to_string(), None);
    }

    pub fn note(&self, text: impl ToString) {
        self.send(AdviceLevel::Note, text.to_string(), None);
    }

    /// Jobs run, but not as well or as safely as they could. Or something could not be examined.
    pub fn warning(&self, text: impl ToString, remedy: impl ToString) {
        self.send(AdviceLevel::Warning, text.to_string(), Some(remedy.to_string()));
    }

    /// Jobs fail, or do not get what they ask for, or GPUs are not put back.
    pub fn error(&self, text: impl ToString, remedy: impl ToString) {
        self.send(AdviceLevel::Error, text.to_string(), Some(remedy.to_string()));
    }

    /// Adds a row to the table of the scheduler's numbers.
    pub fn number(&self, number: impl ToString, card: &GpuFacts) {
        let GpuFacts { index, minor, pci, uuid, name, .. } = card.clone();
        let (number, mig) = (number.to_string(), card.is_in_mig_mode());
        self.0.send(Message::Numbered(Numbered { number, index, minor, pci, uuid, name, mig }));
    }

    fn send(&self, level: AdviceLevel, text: String, remedy: Option<String>) {
        self.0.send(Message::Advice(Advice { level, text, remedy }));
    }
}
