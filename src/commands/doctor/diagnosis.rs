//! The findings of every examination, and how they are shown.

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use crate::gpu::{Inventory, Vendor, device_file};
use crate::node::context::RunContext;
use crate::os::output::{self, Table, or_dash};
use crate::os::text;
use crate::scheduler::examine::{Advice, AdviceLevel, Findings, Message, Numbered};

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
    findings: Vec<Advice>,
    gpus: Vec<Numbered>,
}

impl Diagnosis {
    /// Runs one examination under the deadline.
    pub(super) fn add(
        &mut self,
        title: &'static str,
        context: &mut RunContext,
        examine: impl FnOnce(&RunContext, &Inventory, &Findings),
    ) {
        context.renew_deadline();
        let (messages, finished) = context
            .with_inventory(|inventory, sender| examine(context, inventory, &Findings(sender)));
        let mut section = Section { title, findings: Vec::new(), gpus: Vec::new() };
        for message in messages {
            match message {
                Message::Advice(finding) if section.has(&finding) => {}
                Message::Advice(finding) => section.findings.push(finding),
                Message::Numbered(row) => section.gpus.push(row),
            }
        }
        if let Err(error) = &finished {
            let remedy = format!(
                "see whether it answers when run by hand (the driver: {}, and dmesg); if it is only \
                 slow, raise timeout_seconds",
                context.vendor().program()
            );
            let (text, remedy) = (error.to_string(), Some(remedy));
            section.findings.push(Advice { level: AdviceLevel::Error, text, remedy });
        }
        let count =
            |level| section.findings.iter().filter(|finding| finding.level == level).count();
        self.errors += count(AdviceLevel::Error);
        self.warnings += count(AdviceLevel::Warning);
        self.sections.push(section);
    }

    pub fn print(&self) {
        self.sections.iter().for_each(Section::print);
        output::print(format_args!("Errors: {}. Warnings: {}.", self.errors, self.warnings));
    }
}

impl Section {
    fn has(&self, finding: &Advice) -> bool {
        self.findings.iter().any(|other| other.text == finding.text)
    }

    fn print(&self) {
        let mut lines = Table::new(&[self.title]);
        for finding in &self.findings {
            let (label, style) = match finding.level {
                AdviceLevel::Ok => ("ok", Style::new()),
                AdviceLevel::Note => ("note", Style::new()),
                AdviceLevel::Warning => ("warning", AnsiColor::Yellow.on_default()),
                AdviceLevel::Error => ("error", AnsiColor::Red.on_default()),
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
            let is_amds = |gpu: &Numbered| Vendor::of_card(gpu.minor) == Vendor::Amd;
            let index = if self.gpus.iter().any(is_amds) { "AMD-SMI" } else { "NVML" };
            let mut table = Table::new(&["  NUMBER", index, "DEVICE", "PCI", "UUID", "NAME"]);
            for gpu in &self.gpus {
                let cells = [
                    format!("  {}", text::escaped(&gpu.number)),
                    or_dash(gpu.index),
                    or_dash(gpu.minor.map(device_file)),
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
