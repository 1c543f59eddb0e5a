//! Checks the settings in Slurm's files. The controller is never asked.

mod health_check;
mod hooks;
mod mps;
mod numbers;
mod policy;
mod requeue;
mod slurmd;
mod spank;

use std::path::{Path, PathBuf};

use super::conf_file::ConfError;
use super::features::settings::Features;
use super::inspect::{SlurmConf, USUAL_FOLDERS};
use crate::config::Config;
use crate::os::environment::Environment;
use crate::scheduler::examine::{Context, Findings, SchedulerCheck};
use slurmd::Slurmd;

pub const CHECK: SchedulerCheck =
    SchedulerCheck { title: "Slurm", variable: "SLURM_CONF", locate, examine };

fn locate(config: &Config, environment: &Environment) -> Option<PathBuf> {
    let usual = USUAL_FOLDERS.map(|folder| Path::new(folder).join("slurm.conf"));
    let named = environment.path("SLURM_CONF").and_then(|path| std::path::absolute(path).ok());
    let named = named.or_else(|| config.table::<Features>().slurm_conf.clone());
    named.or_else(|| usual.into_iter().find(|path| path.exists()))
}

fn examine(context: &Context, home: &Path, findings: &Findings) {
    let path = if home.is_dir() { home.join("slurm.conf") } else { home.to_owned() };
    if let Err(error) = examine_files(context, &path, findings) {
        findings.error(error, "mend the file, or name slurmd's slurm.conf with --home");
    }
}

fn examine_files(context: &Context, path: &Path, findings: &Findings) -> Result<(), ConfError> {
    let conf = SlurmConf::read(path)?;
    let slurmd = Slurmd::find(context, &conf);
    let release = slurmd.release.map(|release| format!(" for Slurm {release}"));
    findings.ok(format!("read {}{}", path.display(), release.unwrap_or_default()));
    hooks::examine(context, &conf, &slurmd, findings);
    health_check::examine(context, &conf, &slurmd, findings);
    requeue::examine(context, &conf, findings);
    spank::examine(context, &conf, &slurmd, findings);
    mps::examine(context, &conf, findings)?;
    policy::examine(context, &conf, &slurmd, findings)?;
    numbers::examine(context, &conf, &slurmd, findings)
}
