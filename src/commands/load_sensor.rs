//! `gpumode load-sensor`

use std::error::Error;
use std::io::{self, BufRead, Read};

use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};

use super::FAILURE;
use crate::cli::SiteArgs;
use crate::facts::{NodeName, Survey, Trouble, load_values};
use crate::output;
use crate::site::Site;
use crate::syslog::Severity;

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

pub fn run(args: &Args, site: &SiteArgs) -> u8 {
    serve(args, site).map_err(output::complain).map_or(FAILURE, |()| 0)
}

fn serve(args: &Args, site_args: &SiteArgs) -> Result<(), Box<dyn Error>> {
    let host = args.host.clone().map_or_else(NodeName::of_this_host, Ok)?;
    let mut last = Survey::default();
    while await_request()? {
        // It lives as long as the daemon, so each report gets its own configuration and deadline.
        let site = Site::open(site_args)?;
        let survey = match (site.config.fatal_mistake(), &last.trouble) {
            // No job with GPUs would get past its prolog.
            (Some(error), _) => Survey::failed(Trouble::Fault(error.to_string())),
            // Each further worker would get stuck as well, and they would pile up.
            (None, Some(Trouble::Hung(awaited))) if has_stuck_worker() => {
                Survey::failed(Trouble::Hung(awaited.clone()))
            }
            (None, _) => Survey::take(&site, &site.config.gridengine.gpus),
        };
        log_change(&site, &last, &survey);
        let values = load_values::of(&survey, &site.config);
        let lines = values.map(|(name, value)| format!("{host}:{name}:{value}\n"));
        output::print(format_args!("begin\n{}end", lines.concat()));
        last = survey;
    }
    Ok(())
}

/// `false` once it is time to stop.
fn await_request() -> Result<bool, Box<dyn Error>> {
    let mut line = Vec::new();
    let length = io::stdin().lock().take(LONGEST_REQUEST + 1).read_until(b'\n', &mut line)?;
    if length as u64 > LONGEST_REQUEST {
        return Err(TooLong.into());
    }
    Ok(length > 0 && line.trim_ascii() != b"quit")
}

/// Reaps the workers that were given up on, and says whether one has outlived its kill.
fn has_stuck_worker() -> bool {
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::StillAlive) => return true,
            Ok(_) => {}
            Err(_) => return false,
        }
    }
}

/// Only a change, since a fault may last for thousands of reports.
fn log_change(site: &Site, last: &Survey, survey: &Survey) {
    match (last.trouble.is_some(), &survey.trouble) {
        (false, Some(trouble)) => {
            site.syslog.write(Severity::Error, &format!("load-sensor outcome=fault | {trouble}"));
            output::complain(trouble);
        }
        (true, None) => site.syslog.write(Severity::Notice, "load-sensor outcome=recovered"),
        _ => {}
    }
}
