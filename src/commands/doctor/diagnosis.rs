//! The findings of every examination, and how they are shown.

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use crate::gpu::Inventory;
use crate::node::site::Site;
use crate::os::output::{self, Table, device_file, or_dash};
use crate::os::text;
use crate::scheduler::examine::{Finding, Findings, Level, Message, Numbered};

const LONGEST_TEXT: usize = 1000;

/// The JSON document. Its fields are a public interface.
#[derive(Default, Serialize)]
pub struct Diagnosis {
    pub errors: usize,
    warnings: usize,
    #[serde(rename = "parts")]
    sections: Vec<Section>,
}

#[derive(Serialize)]
struct Section {
    title: &'static str,
    findings: Vec<Finding>,
    gpus: Vec<Numbered>,
}

impl Diagnosis {
    /// Runs one examination under the deadline.
    pub(super) fn add(
        &mut self,
        title: &'static str,
        site: &mut Site,
        examine: impl FnOnce(&Site, &Inventory, &Findings),
    ) {
        site.renew_deadline();
        let (messages, finished) =
            site.with_inventory(|inventory, sender| examine(site, inventory, &Findings(sender)));
        let mut section = Section { title, findings: Vec::new(), gpus: Vec::new() };
        for message in messages {
            match message {
                Message::Finding(finding) if section.has(&finding) => {}
                Message::Finding(finding) => section.findings.push(finding),
                Message::Numbered(row) => section.gpus.push(row),
            }
        }
        if let Err(error) = &finished {
            let remedy = "see whether it answers when run by hand (the driver: nvidia-smi, and \
                          dmesg); if it is only slow, raise timeout_seconds";
            let (text, remedy) = (error.to_string(), Some(remedy.to_owned()));
            section.findings.push(Finding { level: Level::Error, text, remedy });
        }
        let count =
            |level| section.findings.iter().filter(|finding| finding.level == level).count();
        self.errors += count(Level::Error);
        self.warnings += count(Level::Warning);
        self.sections.push(section);
    }

    pub fn print(&self) {
        self.sections.iter().for_each(Section::print);
        output::print(format_args!("Errors: {}. Warnings: {}.", self.errors, self.warnings));
    }
}

impl Section {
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
            for gpu in &self.gpus {
                let cells = [
                    format!("  {}", text::escaped(&gpu.number)),
                    or_dash(gpu.index),
                    device_file(gpu.minor),
                    or_dash(gpu.pci),
                    or_dash(gpu.uuid.as_ref()),
                    or_dash(gpu.name.as_deref().map(text::escaped)),
                ];
                table.add(Style::new(), &cells);
            }
            table.print();
        }
        output::print("");
    }
}
