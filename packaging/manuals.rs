//! Writes the man pages and the completions into a folder. They come from the command line's
//! definition and from config.toml, so that they cannot fall behind either.

#[path = "manuals/commands.rs"]
mod commands;
#[path = "manuals/configuration.rs"]
mod configuration;

use std::path::Path;
use std::{env, fs, io};

use clap_complete::Shell;

fn main() -> io::Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [folder, date] = &arguments[..] else {
        return Err(io::Error::other("usage: manuals FOLDER YYYY-MM-DD"));
    };
    let pages = [
        ("gpumode", 8, include_str!("manuals/gpumode.8"), commands::describe()?),
        ("gpumode.toml", 5, include_str!("manuals/gpumode.toml.5"), configuration::describe()),
        ("qgpumode", 1, include_str!("manuals/qgpumode.1"), String::new()),
    ];
    for (name, section, template, generated) in pages {
        let (title, version) = (name.to_uppercase(), env!("CARGO_PKG_VERSION"));
        let head = format!(".TH {title} {section} {date} \"gpumode {version}\"\n");
        let page = head + &template.replace("@GENERATED@\n", &generated);
        fs::write(Path::new(folder).join(format!("{name}.{section}")), page)?;
    }
    for mut command in [gpumode::command_line()].into_iter().chain(gpumode::torque_command_lines())
    {
        let name = command.get_name().to_owned();
        for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
            clap_complete::generate_to(shell, &mut command, &name, folder)?;
        }
    }
    Ok(())
}

/// One line of text, which roff must not take for a request or an escape.
fn text_line(text: &str) -> String {
    let escaped = text.trim_end().replace('\\', r"\e").replace('-', r"\-").replace('\'', r"\(aq");
    format!("\\&{escaped}\n")
}

/// Lines that keep their breaks and spaces.
fn verbatim<'t>(lines: impl IntoIterator<Item = &'t str>) -> String {
    format!(".nf\n{}.fi\n", lines.into_iter().map(text_line).collect::<String>())
}
