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

/// Returns one printable line that starts with gpumode's name, whatever the message holds.
pub fn with_prefix(message: impl ToString) -> String {
    format!("gpumode: {}", text::one_line(&message.to_string(), LONGEST_MESSAGE))
}

pub fn complain(message: impl ToString) {
    // The model test runs thousands of hooks in its own process, and reads their log instead.
    if cfg!(test) {
        return;
    }
    let _ = writeln!(io::stderr(), "{}", with_prefix(message));
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// Returns the rows as lines with aligned columns. A column that is empty throughout takes no room.
pub fn aligned(rows: &[Vec<String>]) -> Vec<String> {
    let is_used = |column: usize| rows.iter().any(|row| row.get(column) > Some(&String::new()));
    let mut writer = TabWriter::new(Vec::new());
    for row in rows {
        let cells = row.iter().enumerate().filter(|(column, _)| is_used(*column));
        let _ = writeln!(writer, "{}", Vec::from_iter(cells.map(|(_, cell)| &**cell)).join("\t"));
    }
    let table = writer.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&table).lines().map(|line| line.trim_end().to_owned()).collect()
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
