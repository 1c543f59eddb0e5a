//! Slurm's client programs. Without a `slurm_conf`, a program finds the cluster by itself.

use std::path::Path;

use super::features::settings::Features;
use super::settings::Settings;
use crate::config::Config;
use crate::os::program::Program;

const USUAL_FOLDERS: [&str; 3] = ["/usr/bin", "/usr/local/bin", "/opt/slurm/bin"];

pub fn scontrol(config: &Config, slurm_conf: Option<&Path>) -> Program<'static> {
    let configured = config.table::<Features>().scontrol.as_deref();
    client("scontrol", "features.scontrol", configured, slurm_conf)
}

pub fn squeue(config: &Config, slurm_conf: Option<&Path>) -> Program<'static> {
    client("squeue", "slurm.squeue", config.table::<Settings>().squeue.as_deref(), slurm_conf)
}

/// It is looked for beside the scontrol that the configuration names.
pub fn sacctmgr(config: &Config, slurm_conf: &Path) -> Program<'static> {
    let scontrol = config.table::<Features>().scontrol.as_deref();
    let beside = scontrol.map(|path| path.with_file_name("sacctmgr"));
    client("sacctmgr", "features.scontrol", beside.as_deref(), Some(slurm_conf))
}

/// Slurm installs sacct beside squeue.
pub fn sacct(config: &Config, slurm_conf: Option<&Path>) -> Program<'static> {
    let beside =
        config.table::<Settings>().squeue.as_ref().map(|path| path.with_file_name("sacct"));
    client("sacct", "slurm.squeue", beside.as_deref(), slurm_conf)
}

/// The program owns its path, so that a thread that is left behind can run the program.
fn client(
    name: &'static str,
    key: &'static str,
    configured: Option<&Path>,
    slurm_conf: Option<&Path>,
) -> Program<'static> {
    let usual = USUAL_FOLDERS.map(|folder| Path::new(folder).join(name));
    let usual_places = configured.map_or(usual.into(), |path| vec![path.to_owned()]);
    let variables = Vec::from_iter(slurm_conf.map(|path| ("SLURM_CONF".into(), path.into())));
    Program { name, setting: (key, None), usual_places, variables, admins: Vec::new() }
}
