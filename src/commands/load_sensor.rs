//! `gpumode load-sensor`

use std::error::Error;
use std::fs;
use std::io::{self, BufRead, Read};

use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::getuid;

use super::service::{Account, Caller, Steward, own_flag, site_test};
use super::{FAILURE, open_context, verdict};
use crate::node::context::{ContextArgs, RunContext};
use crate::node::site;
use crate::node::survey::Survey;
use crate::os::environment::Environment;
use crate::os::host::NodeName;
use crate::os::output;
use crate::os::process::Process;
use crate::os::syslog::Severity;
use crate::scheduler::gridengine::{self, load_values};

const LONGEST_REQUEST: u64 = 4096;

/// Report the host's GPUs to Grid Engine, as a load sensor
///
/// Each line on standard input gets one report, until "quit". Each report does the work of
/// check --apply.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  echo | gpumode load-sensor")]
pub struct Args {
    /// The host's name in Grid Engine [default: the host name]
    #[arg(long, value_name = "NAME")]
    host: Option<NodeName>,
}

#[derive(Debug, thiserror::Error)]
#[error("a line of input is longer than {LONGEST_REQUEST} bytes")]
struct TooLong;

pub fn run(args: &Args, context_args: &ContextArgs) -> u8 {
    serve(args, context_args).map_err(output::complain).map_or(FAILURE, |()| 0)
}

fn serve(args: &Args, context_args: &ContextArgs) -> Result<(), Box<dyn Error>> {
    let host = args.host.clone().map_or_else(NodeName::of_this_host, Ok)?;
    let (mut survey, mut was_healthy) = (Survey::default(), true);
    let (environment, scheduler) = (&Environment::capture(), &gridengine::SCHEDULER);
    own_flag::keep_descriptors_from_runner();
    while await_request()? {
        reap_children();
        // The sensor lives as long as the daemon, so each report reads the configuration anew.
        let context = &mut open_context(context_args)?;
        let mistake = context.config.fatal_mistake().map(str::to_owned);
        let mut account = Account { reason: own_flag::reason(context), ..Account::default() };
        if mistake.is_some() {
            survey = Survey::default();
        // While one worker is stuck in the driver, more would get stuck too, and pile up.
        } else if !(survey.cards.has_hung && has_stuck_worker()) {
            let (expected, caller) = (context.config.expected_gpus, Caller::HealthCheck);
            survey = verdict::take(context, expected);
            account =
                Steward { context, context_args, environment, scheduler, caller, dry_run: false }
                    .apply(&mut survey, expected);
        }
        own_flag::note_check(context, scheduler, &mut account);
        site::send_verdict(context, &survey, account.reason.clone());
        let is_drained = account.reason.is_some();
        let trouble = mistake.or_else(|| Some(survey.trouble()?.to_string())).or(account.reason);
        log_change(context, was_healthy, trouble.as_deref());
        was_healthy = trouble.is_none();

        let boot_id = survey.cards.boot_id.as_deref().unwrap_or_default();
        let records =
            context.spool.readable_records().filter(|record| !record.is_from_earlier_boot(boot_id));
        let held = records.filter(|record| record.live_holders().next().is_some());
        let held: Vec<_> = held.map(|record| record.uuid).collect();
        let state = load_values::State { is_healthy: was_healthy, is_drained };
        let values = load_values::of(&survey.cards.gpus, state, &held, &context.config);
        let lines = values.map(|(name, value)| format!("{host}:{name}:{value}\n"));
        output::print(format_args!("begin\n{}end", lines.concat()));
    }
    Ok(())
}

/// Waits for Grid Engine's next request. Returns `false` on "quit" or at the end of the input.
fn await_request() -> Result<bool, Box<dyn Error>> {
    let mut line = Vec::new();
    let length = io::stdin().lock().take(LONGEST_REQUEST + 1).read_until(b'\n', &mut line)?;
    if length as u64 > LONGEST_REQUEST {
        return Err(TooLong.into());
    }
    Ok(length > 0 && line.trim_ascii() != b"quit")
}

/// Reaps the workers that timed out, and the runner of a `health.test` that has ended.
fn reap_children() {
    while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok_and(|it| it != WaitStatus::StillAlive) {}
}

/// Whether a worker has survived SIGKILL. The only other child is the runner of `health.test`.
fn has_stuck_worker() -> bool {
    let is_child = |process: &Process| process.parent_pid == std::process::id();
    let runners_option = format!("--{}", site_test::OPTION);
    // A worker that is stuck while it exits has no arguments left.
    let is_runner = |child: &Process| {
        fs::read_to_string(format!("/proc/{}/cmdline", child.pid))
            .is_ok_and(|line| line.split('\0').any(|word| word == runners_option))
    };
    Process::of_user(getuid().as_raw()).filter(is_child).any(|child| !is_runner(&child))
}

/// Logs only a change of health, since a fault may last for thousands of reports.
fn log_change(context: &RunContext, was_healthy: bool, trouble: Option<&str>) {
    match (was_healthy, trouble) {
        (true, Some(trouble)) => {
            context
                .syslog
                .write(Severity::Error, &format!("load-sensor outcome=fault | {trouble}"));
            output::complain(trouble);
        }
        (false, None) => context.syslog.write(Severity::Notice, "load-sensor outcome=recovered"),
        _ => {}
    }
}
