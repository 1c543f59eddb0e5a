//! The last doubt that a hook had about a job's GPUs, kept so that `check` can warn of it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{PUBLIC, Spool, SpoolError, store, unless_being_written};

const DOUBTS: &str = "doubts";

#[derive(Serialize, Deserialize)]
pub struct Doubt {
    pub scheduler: String,
    pub cause: String,
    /// The hook's variables, with which the doubt can be tested again. Without them the doubt lasts
    /// until a prolog works out a job's GPUs.
    pub variables: Vec<(String, String)>,
}

impl Spool {
    pub fn doubt(&self) -> Option<Doubt> {
        serde_json::from_slice(&self.read_trusted(&self.doubt_path())?).ok()
    }

    /// Replaces the doubt, or with `None` removes it.
    pub fn store_doubt(&self, doubt: Option<&Doubt>) -> Result<(), SpoolError> {
        self.subfolder(DOUBTS, PUBLIC)?;
        let path = self.doubt_path();
        unless_being_written(&path, || store(&path, doubt))
    }

    fn doubt_path(&self) -> PathBuf {
        self.folder.join(DOUBTS).join("last.json")
    }
}
