//! `gpumode validate`: judges a request before the job is submitted, or checks the configuration.

mod configuration;

use std::io::{self, Read};

use super::{FAILURE, unless_observing, with_context};
use crate::job::policy::{Grant, SitePolicy};
use crate::job::request::{Source, Syntax};
use crate::job::submission::{self, Name, Submission, SubmitError};
use crate::node::context::{ContextArgs, RunContext};
use crate::os::environment::Environment;
use crate::os::text::any_bytes;
use crate::os::{accounts, output, sys};
use crate::scheduler::pbs::select;
use crate::scheduler::slurm::{self, submit::SlurmJob};
use crate::scheduler::{self, Defaults};

const REFUSED: u8 = 3;
const HOOKS: &str = "For the submission hooks";

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("what").multiple(true),
    after_help = "\
It exits with 0 if the request is accepted, 3 if it is refused, and 1 if it cannot tell.
With no request it checks the configuration, for every node, and exits with 1 for a mistake.

Examples:
  gpumode --config new.toml validate
  gpumode validate gpu_mode=shared gpu_power=300
  gpumode validate --user alice --partition debug gpu_mps=yes
  gpumode validate --select 2:ngpus=1:gpu_mode=shared"
)]
pub struct Args {
    /// What the job asks for, such as gpu_mode=exclusive
    #[arg(value_name = "REQUEST", group = "what", value_parser = any_bytes())]
    words: Vec<String>,
    /// The job's owner [default: you]
    #[arg(long, value_name = "NAME", requires = "what", value_parser = any_bytes())]
    user: Option<String>,
    /// The job's queues or partitions, which must all accept it [default: the scheduler's]
    #[arg(long, value_name = "LIST", requires = "what", visible_alias = "partition", value_delimiter = ',', value_parser = any_bytes())]
    queue: Vec<String>,
    /// The job's account or project [default: the scheduler's]
    #[arg(long, value_name = "NAME", requires = "what", visible_alias = "project", value_parser = any_bytes())]
    account: Option<String>,
    /// The job's QOS [default: Slurm's]
    #[arg(long, value_name = "NAME", requires = "what", value_parser = any_bytes())]
    qos: Option<String>,
    /// The job's host [default: any one may]. With no request, show its node sections
    #[arg(long, value_name = "HOST")]
    node: Option<String>,

    /// A request as one option, for which the scheduler is not asked for defaults
    #[arg(long, value_name = "TEXT", group = "what", help_heading = HOOKS, value_parser = any_bytes(), allow_hyphen_values = true)]
    request: Option<String>,
    /// Check each chunk with GPUs in this PBS select statement
    #[arg(long, value_name = "TEXT", group = "what", help_heading = HOOKS, value_parser = any_bytes())]
    select: Option<String>,
    /// Read a job from standard input, as gpumode.lua writes it
    #[arg(long, group = "what", help_heading = HOOKS, conflicts_with_all = ["words", "request", "user", "queue", "account", "qos", "node", "select"])]
    slurm_job: bool,
    /// Print the features that each Slurm partition prefers
    #[arg(long, group = "what", help_heading = HOOKS, conflicts_with_all = ["words", "request", "user", "queue", "account", "qos", "node", "select", "slurm_job"])]
    preferences: bool,
}

pub fn run(args: &Args, context_args: &ContextArgs) -> u8 {
    let has_text = !args.words.is_empty() || args.request.is_some() || args.select.is_some();
    if !(has_text || args.slurm_job || args.preferences) {
        return configuration::run(args.node.as_deref(), context_args);
    }
    with_context(context_args, |context| {
        sys::exit_after(context.config.timeout, FAILURE);
        let Err(error) = unless_observing(validate(args, context), context) else { return 0 };
        output::complain(&error);
        if matches!(error, SubmitError::Refused(_)) { REFUSED } else { FAILURE }
    })
}

fn validate(args: &Args, context: &RunContext) -> Result<(), SubmitError> {
    if args.preferences {
        return print_preferences(context);
    }
    let grants = if args.slurm_job { judge_slurm_job(context)? } else { judge(args, context)? };
    submission::notices(&grants).into_iter().for_each(output::complain);
    Ok(())
}

fn judge(args: &Args, context: &RunContext) -> Result<Vec<Grant>, SubmitError> {
    let words: Vec<&str> = args.words.iter().chain(&args.request).map(String::as_str).collect();
    let place = if args.select.is_some() { "-l" } else { "the request" };
    let of_job = || Source::new(place, Syntax::Request, words.join(" "));
    let requests = match &args.select {
        None => vec![vec![of_job()]],
        Some(statement) => {
            let chunks = select::gpu_terms(statement).map_err(SubmitError::refused)?;
            let sources =
                |chunk| select::requests(&[chunk]).into_iter().chain([of_job()]).collect();
            chunks.into_iter().map(sources).collect()
        }
    };
    // A hook says all that the job has. Its scheduler is waiting for it, and could not answer.
    let is_hook = args.words.is_empty();
    let name = |given: &Option<String>| match given {
        None if !is_hook => Name::Unknown,
        given => Name::known(given.as_deref()),
    };
    let mut job = Submission {
        user: args.user.clone().or_else(accounts::caller),
        queues: args.queue.clone(),
        account: name(&args.account),
        qos: name(&args.qos),
        host: args.node.clone(),
        ..Submission::default()
    };
    let policy = context.config.checked_site_policy();
    let (Ok(policy), false) = (&policy, is_hook) else {
        return job.judge(policy.as_ref(), &requests);
    };
    let completed = complete(&mut job, policy, context);
    let grants = job.judge(Ok(policy), &requests)?;
    match (job.possible_refusal(policy, &requests), completed) {
        (None, _) => {}
        (Some(refusal), Ok(())) => output::complain(format!(
            "with some of the nodes, queues or accounts that it may get, the job is refused: {refusal}"
        )),
        (Some(_), Err(cause)) => {
            let advice = "give --queue, --account, --qos or --node instead";
            return Err(SubmitError::Unchecked(format!("{cause}; {advice}")));
        }
    }
    Ok(grants)
}

/// Asks this host's scheduler, if it has just one, for what the job leaves out.
fn complete(job: &mut Submission, policy: &SitePolicy, context: &RunContext) -> Result<(), String> {
    let (config, environment) = (&context.config, &Environment::capture());
    if let ([only], false) = (&scheduler::present(config, environment)[..], context.is_simulated())
        && let Some(home) = &only.home(config, environment)
    {
        return (only.complete_job)(job, &Defaults { config, environment, policy, home });
    }
    Ok(())
}

fn judge_slurm_job(context: &RunContext) -> Result<Vec<Grant>, SubmitError> {
    let mut fields = Vec::new();
    let read = io::stdin().take(slurm::submit::MOST_BYTES as u64 + 1).read_to_end(&mut fields);
    read.map_err(|error| SubmitError::Unchecked(format!("cannot read the job: {error}")))?;
    SlurmJob::parse(&String::from_utf8_lossy(&fields))?.judge(&context.config)
}

fn print_preferences(context: &RunContext) -> Result<(), SubmitError> {
    if let Some(error) = &context.config_error {
        return Err(SubmitError::unchecked(error));
    }
    for (partition, preference) in &context.config.table::<slurm::Settings>().prefer {
        output::print(format!("{} {}", partition.escape_debug(), preference.0));
    }
    Ok(())
}
