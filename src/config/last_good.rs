//! A copy of the last configuration that a hook found to be good.
//!
//! A file with a mistake may not say where anything is. So a copy is also kept in a place that follows
//! from the file's path alone.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::{Config, DEFAULT_PATH, DEFAULT_SPOOL, DEFAULT_STATE};
use crate::os::trust;

pub struct LastGood {
    source: PathBuf,
    /// The copy in the site's own `state_dir`.
    own: PathBuf,
    /// The first of these that can be written has a copy too.
    fixed: Vec<PathBuf>,
    /// Release 0.1.0 kept its copy here.
    on_spool: PathBuf,
}

impl LastGood {
    /// `config` is what could be read of the file at `source`. A simulation stays in its own folders.
    pub fn of(source: &Path, config: &Config, is_simulated: bool) -> Self {
        let source = std::path::absolute(source).unwrap_or_else(|_| source.to_owned());
        // Two schedulers may share a node and have a file each, so a copy is named after its source.
        let name = source.to_string_lossy().replace('/', "%");
        let inside = |folder: &Path| folder.join("configurations").join(&name);
        let mut fixed = Vec::new();
        if !is_simulated {
            let file_name = source.file_name().unwrap_or_default().to_string_lossy();
            let beside = source.with_file_name(format!(".{file_name}.last-good"));
            fixed.extend((source != Path::new(DEFAULT_PATH)).then_some(beside));
            fixed.extend([DEFAULT_STATE, DEFAULT_SPOOL].map(|folder| inside(folder.as_ref())));
        }
        Self { own: inside(&config.state_dir), on_spool: inside(&config.spool_dir), fixed, source }
    }

    pub fn read(&self) -> Option<String> {
        self.fixed.iter().chain([&self.own, &self.on_spool]).find_map(|path| read(path))
    }

    pub fn keep(&self, text: &str) -> io::Result<()> {
        let in_own = self.write(&self.own, text);
        let is_enough = in_own.is_ok() && self.fixed.contains(&self.own);
        let kept = match is_enough {
            true => Some(&self.own),
            false => self.fixed.iter().find(|path| self.write(path, text).is_ok()),
        };
        // An older copy must not be found first.
        for path in self.fixed.iter().take_while(|path| Some(*path) != kept) {
            let _ =
                trust::check_path(path).is_ok_and(|exists| exists).then(|| fs::remove_file(path));
        }
        in_own.or_else(|error| kept.map(drop).ok_or(error))
    }

    /// Many hooks may write at once, and even many nodes, so each has a draft of its own.
    fn write(&self, path: &Path, text: &str) -> io::Result<()> {
        if read(path).as_deref() == Some(text) {
            return Ok(());
        }
        let folder = path.parent().unwrap_or(path);
        trust::make_folder(folder, 0o755).map_err(io::Error::other)?;
        // The copy is no more public than the file.
        let mode = self.source.metadata().map_or(0o644, |file| file.mode() & 0o644);
        let mut draft = tempfile::Builder::new()
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_data()?;
        Ok(draft.persist(path).map(drop)?)
    }
}

fn read(path: &Path) -> Option<String> {
    super::read(path, true).ok()
}
