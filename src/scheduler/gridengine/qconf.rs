//! Where `qconf` is, and its table of complexes. No hook uses it, so the environment is believed.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::settings::Settings;
use crate::os::environment::Environment;
use crate::os::program::Program;

/// What qstat and qconf need to find the cell.
pub const CELL_VARIABLES: [&str; 5] =
    ["SGE_ROOT", "SGE_CELL", "SGE_ARCH", "SGE_QMASTER_PORT", "SGE_EXECD_PORT"];
const USUAL_ARCH: &str = if cfg!(target_arch = "aarch64") { "lx-arm64" } else { "lx-amd64" };

/// `root` stands for `SGE_ROOT`. Its owner could already replace the daemons, and is trusted.
pub fn program<'s>(
    settings: &'s Settings,
    environment: &Environment,
    root: Option<&Path>,
) -> Program<'s> {
    let arch = environment.path("SGE_ARCH").unwrap_or_else(|| USUAL_ARCH.into());
    let own_folder = root.map(|root| root.join("bin").join(arch));
    let folders = own_folder.into_iter().chain([PathBuf::from("/usr/bin")]);
    let variable = |name: &str| {
        let value = if name == "SGE_ROOT" { root?.to_owned() } else { environment.path(name)? };
        Some((name.into(), value.into()))
    };
    Program {
        name: "qconf",
        setting: ("gridengine.qconf", settings.qconf.as_deref()),
        usual_places: folders.map(|folder| folder.join("qconf")).collect(),
        variables: CELL_VARIABLES.into_iter().filter_map(variable).collect(),
        admins: root.and_then(|root| Some(root.metadata().ok()?.uid())).into_iter().collect(),
    }
}

pub struct Complex {
    pub name: String,
    pub shortcut: String,
    pub is_rsmap: bool,
    pub relation: String,
    pub counting: Counting,
    pub default: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Counting {
    PerSlot,
    /// The resource counts once for the job, or once for each of its hosts.
    Once,
    NotConsumable,
}

/// Reads what `qconf -sc` prints.
pub fn complexes(table: &str) -> Vec<Complex> {
    let complex = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        let [name, shortcut, kind, relation, _, consumable, default, ..] = words[..] else {
            return None;
        };
        Some(Complex {
            name: name.to_owned(),
            shortcut: shortcut.to_owned(),
            is_rsmap: kind == "RSMAP",
            relation: relation.to_owned(),
            counting: match consumable {
                "YES" => Counting::PerSlot,
                "JOB" | "HOST" => Counting::Once,
                _ => Counting::NotConsumable,
            },
            default: default.to_owned(),
        })
    };
    table.lines().filter(|line| !line.starts_with('#')).filter_map(complex).collect()
}
