//! Works out which command is meant, and prepares the process for it.

use clap::CommandFactory;
use log::LevelFilter;
use nix::sys::stat::{Mode, umask};

use super::cli::{self, Cli, Command};
use super::{
    USAGE, check, close_files, doctor, features, fleet, history, hook, job_env, jsv, load_sensor,
    metrics, probe, qgpu, recover, set, setup, status, step, submit_filter, sweep, task_prolog,
    usage, validate, with_context,
};
use crate::node::context::ContextArgs;
use crate::os::environment::Environment;
use crate::os::{limits, output, sys, worker};
use crate::scheduler::examine::hook::Call;
use crate::scheduler::slurm::{self, ScriptContext};
use crate::scheduler::{self, HookArgs, Stage};

pub fn run() -> u8 {
    limits::lift();
    sys::ignore_signals();
    // Users must be able to read the spool, and never to write it, whoever starts gpumode.
    umask(Mode::S_IWGRP | Mode::S_IWOTH);
    // The default panic hook would obey RUST_BACKTRACE.
    std::panic::set_hook(Box::new(|panic| output::complain(panic)));

    if let Some(status) = qgpu::run_if_named() {
        return status;
    }
    let environment = Environment::capture();
    let mut cli = match Cli::read() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { usage_status(&error, &environment) } else { 0 };
        }
    };
    let command = match (cli.command, ScriptContext::of(&environment)) {
        (Some(command), _) => command,
        (None, Some(ScriptContext::Node(Stage::Prolog))) => Command::Prolog(HookArgs::default()),
        (None, Some(ScriptContext::Node(Stage::Epilog))) => Command::Epilog(HookArgs::default()),
        (None, Some(ScriptContext::TaskProlog)) => Command::TaskProlog,
        (None, Some(ScriptContext::Other)) => return 0,
        (None, None) if slurm::is_health_check(&environment) => {
            Command::Check(check::Args::of_health_check())
        }
        (None, None) => {
            let _ = cli::definition().write_help(&mut std::io::stderr());
            return USAGE;
        }
    };

    // A hook asks its adapter, since a user of Grid Engine can set these variables.
    if slurm::is_health_check(&environment) {
        cli.context_args.node_name = environment.text("SLURMD_NODENAME");
    }

    let is_hook = matches!(command, Command::Prolog(_) | Command::Epilog(_) | Command::TaskProlog);
    start_logging(cli.context_args.verbose, environment.text("RUST_LOG").filter(|_| !is_hook));
    match command {
        Command::Prolog(args) => {
            hook::run(Stage::Prolog, &args, &cli.context_args, &environment, None)
        }
        Command::Epilog(args) => {
            hook::run(Stage::Epilog, &args, &cli.context_args, &environment, None)
        }
        Command::TaskProlog => task_prolog::run(&cli.context_args, &environment),
        Command::Status { json } => {
            with_context(&cli.context_args, |context| status::run(json, context))
        }
        Command::Recover(args) => with_context(&cli.context_args, |context| {
            recover::run(&args, context, &cli.context_args, &environment)
        }),
        Command::Sweep(args) => {
            with_context(&cli.context_args, |context| sweep::run(&args, context))
        }
        Command::Set(args) => with_context(&cli.context_args, |context| set::run(&args, context)),
        Command::Check(args) => check::run(&args, &cli.context_args, &environment),
        Command::Fleet(args) => {
            with_context(&cli.context_args, |context| fleet::run(&args, context))
        }
        Command::CloseFiles => with_context(&cli.context_args, |context| close_files::run(context)),
        Command::History(args) => {
            with_context(&cli.context_args, |context| history::run(&args, context, &environment))
        }
        Command::Usage(args) => {
            with_context(&cli.context_args, |context| usage::run(&args, context, &environment))
        }
        Command::Metrics(args) => {
            with_context(&cli.context_args, |context| metrics::run(&args, context))
        }
        Command::JobEnv(args) => {
            with_context(&cli.context_args, |context| job_env::run(&args, context, &environment))
        }
        Command::Step(args) => with_context(&cli.context_args, |context| step::run(&args, context)),
        Command::Validate(args) => validate::run(&args, &cli.context_args),
        Command::Jsv(args) => jsv::run(&args, &cli.context_args),
        Command::SubmitFilter(args) => submit_filter::run(&args, &cli.context_args),
        Command::Features(args) => with_context(&cli.context_args, |context| {
            features::run(&args, &cli.context_args, context)
        }),
        Command::LoadSensor(args) => load_sensor::run(&args, &cli.context_args),
        Command::Doctor(args) => with_context(&cli.context_args, |context| {
            doctor::run(&args, cli.context_args.simulate.is_some(), &command_names(), context)
        }),
        Command::Probe(args) => {
            with_context(&cli.context_args, |context| probe::run(&args, context))
        }
        Command::Setup(args) => setup::run(&args, &cli.context_args),
    }
}

fn start_logging(verbose: bool, filters: Option<String>) {
    if !verbose && filters.is_none() {
        return;
    }
    env_logger::Builder::new()
        .filter_level(if verbose { LevelFilter::Debug } else { LevelFilter::Off })
        .parse_filters(&filters.unwrap_or_default())
        .target(env_logger::Target::Pipe(Box::new(worker::Stderr)))
        .init();
}

/// A hook's exit status is a message to its scheduler, even when its command line is wrong.
fn usage_status(error: &clap::Error, environment: &Environment) -> u8 {
    let words = Vec::from_iter(std::env::args_os().map(|word| word.to_string_lossy().into_owned()));
    let call = Call::read(&words, &command_names());
    let stage = match (call.command.as_deref(), ScriptContext::of(environment)) {
        (Some("prolog"), _) => Stage::Prolog,
        (Some("epilog"), _) => Stage::Epilog,
        (None, Some(ScriptContext::Node(stage))) => stage,
        (Some("task-prolog"), _) | (None, Some(ScriptContext::TaskProlog)) => return 0,
        (Some("check" | "fleet"), _) => return check::UNKNOWN,
        _ => return USAGE,
    };
    let scheduler = call.scheduler.as_deref().and_then(scheduler::named);
    let (config, simulate) = (call.config.map(Into::into), call.simulate.map(Into::into));
    let context_args = ContextArgs { config, simulate, ..ContextArgs::default() };
    let args = HookArgs { scheduler, ..HookArgs::default() };
    hook::run(
        stage,
        &args,
        &context_args,
        environment,
        Some(format!("bad command line: {}", error.kind())),
    )
}

fn command_names() -> Vec<String> {
    Cli::command().get_subcommands().map(|command| command.get_name().to_owned()).collect()
}
