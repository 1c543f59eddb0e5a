//! `qgpumode` and `qgpureset`: the binary under Torque's names.

mod args;
mod ssh;

use std::io::{self, Write};
use std::path::Path;

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, FromArgMatches};

use super::{open_context, set};
use crate::gpu::{EccCounter, GpuRef, Mode};
use crate::job::Outcome;
use crate::node::context::{ContextArgs, RunContext};
use crate::node::{Order, Pin};
use crate::os::text;
use args::{ModeArgs, ResetArgs, Target};
use ssh::Host;

/// Torque's commands exit with this status, whatever went wrong.
const FAILURE: u8 = 2;
const LONGEST_MESSAGE: usize = 1000;

enum Failure {
    Usage(String),
    Causes(Vec<String>),
}

impl Failure {
    fn of(cause: impl ToString) -> Self {
        Self::Causes(vec![cause.to_string()])
    }

    fn illegal(option: &str, why: impl std::fmt::Display) -> Self {
        Self::Usage(format!("illegal {option} value: {why}"))
    }
}

#[derive(Clone, Copy)]
enum Action {
    Set(Mode),
    Clear(EccCounter),
}

#[cfg(feature = "manuals")]
pub fn definitions() -> [clap::Command; 2] {
    [ModeArgs::command(), ResetArgs::command()]
}

/// Returns `None` if the binary was called by neither name.
pub fn run_if_named() -> Option<u8> {
    let called = std::env::args_os().next()?;
    match Path::new(&called).file_name()?.to_str()? {
        "qgpumode" => Some(run(set_mode)),
        "qgpureset" => Some(run(clear_counts)),
        _ => None,
    }
}

fn run<A: CommandFactory + FromArgMatches>(act: fn(&str, A) -> Result<(), Failure>) -> u8 {
    let name = A::command().get_name().to_owned();
    let work = || parse::<A>()?.map_or(Ok(()), |args| act(&name, args));
    match std::panic::catch_unwind(work) {
        Ok(Ok(())) => return 0,
        Ok(Err(Failure::Causes(causes))) => causes.iter().for_each(|cause| say(&name, cause)),
        Ok(Err(Failure::Usage(mistake))) => {
            say(&name, &mistake);
            let usage = A::command().render_usage().to_string().replacen("Usage", "usage", 1);
            let _ = writeln!(io::stderr(), "{usage}");
        }
        Err(_) => {}
    }
    FAILURE
}

fn say(name: &str, message: &str) {
    let _ = writeln!(io::stderr(), "{name}: {}", text::one_line(message, LONGEST_MESSAGE));
}

/// Returns `None` if only the help was wanted.
fn parse<A: CommandFactory + FromArgMatches>() -> Result<Option<A>, Failure> {
    let mistake = |error: clap::Error| {
        let about = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
        Failure::Usage(match error.kind() {
            ErrorKind::MissingRequiredArgument => format!("missing {about}"),
            ErrorKind::ArgumentConflict => {
                format!("{about} is repeated, or excludes another option")
            }
            kind => format!("{kind}: {}", text::escaped(&about)),
        })
    };
    let matches = match A::command().try_get_matches() {
        Err(help) if !help.use_stderr() => return Ok(help.print().ok().and(None)),
        matches => matches.map_err(mistake)?,
    };
    if let Some(option) = args::forbidden_after_local(&matches) {
        return Err(Failure::Usage(format!("--{option} may not follow --local")));
    }
    A::from_arg_matches(&matches).map(Some).map_err(mistake)
}

fn set_mode(name: &str, args: ModeArgs) -> Result<(), Failure> {
    let mode = args.mode.parse().map_err(|error| Failure::illegal("-m", error))?;
    carry_out(name, args.target, Action::Set(mode))?;
    if Mode::is_withdrawn(args.mode.trim()) {
        say(name, &format!("warning: {}", Mode::WITHDRAWN));
    }
    Ok(())
}

fn clear_counts(name: &str, args: ResetArgs) -> Result<(), Failure> {
    let counter = match (args.permanent, args.volatile) {
        (true, false) => EccCounter::Aggregate,
        (false, true) => EccCounter::Volatile,
        (true, true) => return Err(Failure::Usage("-p and -v are mutually exclusive".to_owned())),
        (false, false) => return Err(Failure::Usage("-p or -v is required".to_owned())),
    };
    carry_out(name, args.target, Action::Clear(counter))
}

fn carry_out(name: &str, target: Target, action: Action) -> Result<(), Failure> {
    let host = target.host.as_deref().map(checked_host).transpose()?;
    let elsewhere = host.filter(|host| !host.is_local());
    let gpus = whole_gpus(&target.gpus)?;
    if elsewhere.is_some() && target.simulate.is_some() {
        return Err(Failure::Usage("a simulated node is only reached by -H localhost".to_owned()));
    }
    let context =
        ContextArgs { config: target.config, simulate: target.simulate, ..ContextArgs::default() };
    let context = open_context(&context).map_err(Failure::of)?;
    if let Some(error) = &context.config_error {
        return Err(Failure::of(error));
    }
    let report = match (elsewhere, action) {
        (Some(host), _) => return forward(name, &context, &host, &gpus, action),
        (None, Action::Set(mode)) => {
            set::pin(&context, &gpus, Pin { mode: Order::Set(mode), power: Order::Keep }, true)
        }
        (None, Action::Clear(counter)) => set::clear_ecc(&context, &gpus, counter),
    };
    match report.outcome() {
        Outcome::Done => Ok(()),
        _ => Err(Failure::Causes(
            report.all_messages().into_iter().map(|message| message.text).collect(),
        )),
    }
}

fn checked_host(name: &str) -> Result<Host<'_>, Failure> {
    let why = format!("{} is not a host's name or address", text::quoted(name));
    Host::new(name).ok_or_else(|| Failure::illegal("-H", why))
}

fn whole_gpus(list: &str) -> Result<Vec<GpuRef>, Failure> {
    let gpus = GpuRef::parse_list(list).map_err(|error| Failure::illegal("-g", error))?;
    match gpus.iter().find(|gpu| matches!(gpu, GpuRef::MigInstance(_))) {
        Some(instance) => Err(Failure::illegal("-g", format!("{instance} is not a whole GPU"))),
        None if gpus.is_empty() => Err(Failure::illegal("-g", "it names no GPU")),
        None => Ok(gpus),
    }
}

/// The other host gets the parsed arguments in gpumode's spelling, never what was typed.
fn forward(
    name: &str,
    context: &RunContext,
    host: &Host,
    gpus: &[GpuRef],
    action: Action,
) -> Result<(), Failure> {
    let gpus = Vec::from_iter(gpus.iter().map(GpuRef::label)).join(",");
    let options: &[&str] = match action {
        Action::Set(mode) => &["-m", &mode.to_string()],
        Action::Clear(EccCounter::Aggregate) => &["-p"],
        Action::Clear(EccCounter::Volatile) => &["-v"],
    };
    let arguments = [&["--local", "-g", &gpus], options].concat();
    ssh::run(&context.config.remote, host, name, &arguments).map_err(Failure::Causes)
}
