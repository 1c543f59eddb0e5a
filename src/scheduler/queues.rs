//! The queues of a PBS or Torque server, whose `qstat` prints them alike.

use crate::job::policy::Kind;
use crate::job::policy::SitePolicy;
use crate::job::submission::{Name, Submission};
use crate::os::program::{Program, ProgramError};

pub const OWN_CHECK_OF_ACCOUNTS: &str =
    "use a group's rule, unless a check of your own at submission limits who may name an account";

pub fn names(qstat: &Program) -> Result<Vec<String>, ProgramError> {
    let listing = qstat.ask(&["-Q", "-f"])?;
    let names = listing.lines().filter_map(|line| line.strip_prefix("Queue:"));
    Ok(names.map(|name| name.trim().to_owned()).collect())
}

/// Gives a job the server's default queue, unless that routes jobs to other queues.
pub fn complete(job: &mut Submission, policy: &SitePolicy, qstat: &Program) -> Result<(), String> {
    if job.account == Name::Unknown {
        job.account = Name::Absent;
    }
    if !job.queues.is_empty() || policy.names(&[Kind::Partition, Kind::Queue]).is_empty() {
        return Ok(());
    }
    let attribute = |arguments: &[&str], name: &str| -> Result<Option<String>, String> {
        let listing = qstat.ask(arguments);
        let listing =
            listing.map_err(|error| format!("cannot learn the default queue: {error}"))?;
        let value = |line: &str| Some(line.trim().strip_prefix(name)?.strip_prefix(" = ")?.into());
        Ok(listing.lines().find_map(value))
    };
    if let Some(queue) = attribute(&["-B", "-f"], "default_queue")? {
        let kind = attribute(&["-Q", "-f", &queue], "queue_type")?.unwrap_or_default();
        job.queues.extend(kind.eq_ignore_ascii_case("execution").then_some(queue));
    }
    Ok(())
}
