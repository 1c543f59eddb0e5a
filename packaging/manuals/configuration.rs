//! The body of gpumode.toml(5), from the commented configuration.
//!
//! There a line that starts with `# ` is prose, and tells of the settings that follow it.

use crate::{text_line, verbatim};

const TEMPLATE: &str = include_str!("../config.toml");

pub fn describe() -> String {
    // The first paragraph is about the file itself, as the page's own description is.
    TEMPLATE.split("\n\n").skip(1).map(describe_paragraph).collect()
}

fn describe_paragraph(paragraph: &str) -> String {
    let lines: Vec<&str> = paragraph.lines().map(|line| line.trim_start_matches('#')).collect();
    let (mut page, mut lines) = (String::new(), &lines[..]);
    if let [table, rest @ ..] = lines
        && table.starts_with('[')
    {
        (page, lines) = (format!(".SS {table}\n"), rest);
    } else if let Some((parent, _)) =
        lines.iter().find_map(|l| l.strip_prefix('[')?.split_once('.'))
    {
        // These are examples of tables that a site names itself, such as `[node."gpu1"]`.
        page = format!(".SS [{parent}.*]\n");
    }
    let is_prose = |line: &str| line.is_empty() || line.starts_with(' ');
    for entry in lines.chunk_by(|line, next| is_prose(line) || !is_prose(next)) {
        let (prose, settings): (Vec<&str>, Vec<&str>) = entry.iter().partition(|l| is_prose(l));
        let prose: String = prose.iter().map(|line| text_line(line.trim())).collect();
        // A heading starts a paragraph by itself.
        if !page.starts_with(".SS") || page.lines().count() > 1 {
            page += ".PP\n";
        }
        if !settings.is_empty() {
            page += &format!(".ft B\n{}.ft R\n", verbatim(settings));
        }
        if !prose.is_empty() {
            page += &format!(".RS\n{prose}.RE\n");
        }
    }
    page
}
