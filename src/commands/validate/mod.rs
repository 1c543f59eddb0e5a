//! `gpumode validate`: judges a request before the job is submitted, or checks the configuration.

mod configuration;

use std::io::{self, Read};

use super::{FAILURE, on_site, unless_observing};
use crate::job::policy::Grant;
use crate::job::request::{Source, Syntax};
use crate::job::submission::{self, Submission, SubmitError};
use crate::node::site::{Site, SiteArgs};
use crate::os::text::any_bytes;
use crate::os::{accounts, output, sys};
use crate::scheduler::pbs::select;
use crate::scheduler::slurm::{self, submit::SlurmJob};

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
    /// The same, as one option
    #[arg(long, value_name = "TEXT", group = "what", value_parser = any_bytes(), allow_hyphen_values = true)]
    request: Option<String>,
    /// The job's owner [default: you]
    #[arg(long, value_name = "NAME", requires = "what", value_parser = any_bytes())]
    user: Option<String>,
    /// The job's queues or partitions, which must all accept it [default: any one may]
    #[arg(long, value_name = "LIST", requires = "what", visible_alias = "partition", value_delimiter = ',', value_parser = any_bytes())]
    queue: Vec<String>,
    /// With no request, say which node sections apply to this host
    #[arg(long, value_name = "HOST")]
    node: Option<String>,

    /// Check each chunk with GPUs in this PBS select statement
    #[arg(long, value_name = "TEXT", group = "what", help_heading = HOOKS, value_parser = any_bytes())]
    select: Option<String>,
    /// Read a job from standard input, as gpumode.lua writes it
    #[arg(long, group = "what", help_heading = HOOKS, conflicts_with_all = ["words", "request", "user", "queue", "select"])]
    slurm_job: bool,
    /// Print the features that each Slurm partition prefers
    #[arg(long, group = "what", help_heading = HOOKS, conflicts_with_all = ["words", "request", "user", "queue", "select", "slurm_job"])]
    preferences: bool,
}

pub fn run(args: &Args, site: &SiteArgs) -> u8 {
    let has_text = !args.words.is_empty() || args.request.is_some() || args.select.is_some();
    if !(has_text || args.slurm_job || args.preferences) {
        return configuration::run(args.node.as_deref(), site);
    }
    on_site(site, |site| {
        sys::exit_after(site.config.timeout, FAILURE);
        let Err(error) = unless_observing(validate(args, site), site) else { return 0 };
        output::complain(&error);
        if matches!(error, SubmitError::Refused(_)) { REFUSED } else { FAILURE }
    })
}

fn validate(args: &Args, site: &Site) -> Result<(), SubmitError> {
    if args.preferences {
        return print_preferences(site);
    }
    let grants = if args.slurm_job { judge_slurm_job(site)? } else { judge(args, site)? };
    submission::notices(&grants).into_iter().for_each(output::complain);
    Ok(())
}

fn judge(args: &Args, site: &Site) -> Result<Vec<Grant>, SubmitError> {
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
    let user = args.user.clone().or_else(accounts::caller);
    Submission { user, gid: None, queues: args.queue.clone() }
        .judge(site.config.checked_policy(), &requests)
}

fn judge_slurm_job(site: &Site) -> Result<Vec<Grant>, SubmitError> {
    let mut fields = Vec::new();
    let read = io::stdin().take(slurm::submit::MOST_BYTES as u64 + 1).read_to_end(&mut fields);
    read.map_err(|error| SubmitError::Unchecked(format!("cannot read the job: {error}")))?;
    SlurmJob::parse(&String::from_utf8_lossy(&fields))?.judge(&site.config)
}

fn print_preferences(site: &Site) -> Result<(), SubmitError> {
    if let Some(error) = &site.config_error {
        return Err(SubmitError::unchecked(error));
    }
    for (partition, preference) in &site.config.table::<slurm::Settings>().prefer {
        output::print(format!("{} {}", partition.escape_debug(), preference.0));
    }
    Ok(())
}
