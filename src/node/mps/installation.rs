//! Whether the node has what MPS needs. The prolog, `check` and `doctor` all ask here.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::statfs::{TMPFS_MAGIC, statfs};

use super::folder;
use crate::config::Config;
use crate::os::program::{Program, ProgramError};
use crate::os::trust::{self, TrustError};

pub const CONTROL: &str = "nvidia-cuda-mps-control";
/// The daemon looks for this program on its `PATH`, and only when its first client comes.
const SERVER: &str = "nvidia-cuda-mps-server";
const OTHERS_RUN: u32 = 0o001;

#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("there is no {CONTROL}")]
    NoControl,
    #[error("there is no {SERVER} for {}", .0.display())]
    NoServer(PathBuf),
    #[error(transparent)]
    Untrusted(#[from] TrustError),
    #[error("users cannot run or enter {}", .0.display())]
    Closed(PathBuf),
    #[error(
        "mps.folder is longer than the {} bytes that NVIDIA's daemon leaves for it",
        folder::LONGEST_PARENT
    )]
    LongFolder,
    #[error("users could fill a disk through mps.folder, which is not on a tmpfs")]
    FolderOnDisk,
    #[error("users could fill the file system of {0} through mps.folder")]
    SharedFileSystem(&'static str),
}

impl Unusable {
    pub fn remedy(&self) -> String {
        match self {
            Self::NoControl => "install it with the driver's utilities, or set mps.program".into(),
            Self::NoServer(_) => "install it beside that program, or in /usr/sbin".into(),
            Self::Untrusted(_) => "let only root change MPS's programs and mps.folder".into(),
            Self::Closed(path) => format!("run chmod a+x {}", path.display()),
            Self::LongFolder | Self::FolderOnDisk | Self::SharedFileSystem(_) => {
                "set mps.folder to a short path on a tmpfs that has none of gpumode's files, such \
                 as /dev/shm"
                    .into()
            }
        }
    }
}

pub struct Installation {
    pub control: PathBuf,
    pub server: PathBuf,
}

impl Installation {
    pub fn find(config: &Config) -> Result<Self, Unusable> {
        let usual = ["/usr/bin", "/usr/local/bin"].map(PathBuf::from);
        let control =
            find(CONTROL, config.mps.program.as_deref(), &usual)?.ok_or(Unusable::NoControl)?;
        // Debian's packages have the server in sbin.
        let own = control.parent().unwrap_or(&control);
        let places =
            [own.into(), own.with_file_name("sbin"), "/usr/bin".into(), "/usr/sbin".into()];
        let server =
            find(SERVER, None, &places)?.ok_or_else(|| Unusable::NoServer(control.clone()))?;

        // The folder itself may be open to all, as /dev/shm is, if no user can replace what root puts there.
        trust::check_path(&folder::new_in(&config.mps.folder))?;
        let is_closed = |path: &&Path| path.metadata().is_ok_and(|it| it.mode() & OTHERS_RUN == 0);
        let needed = [&control, &server, &config.mps.folder];
        if let Some(path) = needed.into_iter().flat_map(|path| path.ancestors()).find(is_closed) {
            return Err(Unusable::Closed(path.to_owned()));
        }
        if !config.mps.is_simulated {
            check_folder(config)?;
        }
        Ok(Self { control, server })
    }

    /// Gives `None` on a node that is not meant to have MPS: no rule allows it, or nobody has installed it.
    pub fn if_offered(config: &Config) -> Option<Result<Self, Unusable>> {
        let is_named = config.mps.program.is_some() && !config.mps.is_simulated;
        let found = config.policy.may_allow_mps().then(|| Self::find(config))?;
        (is_named || !matches!(found, Err(Unusable::NoControl))).then_some(found)
    }
}

fn find(
    name: &'static str,
    configured: Option<&Path>,
    folders: &[PathBuf],
) -> Result<Option<PathBuf>, TrustError> {
    let program = Program {
        name,
        setting: ("mps.program", configured),
        usual_places: folders.iter().map(|folder| folder.join(name)).collect(),
        variables: Vec::new(),
        admins: Vec::new(),
    };
    match program.find() {
        Err(ProgramError::Untrusted(_, error)) => Err(error),
        found => Ok(found.ok()),
    }
}

/// Two file systems on disks may draw on one pool, as btrfs's and ZFS's do. A tmpfs has its own
/// size, and what a job writes there counts as that job's memory.
fn check_folder(config: &Config) -> Result<(), Unusable> {
    if config.mps.folder.as_os_str().len() > folder::LONGEST_PARENT {
        return Err(Unusable::LongFolder);
    }
    let mut file_systems = config.mps.folder.ancestors().flat_map(statfs);
    if file_systems.next().is_none_or(|nearest| nearest.filesystem_type() != TMPFS_MAGIC) {
        return Err(Unusable::FolderOnDisk);
    }
    let device = |path: &Path| path.ancestors().flat_map(Path::metadata).next().map(|it| it.dev());
    let own = [
        ("spool_dir", &config.spool_dir),
        ("history_file", &config.history_file),
        ("state_dir", &config.state_dir),
    ];
    match own.into_iter().find(|(_, path)| device(path) == device(&config.mps.folder)) {
        Some((key, _)) => Err(Unusable::SharedFileSystem(key)),
        None => Ok(()),
    }
}
