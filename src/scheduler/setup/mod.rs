//! What `gpumode setup` needs to know of a scheduler: its hook files, and the steps to wire them in.

mod installation;
mod steps;

pub use installation::{Installation, LAUNCHER, PathError};
pub use steps::{Steps, text};

pub struct Setup {
    pub files: &'static [File],
    /// The compiled programs, each with its path within the hooks' folder.
    pub programs: &'static [(&'static str, &'static [u8])],
    /// For a scheduler that runs the binary with no file of ours, but passes no arguments: the script
    /// that adds `--config`.
    pub wrapper: Option<File>,
    /// What replaces the binary's usual path in the file of this name.
    pub command_in: fn(&str, &Installation) -> String,
    pub needed_steps: fn(&mut Steps, &Installation),
    pub optional_steps: fn(&mut Steps, &Installation),
}

/// A file of hooks/, as the binary carries it.
#[derive(Clone, Copy)]
pub struct File {
    /// The file's path within hooks/.
    pub name: &'static str,
    pub mode: u32,
    pub text: &'static str,
}

macro_rules! embed {
    ($($mode:literal $name:literal),* $(,)?) => {
        &[$($crate::scheduler::setup::File {
            name: $name,
            mode: $mode,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/hooks/", $name)),
        }),*]
    };
}
pub(super) use embed;

const FILES_OF_EVERY_SCHEDULER: &[File] = embed![
    0o644 "systemd/gpumode-recover.service",
    0o644 "nhc/gpumode.nhc",
    0o440 "sudo/gpumode",
];

impl Setup {
    pub fn files(&self, here: &Installation) -> impl Iterator<Item = File> {
        let wrapper = self.wrapper.filter(|_| here.config.is_some());
        self.files.iter().chain(FILES_OF_EVERY_SCHEDULER).copied().chain(wrapper)
    }

    /// The file's text, with this site's paths.
    pub fn text_of(&self, file: &File, here: &Installation) -> String {
        here.adapt(file.text, &(self.command_in)(file.name, here))
    }

    /// The lines of one of the files, without its comments, as they must read on this site.
    pub fn settings(&self, name: &str, here: &Installation) -> Vec<String> {
        let file = self.files.iter().find(|file| file.name == name);
        let text = file.map(|file| self.text_of(file, here)).unwrap_or_default();
        text.lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(Into::into)
            .collect()
    }
}
