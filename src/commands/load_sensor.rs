//! `gpumode load-sensor`

use std::error::Error;
use std::io::{self, BufRead, Read};

use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};

use super::{FAILURE, open_context, verdict};
use crate::node::context::{ContextArgs, RunContext};
use crate::node::survey::Survey;
use crate::os::host::NodeName;
use crate::os::output;
use crate::os::syslog::Severity;
use crate::scheduler::gridengine::load_values;

const LONGEST_REQUEST: u64 = 4096;

/// Report the host's GPUs to Grid Engine, as a load sensor
///
/// Each line on standard input gets one report, until "quit".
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
    while await_request()? {
        // The sensor lives as long as the daemon, so each report reads the configuration anew.
        let context = open_context(context_args)?;
        let mistake = context.config.fatal_mistake().map(str::to_owned);
        if mistake.is_some() {
            survey = Survey::default();
        // While one worker is stuck in the driver, more would get stuck too, and pile up.
        } else if !(survey.cards.has_hung && has_stuck_worker()) {
            survey = verdict::take(&context, context.config.expected_gpus);
        }
        let trouble = mistake.or_else(|| Some(survey.trouble()?.to_string()));
        log_change(&context, was_healthy, trouble.as_deref());
        was_healthy = trouble.is_none();

        let boot_id = survey.cards.boot_id.as_deref().unwrap_or_default();
        let records =
            context.spool.readable_records().filter(|record| !record.is_from_earlier_boot(boot_id));
        let held = records.filter(|record| record.live_holders().next().is_some());
        let held: Vec<_> = held.map(|record| record.uuid).collect();
        let values = load_values::of(&survey.cards.gpus, was_healthy, &held, &context.config);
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

/// Reaps the workers that timed out, and says whether one has survived SIGKILL.
fn has_stuck_worker() -> bool {
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::StillAlive) => return true,
            Ok(_) => {}
            Err(_) => return false,
        }
    }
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
