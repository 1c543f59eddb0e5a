//! Which Slurm is installed on the node.

use std::path::{Path, PathBuf};

use crate::os::program::Program;
use crate::scheduler::examine::Context;
use crate::scheduler::slurm::inspect::SlurmConf;
use crate::scheduler::slurm::release::Release;

pub struct Slurmd {
    pub release: Option<Release>,
    pub plugin_folders: Vec<PathBuf>,
    /// `SlurmUser` is trusted, since that user can have the node run anything as root.
    pub admins: Vec<u32>,
}

impl Slurmd {
    pub fn find(context: &Context, conf: &SlurmConf) -> Self {
        let user =
            conf.get("SlurmUser").and_then(|name| nix::unistd::User::from_name(name).ok()?);
        let admins: Vec<u32> = user.map(|user| user.uid.as_raw()).into_iter().collect();
        let folders =
            [conf.folder().with_file_name("sbin"), "/usr/sbin".into(), "/usr/local/sbin".into()];
        let program = Program {
            name: "slurmd",
            setting: ("PATH", None),
            usual_places: context.places("slurmd", &folders),
            variables: vec![("SLURM_CONF".into(), conf.path.clone().into())],
            admins: admins.clone(),
        };
        let version = program.ask(&["-V"]).unwrap_or_default();
        let plugin_folders = match conf.get("PluginDir") {
            Some(list) => list.split(':').map(PathBuf::from).collect(),
            None => program.find().map(|path| usual_plugin_folders(&path)).unwrap_or_default(),
        };
        let release = Release::in_text(&version);
        Self { release, plugin_folders, admins }
    }

    pub fn plugin(&self, name: &Path) -> Option<PathBuf> {
        self.plugin_folders.iter().map(|folder| folder.join(name)).find(|path| path.exists())
    }

    /// Whether slurmd has a plugin such as `gpu_nvml`. Returns `None` if no plugins were found.
    pub fn has_plugin(&self, name: &str) -> Option<bool> {
        self.plugin("gres_gpu.so".as_ref())?;
        Some(self.plugin(format!("{name}.so").as_ref()).is_some())
    }
}

fn usual_plugin_folders(slurmd: &Path) -> Vec<PathBuf> {
    let slurmd = slurmd.canonicalize().unwrap_or_else(|_| slurmd.to_owned());
    let prefix = slurmd.ancestors().nth(2).unwrap_or(Path::new("/usr"));
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let libraries = ["lib64", "lib", &multiarch].map(|folder| prefix.join(folder));
    libraries.iter().flat_map(|folder| ["slurm", "slurm-wlm"].map(|own| folder.join(own))).collect()
}
