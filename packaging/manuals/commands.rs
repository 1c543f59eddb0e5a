//! The body of gpumode(8). clap_mangen would make a page of each command, and this makes one of all.

use std::io;

use clap::Command;
use clap_mangen::Man;

use crate::{text_line, verbatim};

pub fn describe() -> io::Result<String> {
    let gpumode = gpumode::command_line().disable_help_subcommand(true);
    let mut page = format!(".SH DESCRIPTION\n{}", about(&gpumode));
    page += &examples(&gpumode);
    page += &format!(".SH OPTIONS\n{}.SH COMMANDS\n", options(&gpumode)?);
    for command in gpumode.get_subcommands().filter(|command| !command.is_hide_set()) {
        page += &describe_command("gpumode", command)?;
    }
    Ok(page)
}

fn describe_command(parent: &str, command: &Command) -> io::Result<String> {
    let name = format!("{parent} {}", command.get_name());
    let mut command = command.clone().bin_name(&name).disable_help_flag(true);
    let usage = command.render_usage().to_string();
    let usage = verbatim(usage.trim_start_matches("Usage:").lines().map(str::trim));
    let mut section = format!(".SS {}\n{usage}.PP\n{}", command.get_name(), about(&command));
    section += &(options(&command)? + &examples(&command));
    for inner in command.get_subcommands().filter(|inner| inner.get_name() != "help") {
        section += &describe_command(&name, inner)?;
    }
    Ok(section)
}

fn about(command: &Command) -> String {
    let about = command.get_long_about().or(command.get_about()).map(ToString::to_string);
    let about = about.unwrap_or_default();
    let paragraph = |text: &str| text_line(&format!("{}.", text.trim_end_matches('.')));
    about.split("\n\n").map(paragraph).collect::<Vec<_>>().join(".PP\n")
}

/// Without clap_mangen's headings, which would each end the section.
fn options(command: &Command) -> io::Result<String> {
    let mut rendered = Vec::new();
    Man::new(command.clone()).render_options_section(&mut rendered)?;
    let rendered = String::from_utf8_lossy(&rendered).replace(r"\*(Aq", r"\(aq");
    let mut lines: Vec<&str> = rendered.lines().map(str::trim_end).collect();
    // The rest are its definition of an apostrophe, and spacing that mandoc objects to.
    let is_dropped = |line: &str| [".SH", ".ie", ".el", ".br"].iter().any(|r| line.starts_with(r));
    lines.retain(|line| !line.is_empty() && !is_dropped(line));
    Ok(lines.iter().map(|line| format!("{line}\n")).collect())
}

fn examples(command: &Command) -> String {
    let examples = command.get_after_long_help().or(command.get_after_help());
    examples.map(|text| format!(".PP\n{}", verbatim(text.to_string().lines()))).unwrap_or_default()
}
