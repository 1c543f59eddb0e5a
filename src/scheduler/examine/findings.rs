//! What an examination found, and how it is shown.

use anstyle::{AnsiColor, Style};
use serde::{Deserialize, Serialize};

use crate::gpu::{GpuFacts, GpuUuid, Machine, PciId};
use crate::output::{self, Table, device_file, or_dash};
use crate::site::Site;
use crate::text;
use crate::worker::Sender;

const LONGEST_TEXT: usize = 1000;

/// The JSON document. Its fields are a public interface.
#[derive(Default, Serialize)]
pub struct Diagnosis {
    pub errors: usize,
    warnings: usize,
    parts: Vec<Part>,
}

#[derive(Serialize)]
struct Part {
    title: &'static str,
    findings: Vec<Finding>,
    gpus: Vec<Numbered>,
}

#[derive(Serialize, Deserialize)]
struct Finding {
    level: Level,
    text: String,
    remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Note,
    Warning,
    Error,
}

/// A card, with what the scheduler calls it.
#[derive(Serialize, Deserialize)]
struct Numbered {
    number: String,
    index: Option<u32>,
    minor: Option<u32>,
    pci: Option<PciId>,
    uuid: Option<GpuUuid>,
    name: Option<String>,
    mig: bool,
}

#[derive(Serialize, Deserialize)]
enum Message {
    Finding(Finding),
    Numbered(Numbered),
}

/// Where an examination reports. A problem cannot be reported without its remedy.
pub struct Findings<'a>(&'a Sender<Message>);

impl Findings<'_> {
    pub fn ok(&self, text: impl ToString) {
        self.send(Level::Ok, text.to_string(), None);
    }

    pub fn note(&self, text: impl ToString) {
        self.send(Level::Note, text.to_string(), None);
    }

    /// Jobs run, but not as well or as safely as they could. Or something could not be examined.
    pub fn warning(&self, text: impl ToString, remedy: impl ToString) {
        self.send(Level::Warning, text.to_string(), Some(remedy.to_string()));
    }

    /// Jobs fail, or do not get what they ask for, or GPUs are not put back.
    pub fn error(&self, text: impl ToString, remedy: impl ToString) {
        self.send(Level::Error, text.to_string(), Some(remedy.to_string()));
    }

    /// Adds a row to the table of the scheduler's numbers.
    pub fn number(&self, number: impl ToString, card: &GpuFacts) {
        let GpuFacts { index, minor, pci, uuid, name, .. } = card.clone();
        let (number, mig) = (number.to_string(), card.is_in_mig_mode());
        self.0.send(Message::Numbered(Numbered { number, index, minor, pci, uuid, name, mig }));
    }

    fn send(&self, level: Level, text: String, remedy: Option<String>) {
        self.0.send(Message::Finding(Finding { level, text, remedy }));
    }
}

impl Diagnosis {
    /// Runs one examination under the deadline.
    pub(super) fn add(
        &mut self,
        title: &'static str,
        site: &Site,
        examine: impl FnOnce(&Machine, &Findings),
    ) {
        let (messages, finished) =
            site.with_machine(|machine, sender| examine(machine, &Findings(sender)));
        let mut part = Part { title, findings: Vec::new(), gpus: Vec::new() };
        for message in messages {
            match message {
                Message::Finding(finding) if part.has(&finding) => {}
                Message::Finding(finding) => part.findings.push(finding),
                Message::Numbered(row) => part.gpus.push(row),
            }
        }
        if let Err(error) = &finished {
            let remedy = "see whether it answers when run by hand (the driver: nvidia-smi, and \
                          dmesg); if it is only slow, raise timeout_seconds";
            let (text, remedy) = (error.to_string(), Some(remedy.to_owned()));
            part.findings.push(Finding { level: Level::Error, text, remedy });
        }
        let count = |level| part.findings.iter().filter(|finding| finding.level == level).count();
        self.errors += count(Level::Error);
        self.warnings += count(Level::Warning);
        self.parts.push(part);
    }

    pub(super) fn parts(&self) -> usize {
        self.parts.len()
    }

    pub fn print(&self) {
        self.parts.iter().for_each(Part::print);
        output::print(format_args!("Errors: {}. Warnings: {}.", self.errors, self.warnings));
    }
}

impl Part {
    fn has(&self, finding: &Finding) -> bool {
        self.findings.iter().any(|other| other.text == finding.text)
    }

    fn print(&self) {
        let mut lines = Table::new(&[self.title]);
        for finding in &self.findings {
            let (label, style) = match finding.level {
                Level::Ok => ("ok", Style::new()),
                Level::Note => ("note", Style::new()),
                Level::Warning => ("warning", AnsiColor::Yellow.on_default()),
                Level::Error => ("error", AnsiColor::Red.on_default()),
            };
            let text = text::one_line(&finding.text, LONGEST_TEXT);
            lines.add(style, &[format!("  {label:9}{text}")]);
            if let Some(remedy) = &finding.remedy {
                let remedy = text::one_line(remedy, LONGEST_TEXT);
                lines.add(Style::new(), &[format!("{:11}Remedy: {remedy}", "")]);
            }
        }
        lines.print();
        if !self.gpus.is_empty() {
            output::print("");
            let mut table = Table::new(&["  NUMBER", "NVML", "DEVICE", "PCI", "UUID", "NAME"]);
            for card in &self.gpus {
                let cells = [
                    format!("  {}", text::escaped(&card.number)),
                    or_dash(card.index),
                    device_file(card.minor),
                    or_dash(card.pci),
                    or_dash(card.uuid.as_ref()),
                    or_dash(card.name.as_deref().map(text::escaped)),
                ];
                table.add(Style::new(), &cells);
            }
            table.print();
        }
        output::print("");
    }
}
