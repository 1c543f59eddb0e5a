//! Rows for a spreadsheet, in which a user's text stays text.

use std::fmt::Display;

use super::text;

/// This limit is above the length of any text in the history, even after escaping.
const LONGEST_TEXT: usize = 8000;
/// Some spreadsheets take the full-width forms for the plain ones.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// A cell that is ready to print. What is unknown is an empty cell.
pub struct Cell(String);

/// The value must be a number, or a word of gpumode's own.
pub fn plain(value: Option<impl Display>) -> Cell {
    Cell(value.map(|value| value.to_string()).unwrap_or_default())
}

/// An apostrophe goes before whatever a spreadsheet would run or change, such as `=1+1` or `007`.
pub fn text(value: Option<impl AsRef<str>>) -> Cell {
    let Some(value) = value else { return Cell(String::new()) };
    let line = text::one_line(value.as_ref(), LONGEST_TEXT);
    // Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
    let parts = line.split(';').map(|part| {
        let is_formula = part.trim_start_matches([' ', '"']).starts_with(FORMULA_STARTS);
        if is_formula { format!("'{part}") } else { part.to_owned() }
    });
    let guarded = match changes_as_number(&line) {
        true => format!("'{line}"),
        false => Vec::from_iter(parts).join(";"),
    };
    let needs_quotes = guarded.contains([',', '"', ';', ' ']);
    Cell(if needs_quotes { format!("\"{}\"", guarded.replace('"', "\"\"")) } else { guarded })
}

/// As a number, Grid Engine's task `8.10` would become task `8.1`.
fn changes_as_number(text: &str) -> bool {
    text.trim().parse::<f64>().is_ok_and(|number| number.is_finite() && number.to_string() != text)
}

pub fn row(cells: impl IntoIterator<Item = Cell>) -> String {
    Vec::from_iter(cells.into_iter().map(|cell| cell.0)).join(",")
}
