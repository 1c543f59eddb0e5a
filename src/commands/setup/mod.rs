//! `gpumode setup`

mod folder;

use std::io;
use std::path::{Path, PathBuf};

use super::FAILURE;
use crate::config::Config;
use crate::node::context::ContextArgs;
use crate::os::output;
use crate::os::trust::{self, TrustError};
use crate::scheduler;
use crate::scheduler::setup::{Installation, Setup};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use folder::{Folder, Written};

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
    #[arg(ignore_case = true, value_parser = with_setup())]
    scheduler: (&'static str, &'static Setup),
    /// Write the hook files into this folder. Those that you have edited are kept
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

/// Takes the name of a scheduler that has set-up steps.
fn with_setup() -> impl TypedValueParser<Value = (&'static str, &'static Setup)> {
    let setups =
        || scheduler::ALL.into_iter().filter_map(|each| Some((each.name, each.setup.as_ref()?)));
    PossibleValuesParser::new(setups().map(|(name, _)| name)).try_map(move |typed| {
        setups().find(|(name, _)| name.eq_ignore_ascii_case(&typed)).ok_or("unknown")
    })
}

#[derive(Debug, thiserror::Error)]
enum SetupError {
    #[error(transparent)]
    Path(#[from] scheduler::setup::PathError),
    #[error("refusing a folder for root's hooks: {0}")]
    Untrusted(#[from] TrustError),
    #[error("cannot {action} {}: {source}", .path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
}

fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> SetupError {
    move |source| SetupError::Io { action, path: path.to_owned(), source }
}

pub fn run(args: &Args, context_args: &ContextArgs) -> u8 {
    set_up(args, context_args).map_err(output::complain).map_or(FAILURE, |()| 0)
}

fn set_up(args: &Args, context_args: &ContextArgs) -> Result<(), SetupError> {
    let installation = Installation::new(context_args.config.as_deref(), args.dir.as_deref())?;
    if let Err(error) = trust::check_path(installation.binary.as_ref()) {
        output::complain(format!("root should not run this copy of the binary: {error}"));
    }
    let load =
        |path| Config::parse(&crate::config::read(path, true)?, path, &super::table_parsers());
    if let Some(Err(error)) = context_args.config.as_deref().map(load) {
        output::complain(format!("mend this before you wire the hooks in: {error}"));
    }
    let (name, setup) = args.scheduler;
    if args.dir.is_some() {
        write_files(setup, &installation)?;
    }
    output::print(scheduler::setup::text(name, setup, &installation, args.dir.is_some()));
    Ok(())
}

fn write_files(setup: &Setup, installation: &Installation) -> Result<(), SetupError> {
    let mut folder = Folder::open(installation.hooks.as_ref())?;
    let texts = setup
        .files(installation)
        .map(|file| (file.name, setup.text_of(&file, installation).into_bytes(), file.mode));
    let programs = setup.programs.iter().map(|(name, bytes)| (*name, bytes.to_vec(), 0o755));
    for (name, content, mode) in texts.chain(programs) {
        let path = format!("{}/{name}", installation.hooks);
        match folder.write(name, &content, mode)? {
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
