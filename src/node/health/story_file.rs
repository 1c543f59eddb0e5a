//! Keeps the story in `state_dir`, with a copy on the spool. Either serves if the other is missing,
//! full or damaged.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::story::Story;
use crate::node::spool::{Spool, SpoolError};
use crate::os::{files, trust};

const NAME: &str = "story.json";
const VERSION: u64 = 1;
const LARGEST_FILE: u64 = 4 * 1024 * 1024;

#[derive(Clone, Copy)]
pub struct StoryFile<'a> {
    pub state_dir: &'a Path,
    pub spool: &'a Spool,
}

#[derive(Debug, thiserror::Error)]
pub enum StoryError {
    #[error(transparent)]
    Lock(#[from] SpoolError),
    #[error("cannot write {}: {source}", .path.display())]
    Write { path: PathBuf, source: io::Error },
}

pub struct Stored<T> {
    pub result: T,
    /// Only the spool has the change, so a reboot will lose it.
    pub not_lasting: Option<StoryError>,
}

impl StoryFile<'_> {
    pub fn read(&self) -> Story {
        newer(self.paths().map(|path| read(&path)))
    }

    /// Stores what `change` makes of the story. It fails if neither place takes the change. `change` may
    /// be called twice, and the result is that of the last call.
    pub fn update<T>(&self, change: impl Fn(&mut Story) -> T) -> Result<Stored<T>, StoryError> {
        let plan = || {
            let copies = self.paths().map(|path| read(&path));
            let (stored, are_alike) = (newer(copies.clone()), copies[0] == copies[1]);
            let mut story = stored.clone();
            let result = change(&mut story);
            (result, (story != stored || !are_alike).then_some(story))
        };
        // Mostly nothing changes, and then no lock is needed.
        if let (result, None) = plan() {
            return Ok(Stored { result, not_lasting: None });
        }
        let _lock = self.spool.lock_briefly("story.lock")?;
        let (result, changed) = plan();
        let Some(mut story) = changed else { return Ok(Stored { result, not_lasting: None }) };
        (story.version, story.edition) = (VERSION, story.edition + 1);
        match self
            .paths()
            .map(|path| write(&path, &story).map_err(|source| StoryError::Write { path, source }))
        {
            [Err(error), Err(_)] => Err(error),
            [lasting, _] => Ok(Stored { result, not_lasting: lasting.err() }),
        }
    }

    fn paths(&self) -> [PathBuf; 2] {
        [self.state_dir.join(NAME), self.spool.health_folder().join(NAME)]
    }
}

fn newer(copies: [Option<Story>; 2]) -> Story {
    copies.into_iter().flatten().max_by_key(|story| story.edition).unwrap_or_default()
}

fn read(path: &Path) -> Option<Story> {
    trust::check_path(path).ok().filter(|exists| *exists)?;
    let story: Story = serde_json::from_slice(&files::read(path, LARGEST_FILE).ok()?).ok()?;
    (1..=VERSION).contains(&story.version).then_some(story)
}

fn write(path: &Path, story: &Story) -> io::Result<()> {
    trust::make_folder(path.parent().unwrap_or(path), 0o755).map_err(io::Error::other)?;
    // A file that is damaged, or from a later release, is kept for a person to look at.
    if path.exists() && read(path).is_none() {
        fs::rename(path, path.with_extension("unreadable"))?;
    }
    files::replace_json(path, story, 0o644)
}
