//! `gpumode setup`

mod folder;
mod installation;
mod shipped;
mod steps;

use std::io;
use std::path::{Path, PathBuf};

use super::FAILURE;
use crate::cli::SiteArgs;
use crate::config::Config;
use crate::trust::{self, TrustError};
use crate::{output, text};
use folder::{Folder, Written};
use installation::Installation;

/// Print how to wire gpumode into a scheduler, and write the hook files for it
///
/// The lines and files have this binary's path, and --config if that is given. No scheduler's
/// configuration is changed.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpumode setup slurm
  gpumode setup torque --dir /etc/gpumode/hooks
  gpumode --config /opt/gpumode/config.toml setup pbs --dir /opt/gpumode/hooks")]
pub struct Args {
    #[arg(ignore_case = true)]
    scheduler: Scheduler,
    /// Write the hook files into this folder. Those that you have edited are kept
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "lower")]
enum Scheduler {
    Slurm,
    Pbs,
    Torque,
    GridEngine,
}

#[derive(Debug, thiserror::Error)]
enum SetupError {
    #[error(
        "the path of {what}, {}, cannot stand in a scheduler's settings; use one with only \
         letters, digits and /._+-",
        text::quoted(&.path.to_string_lossy())
    )]
    OddPath { what: &'static str, path: PathBuf },
    #[error("refusing a folder for root's hooks: {0}")]
    Untrusted(#[from] TrustError),
    #[error("cannot {action} {}: {source}", .path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
}

fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> SetupError {
    move |source| SetupError::Io { action, path: path.to_owned(), source }
}

pub fn run(args: &Args, site: &SiteArgs) -> u8 {
    set_up(args, site).map_err(output::complain).map_or(FAILURE, |()| 0)
}

fn set_up(args: &Args, site: &SiteArgs) -> Result<(), SetupError> {
    let installation = Installation::new(site.config.as_deref(), args.dir.as_deref())?;
    if let Err(error) = trust::exists(installation.binary.as_ref()) {
        output::complain(format!("root should not run this copy of the binary: {error}"));
    }
    let load = |path| Config::parse(&crate::config::read(path, true)?, path);
    if let Some(Err(error)) = site.config.as_deref().map(load) {
        output::complain(format!("mend this before you wire the hooks in: {error}"));
    }
    if args.dir.is_some() {
        write_files(args.scheduler, &installation)?;
    }
    output::print(steps::text(args.scheduler, &installation, args.dir.is_some()));
    Ok(())
}

fn write_files(scheduler: Scheduler, installation: &Installation) -> Result<(), SetupError> {
    let mut folder = Folder::open(installation.hooks.as_ref())?;
    for file in shipped::files(scheduler, installation) {
        let path = format!("{}/{}", installation.hooks, file.name);
        match folder.write(file.name, &installation.adapt(file.name, file.text), file.mode)? {
            Written::Anew => output::print(format_args!("Wrote {path}")),
            Written::Already => output::print(format_args!("Up to date: {path}")),
            Written::Beside => output::complain(format!(
                "kept {path}, which is not as setup wrote it; compare it with {path}.new, or \
                 delete it to get ours"
            )),
        }
    }
    output::print("");
    Ok(())
}
