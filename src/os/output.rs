//! Standard output and error. A closed pipe is the reader's choice, not a failure.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anstyle::Style;
use tabwriter::TabWriter;

use super::text;

const LONGEST_MESSAGE: usize = 1000;

pub fn print(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
}

/// One printable line, whatever the message holds.
pub fn signed(message: impl ToString) -> String {
    format!("gpumode: {}", text::one_line(&message.to_string(), LONGEST_MESSAGE))
}

pub fn complain(message: impl ToString) {
    let _ = writeln!(io::stderr(), "{}", signed(message));
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub fn device_file(minor: Option<u32>) -> String {
    or_dash(minor.map(|minor| format!("/dev/nvidia{minor}")))
}

/// Aligned columns, in colour only on a terminal. Cells must already be escaped.
pub struct Table {
    text: String,
    colour: bool,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        let colour_declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let mut table =
            Self { text: String::new(), colour: io::stdout().is_terminal() && !colour_declined };
        table.add(Style::new().bold(), headings);
        table
    }

    pub fn add(&mut self, style: Style, cells: &[impl AsRef<str>]) {
        let style = if self.colour { style } else { Style::new() };
        let cells: Vec<&str> = cells.iter().map(AsRef::as_ref).collect();
        self.text += &format!("{style}{}{style:#}\n", cells.join("\t"));
    }

    pub fn print(self) {
        let mut writer = TabWriter::new(io::stdout()).ansi(true);
        let _ = writer.write_all(self.text.as_bytes()).and_then(|()| writer.flush());
    }
}
