//! `gpumode submit-filter`

use std::io::{self, Read, Write};

use super::{FAILURE, open_context, unless_observing};
use crate::job::submission::{self, Name, Submission, SubmitError};
use crate::node::context::ContextArgs;
use crate::os::environment::Environment;
use crate::os::text::any_bytes;
use crate::os::{accounts, output};
use crate::scheduler::torque;
use crate::scheduler::torque::submit::{LONGEST_HEADER, Options};

/// qsub reports this status as the site's decision, and any other status as a broken filter.
const REFUSED: u8 = 255;

#[derive(clap::Args)]
#[command(after_help = "\
It exits with 255 if the request is refused. A job that it cannot check is let through.

Example:
  gpumode submit-filter -- -l nodes=1:gpus=2:shared job.sh <job.sh")]
pub struct Args {
    /// qsub's own arguments
    #[arg(last = true, value_parser = any_bytes())]
    arguments: Vec<String>,
}

pub fn run(args: &Args, context_args: &ContextArgs) -> u8 {
    // A refused script is copied too, or qsub would die of a closed pipe before showing the reason.
    let head = match copy_script() {
        Ok(head) => head,
        Err(error) => {
            output::complain(format!("cannot copy the job's script: {error}"));
            return FAILURE;
        }
    };
    match check(&String::from_utf8_lossy(&head), &args.arguments, context_args) {
        Ok(()) => 0,
        Err(SubmitError::Unchecked(why)) => {
            output::complain(format!("the job is accepted unchecked: {why}"));
            0
        }
        Err(refusal) => {
            output::complain(refusal);
            REFUSED
        }
    }
}

/// Copies the script to standard output, and returns the script's beginning.
fn copy_script() -> io::Result<Vec<u8>> {
    let (mut script, mut copy) = (io::stdin().lock(), io::stdout().lock());
    let mut head = Vec::new();
    script.by_ref().take(LONGEST_HEADER as u64 + 1).read_to_end(&mut head)?;
    copy.write_all(&head)?;
    io::copy(&mut script, &mut copy)?;
    copy.flush().map(|()| head)
}

fn check(
    script: &str,
    arguments: &[String],
    context_args: &ContextArgs,
) -> Result<(), SubmitError> {
    let prefix = Environment::capture().text("PBS_DPREFIX").unwrap_or_else(|| "#PBS".to_owned());
    let options = Options::of_job(arguments, script, &prefix).map_err(SubmitError::unchecked)?;
    let Some(sources) = options.requests() else { return Ok(()) };
    let context = open_context(context_args).map_err(SubmitError::unchecked)?;
    let queues = options.queue.into_iter().filter(|name| !name.is_empty()).collect();
    let (user, account) = (accounts::caller(), Name::known(options.account.as_deref()));
    let mut job = Submission { user, queues, account, qos: Name::Absent, ..Submission::default() };
    let (policy, requests) = (context.config.checked_site_policy(), [sources]);
    // The server is asked for its default queue only where the verdict can depend on it.
    if let Ok(policy) = &policy
        && job.possible_refusal(policy, &requests).is_some()
    {
        torque::submit::take_default_queue(&mut job, policy, &context.config);
    }
    let judged = job.judge(policy.as_ref(), &requests);
    let tell = |grants: Vec<_>| submission::notices(&grants).into_iter().for_each(output::complain);
    unless_observing(judged.map(tell), &context)
}
